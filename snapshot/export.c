#include "snapshot/export.h"

#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/io.h"
#include "snapshot/checksums.h"

#define MAGIC "THAWPACK"
#define BUFFER_SIZE (64 * KIB)
/* Asks zlib for gzip framing, whose CRC-32 is a better check than the default's. */
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define MEMORY_LEVEL 8

struct header {
    char magic[sizeof MAGIC - 1];
    uint32_t version;
};

struct packed_file {
    struct sink sink;
    struct source source;
    z_stream zlib;
    int fd;
    uint64_t size; /* of a file that is read */
    uint64_t offset;
    bool ended;
    uint8_t buffer[BUFFER_SIZE];
};

static int32_t deflate_input(struct packed_file *file, int flush, thaw_error *error)
{
    do {
        file->zlib.next_out = file->buffer;
        file->zlib.avail_out = BUFFER_SIZE;
        deflate(&file->zlib, flush);
        size_t length = BUFFER_SIZE - file->zlib.avail_out;
        if (!io_write_at(file->fd, file->buffer, length, file->offset))
            return fail_errno(error, "cannot write the export");
        file->offset += length;
    } while (file->zlib.avail_out == 0);
    return THAW_OK;
}

static int32_t put_packed(struct sink *sink, const void *data, size_t length, thaw_error *error)
{
    struct packed_file *file = CONTAINER_OF(sink, struct packed_file, sink);
    file->zlib.next_in = data;
    file->zlib.avail_in = (uInt)length;
    return deflate_input(file, Z_NO_FLUSH, error);
}

/* The manifest as it is before any volume has data. */
static int32_t put_blank_manifest(struct sink *sink, const struct manifest *manifest,
                                  thaw_error *error)
{
    struct manifest blank = *manifest;
    struct extent zeros[VOLUMES_MAX];
    for (uint32_t i = 0; i < blank.volume_count; i++) {
        struct volume *volume = &blank.volumes[i];
        zeros[i] = (struct extent){.end = volume_blocks(volume), .layer = LAYER_NONE};
        volume->layer_count = 0;
        volume->map = (struct extents){.items = &zeros[i], .count = volume->size > 0};
    }
    struct buffer encoded = {0};
    int32_t status = manifest_encode(&blank, &encoded, error);
    AUTO_FREE uint8_t *data = encoded.data;
    TRY(status);
    uint32_t length = (uint32_t)encoded.length;
    TRY(sink->put(sink, &length, sizeof length, error));
    return sink->put(sink, data, length, error);
}

static int32_t put_contents(struct packed_file *file, const struct manifest *manifest,
                            thaw_error *error)
{
    TRY(put_blank_manifest(&file->sink, manifest, error));
    for (uint32_t i = 0; i < manifest->volume_count; i++)
        TRY(changes_put_volume(&file->sink, &manifest->volumes[i], error));
    return deflate_input(file, Z_FINISH, error);
}

int32_t export_write(const struct manifest *manifest, int fd, thaw_error *error)
{
    /* An import gives whatever it reads new checksums. */
    for (uint32_t i = 0; i < manifest->volume_count; i++)
        TRY(volume_verify(&manifest->volumes[i], error));

    struct header header = {.version = EXPORT_VERSION};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    if (!io_write_at(fd, &header, sizeof header, 0))
        return fail_errno(error, "cannot write the export");

    AUTO_FREE struct packed_file *file = calloc(1, sizeof *file);
    if (!file || deflateInit2(&file->zlib, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, MEMORY_LEVEL,
                              Z_DEFAULT_STRATEGY) != Z_OK)
        return fail_no_memory(error);
    file->sink.put = put_packed;
    file->fd = fd;
    file->offset = sizeof header;
    int32_t status = put_contents(file, manifest, error);
    deflateEnd(&file->zlib);
    return status;
}

