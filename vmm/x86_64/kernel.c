/* The kernel's two file formats, as Documentation/arch/x86/boot.rst describes them. */
#include "vmm/x86_64/x86.h"

#include "base/io.h"

#define BOOT_FLAG 0xaa55
#define HEADER_MAGIC 0x53726448 /* "HdrS" */
#define FIRST_64_BIT_PROTOCOL 0x020c
#define ENTRY_64_OFFSET 0x200
#define DEFAULT_SETUP_SECTORS 4
#define PARAGRAPH 16ULL

static int32_t load_bzimage(const struct memory *memory, int fd, struct setup_header *header,
                            struct loaded_kernel *kernel, thaw_error *error)
{
    uint64_t size;
    if (!io_size(fd, &size) ||
        !io_read_at(fd, header, sizeof *header, offsetof(struct boot_params, hdr)))
        return fail_errno(error, "cannot read the kernel");
    if (header->boot_flag != BOOT_FLAG || header->header != HEADER_MAGIC)
        return fail_invalid(error,
                            "the file is not a kernel: it is neither an ELF vmlinux nor a bzImage");
    if (header->version < FIRST_64_BIT_PROTOCOL || !(header->xloadflags & XLF_KERNEL_64))
        return fail_invalid(error, "the kernel has no 64-bit entry");

    uint64_t setup_sectors = header->setup_sects ? header->setup_sects : DEFAULT_SETUP_SECTORS;
    uint64_t offset = (setup_sectors + 1) * SECTOR_SIZE;
    /* The header rounds the length up to a paragraph. */
    uint64_t least = MAX(header->syssize * PARAGRAPH, ENTRY_64_OFFSET + PARAGRAPH) - PARAGRAPH;
    if (!range_fits(offset, least, size))
        return fail_invalid(error, "the kernel is truncated");
    uint64_t address = header->pref_address;
    uint64_t room = MAX(header->init_size, size - offset);
    if (address < KERNEL_LOWEST_ADDRESS || !range_fits(address, room, memory->layout.low_size))
        return fail_invalid(error, "the kernel does not fit in the guest's memory");
    *kernel = (struct loaded_kernel){.entry = address + ENTRY_64_OFFSET, .end = address + room};
    return load_range(memory, address, fd, offset, size - offset, "kernel", error);
}

int32_t load_kernel(const struct memory *memory, int fd, struct setup_header *header,
                    struct loaded_kernel *kernel, thaw_error *error)
{
    if (!is_elf(fd))
        return load_bzimage(memory, fd, header, kernel, error);
    *header = (struct setup_header){
        .boot_flag = BOOT_FLAG, .header = HEADER_MAGIC, .version = FIRST_64_BIT_PROTOCOL};
    TRY(load_elf(memory, fd, KERNEL_LOWEST_ADDRESS, kernel, error));
    if (kernel->end > memory->layout.low_size)
        return fail_invalid(error, "the kernel does not fit in the guest's low memory");
    return THAW_OK;
}
