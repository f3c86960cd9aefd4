/* The kernel's Image, as Documentation/arch/arm64/booting.rst describes it. */
#include "vmm/aarch64/kernel.h"

#include <string.h>
#include <zlib.h>

#include "base/io.h"

#define IMAGE_MAGIC 0x644d5241 /* "ARM\x64" */
#define IMAGE_IS_BIG_ENDIAN 0x1
#define GZIP_MAGIC 0x8b1f
#define GZIP_ONLY (16 + MAX_WBITS)
#define CHUNK_SIZE (64 * KIB)

struct image_header {
    uint32_t code[2];
    uint64_t text_offset;
    uint64_t image_size; /* with the memory that it needs after the file's end */
    uint64_t flags;
    uint64_t reserved[3];
    uint32_t magic;
    uint32_t pe_offset;
};

static int32_t too_large(thaw_error *error)
{
    return fail_invalid(error, "the kernel does not fit in the guest's memory");
}

static int32_t inflate_file(z_stream *stream, int fd, uint64_t file_size, thaw_error *error)
{
    static uint8_t chunk[CHUNK_SIZE];
    for (uint64_t offset = 0; offset < file_size; offset += sizeof chunk) {
        stream->next_in = chunk;
        stream->avail_in = (uInt)MIN(sizeof chunk, file_size - offset);
        if (!io_read_at(fd, chunk, stream->avail_in, offset))
            return fail_errno(error, "cannot read the kernel");
        int result = inflate(stream, Z_NO_FLUSH);
        if (result == Z_STREAM_END)
            return THAW_OK;
        if (stream->avail_out == 0)
            return too_large(error);
        if (result != Z_OK)
            return fail_invalid(error, "the kernel's compressed data is damaged");
    }
    return fail_invalid(error, "the kernel is truncated");
}

/* Puts the file at `address`, unpacked if it is gzipped, and says how long it is there. */
static int32_t load_file(const struct memory *memory, uint64_t address, int fd, uint64_t *length,
                         thaw_error *error)
{
    uint16_t magic;
    if (!io_size(fd, length) || !io_read_at(fd, &magic, sizeof magic, 0))
        return fail_errno(error, "cannot read the kernel");
    if (magic != GZIP_MAGIC)
        return load_range(memory, address, fd, 0, *length, "kernel", error);

    uint64_t room = MIN(memory->layout.low_address + memory->size - address, UINT32_MAX);
    z_stream stream = {.next_out = memory_at(memory, address, room), .avail_out = (uInt)room};
    if (!stream.next_out)
        return too_large(error);
    if (inflateInit2(&stream, GZIP_ONLY) != Z_OK)
        return fail_no_memory(error);
    int32_t status = inflate_file(&stream, fd, *length, error);
    *length = stream.total_out;
    inflateEnd(&stream);
    return status;
}

int32_t load_kernel(const struct memory *memory, int fd, uint64_t lowest,
                    struct loaded_kernel *kernel, thaw_error *error)
{
    if (is_elf(fd))
        return load_elf(memory, fd, lowest, kernel, error);

    uint64_t length = 0;
    struct image_header header = {0};
    TRY(load_file(memory, lowest, fd, &length, error));
    const void *loaded = memory_at(memory, lowest, length);
    memcpy(&header, loaded, MIN(length, sizeof header));
    if (header.magic != IMAGE_MAGIC)
        return fail_invalid(error,
                            "the file is not a kernel: it is no arm64 Image, plain or gzipped");
    if (header.flags & IMAGE_IS_BIG_ENDIAN || header.image_size == 0)
        return fail_invalid(error, "the kernel is big-endian, or older than Linux 3.17");

    uint64_t size = MAX(length, header.image_size);
    if (header.text_offset > memory->size || !memory_at(memory, lowest + header.text_offset, size))
        return too_large(error);
    *kernel = (struct loaded_kernel){.entry = lowest + header.text_offset};
    kernel->end = kernel->entry + size;
    if (header.text_offset > 0)
        memmove(memory_at(memory, kernel->entry, length), loaded, length);
    return THAW_OK;
}