/* Stops early at the stream's end, where zlib has checked the CRC. */
static int32_t inflate_into(struct packed_file *file, void *data, size_t length, thaw_error *error)
{
    file->zlib.next_out = data;
    file->zlib.avail_out = (uInt)length;
    while (file->zlib.avail_out > 0 && !file->ended) {
        if (file->zlib.avail_in == 0) {
            ssize_t count = pread(file->fd, file->buffer, BUFFER_SIZE, (off_t)file->offset);
            if (count < 0)
                return fail_errno(error, "cannot read it");
            if (count == 0)
                return fail(error, THAW_E_CORRUPT, "the file is truncated");
            file->offset += (size_t)count;
            file->zlib.next_in = file->buffer;
            file->zlib.avail_in = (uInt)count;
        }
        int result = inflate(&file->zlib, Z_NO_FLUSH);
        file->ended = result == Z_STREAM_END;
        if (result != Z_OK && !file->ended)
            return fail(error, THAW_E_CORRUPT, "the file is damaged: %s",
                        file->zlib.msg ? file->zlib.msg : "it does not decompress");
    }
    return THAW_OK;
}

static int32_t get_packed(struct source *source, void *data, size_t length, thaw_error *error)
{
    struct packed_file *file = CONTAINER_OF(source, struct packed_file, source);
    TRY(inflate_into(file, data, length, error));
    if (file->zlib.avail_out > 0)
        return fail(error, THAW_E_CORRUPT, "the file is damaged: its contents end early");
    return THAW_OK;
}

static int32_t get_blank_manifest(struct source *source, struct manifest *manifest,
                                  thaw_error *error)
{
    uint32_t length;
    TRY(source->get(source, &length, sizeof length, error));
    if (length > MANIFEST_SIZE_MAX)
        return fail(error, THAW_E_LIMIT, "its state is larger than %llu MiB",
                    MANIFEST_SIZE_MAX / MIB);
    AUTO_FREE uint8_t *data = malloc(length + 1);
    if (!data)
        return fail_no_memory(error);
    TRY(source->get(source, data, length, error));
    TRY(manifest_decode(manifest, data, length, error));
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        const struct volume *volume = &manifest->volumes[i];
        if (volume->layer_count > 0 || volume->mode == THAW_DISK_WRITE_THROUGH)
            return fail(error, THAW_E_CORRUPT, "it refers to data outside itself");
    }
    return THAW_OK;
}

static int32_t get_contents(struct packed_file *file, struct manifest *manifest,
                            struct layer_directory *layers, thaw_error *error)
{
    TRY(get_blank_manifest(&file->source, manifest, error));
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        struct volume blank = manifest->volumes[i];
        manifest->volumes[i] = (struct volume){0};
        int32_t status = volume_commit(&manifest->volumes[i], &blank, &file->source,
                                       manifest_extents_max(i), layers, error);
        volume_close(&blank);
        TRY(status);
    }
    uint8_t extra;
    TRY(inflate_into(file, &extra, sizeof extra, error));
    if (file->zlib.avail_out == 0 || file->offset - file->zlib.avail_in < file->size)
        return fail(error, THAW_E_CORRUPT, "the file is damaged: more follows its last volume");
    return THAW_OK;
}

int32_t export_read(struct manifest *manifest, int fd, struct layer_directory *layers,
                    thaw_error *error)
{
    struct header header;
    uint64_t size;
    if (!io_size(fd, &size) || !io_read_at(fd, &header, sizeof header, 0))
        return fail_errno(error, "cannot read it");
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0)
        return fail(error, THAW_E_CORRUPT, "it is not a thaw export");
    if (size < sizeof header)
        return fail(error, THAW_E_CORRUPT, "the file is truncated");
    if (header.version != EXPORT_VERSION)
        return fail(error, THAW_E_INCOMPATIBLE,
                    "it has export version %u, and this thaw reads version %d", header.version,
                    EXPORT_VERSION);

    AUTO_FREE struct packed_file *file = calloc(1, sizeof *file);
    if (!file || inflateInit2(&file->zlib, GZIP_WINDOW_BITS) != Z_OK)
        return fail_no_memory(error);
    file->source.get = get_packed;
    file->size = size;
    file->fd = fd;
    file->offset = sizeof header;
    int32_t status = get_contents(file, manifest, layers, error);
    inflateEnd(&file->zlib);
    return status;
}
