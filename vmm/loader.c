#include "vmm/loader.h"

#include <string.h>

#include "base/io.h"
#include "snapshot/manifest.h"

#define SEGMENTS_MAX 64
#define CPIO_ALIGNMENT 4

int32_t load_range(const struct memory *memory, uint64_t address, int fd, uint64_t offset,
                   uint64_t length, const char *what, thaw_error *error)
{
    uint64_t size;
    if (!io_size(fd, &size))
        return fail_errno(error, "cannot read the %s", what);
    if (!range_fits(offset, length, size))
        return fail_invalid(error, "the %s is truncated", what);
    void *place = memory_at(memory, address, length);
    if (!place)
        return fail_invalid(error, "the %s does not fit in the guest's memory", what);
    if (!io_read_at(fd, place, length, offset))
        return fail_errno(error, "cannot read the %s", what);
    return THAW_OK;
}

bool is_elf(int fd)
{
    char magic[SELFMAG];
    return io_read_at(fd, magic, sizeof magic, 0) && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static int32_t load_segment(const struct memory *memory, int fd, const Elf64_Phdr *segment,
                            uint64_t lowest, thaw_error *error)
{
    if (segment->p_paddr < lowest || segment->p_filesz > segment->p_memsz)
        return fail_invalid(error, "the kernel has a segment that cannot be loaded");
    if (!memory_at(memory, segment->p_paddr, segment->p_memsz))
        return fail_invalid(error, "the kernel does not fit in the guest's memory");
    return load_range(memory, segment->p_paddr, fd, segment->p_offset, segment->p_filesz, "kernel",
                      error);
}

int32_t load_elf(const struct memory *memory, int fd, uint64_t lowest, struct loaded_kernel *kernel,
                 thaw_error *error)
{
    Elf64_Ehdr header;
    Elf64_Phdr segments[SEGMENTS_MAX];
    if (!io_read_at(fd, &header, sizeof header, 0))
        return fail_errno(error, "cannot read the kernel");
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != HOST_ARCHITECTURE)
        return fail_invalid(error, "the kernel is for another architecture");
    if (header.e_type != ET_EXEC || header.e_phentsize != sizeof segments[0] ||
        header.e_phnum > SEGMENTS_MAX ||
        !io_read_at(fd, segments, header.e_phnum * sizeof segments[0], header.e_phoff))
        return fail_invalid(error, "the file is an ELF program, but not a kernel");

    bool holds_entry = false;
    *kernel = (struct loaded_kernel){.entry = header.e_entry};
    for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
        if (segment->p_type == PT_INTERP || segment->p_type == PT_TLS)
            return fail_invalid(error, "the file is an ELF program, but not a kernel");
        if (segment->p_type != PT_LOAD || segment->p_memsz == 0)
            continue;
        TRY(load_segment(memory, fd, segment, lowest, error));
        kernel->end = MAX(kernel->end, segment->p_paddr + segment->p_memsz);
        holds_entry |= header.e_entry - segment->p_paddr < segment->p_filesz;
    }
    if (!holds_entry)
        return fail_invalid(error, "the kernel is truncated, or its entry lies outside it");
    return THAW_OK;
}

int32_t load_initrd(const struct memory *memory, uint64_t address, const int *parts, size_t count,
                    uint64_t *length, thaw_error *error)
{
    *length = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t start = round_up(*length, CPIO_ALIGNMENT);
        uint64_t size;
        if (!io_size(parts[i], &size))
            return fail_errno(error, "cannot read the initrd");
        TRY(load_range(memory, address + start, parts[i], 0, size, "initrd", error));
        *length = start + size;
    }
    return THAW_OK;
}
