/* Starts a kernel at its 64-bit entry, with no firmware. */
#include "vmm/x86_64/x86.h"

#include <asm/processor-flags.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define GDT_ADDRESS 0x1000
#define PARAMS_ADDRESS 0x7000
#define STACK_ADDRESS 0x9000
#define PAGE_TABLES_ADDRESS 0x9000
#define COMMAND_LINE_ADDRESS 0x20000
#define COMMAND_LINE_SIZE 2048

#define TABLE_SIZE 0x1000
#define TABLE_ENTRIES 512
#define MAPPED_GIB 4
#define PAGE_PRESENT_WRITABLE 0x3
#define PAGE_HUGE 0x80
#define HUGE_PAGE_SIZE (2 * MIB)

#define EFER_LONG_MODE 0x500 /* enabled and active */
#define CODE_SELECTOR 0x10
#define DATA_SELECTOR 0x18
#define CODE_DESCRIPTOR 0x00af9b000000ffffULL
#define DATA_DESCRIPTOR 0x00cf93000000ffffULL
#define CODE_TYPE 0xb
#define DATA_TYPE 0x3
#define UNKNOWN_LOADER 0xff
#define E820_RAM 1

/*
 * A panic reboots at once, and a reboot is a triple fault. The TSC needs no watchdog, which would
 * only wake idle guests. The keyboard options spare other people's kernels a long probe.
 */
#define PLATFORM_ARGS                                                                              \
    "console=ttyS0 reboot=t panic=-1 tsc=reliable no_timer_check "                                 \
    "i8042.noaux i8042.nomux i8042.dumbkbd"

static void write_command_line(const struct vm *vm, const char *kernel_args)
{
    char *line = memory_at(&vm->memory, COMMAND_LINE_ADDRESS, COMMAND_LINE_SIZE);
    int length = snprintf(line, COMMAND_LINE_SIZE, "%s", PLATFORM_ARGS);
    for (uint32_t slot = 0; slot < vm->device_count; slot++)
        length += snprintf(
            line + length, COMMAND_LINE_SIZE - (size_t)length, " virtio_mmio.device=4K@%#llx:%u",
            platform.first_device_address + slot * DEVICE_PAGE, platform.first_device_line + slot);
    snprintf(line + length, COMMAND_LINE_SIZE - (size_t)length, " %s", kernel_args);
}

static void add_ram(struct boot_params *params, uint64_t address, uint64_t size)
{
    if (size > 0)
        params->e820_table[params->e820_entries++] =
            (struct boot_e820_entry){.addr = address, .size = size, .type = E820_RAM};
}

static int32_t load_files(struct vm *vm, const struct boot_files *files, uint64_t *entry,
                          thaw_error *error)
{
    const struct memory *memory = &vm->memory;
    struct boot_params *params = memory_at(memory, PARAMS_ADDRESS, sizeof *params);
    struct setup_header header;
    struct loaded_kernel kernel;
    uint64_t initrd_size;
    TRY(load_kernel(memory, files->kernel, &header, &kernel, error));
    uint64_t initrd = round_up(kernel.end, HUGE_PAGE_SIZE);
    TRY(load_initrd(memory, initrd, files->initrd_parts, files->initrd_part_count, &initrd_size,
                    error));
    header.type_of_loader = UNKNOWN_LOADER;
    header.cmd_line_ptr = COMMAND_LINE_ADDRESS;
    header.ramdisk_image = initrd_size ? (uint32_t)initrd : 0;
    header.ramdisk_size = (uint32_t)initrd_size;
    params->hdr = header;
    add_ram(params, 0, MPTABLE_ADDRESS);
    add_ram(params, MIB, memory->layout.low_size - MIB);
    add_ram(params, memory->layout.high_address, memory->size - memory->layout.low_size);
    *entry = kernel.entry;
    return THAW_OK;
}

/* Maps the first 4 GiB to themselves. */
static void write_page_tables(const struct memory *memory)
{
    uint64_t *top = memory_at(memory, PAGE_TABLES_ADDRESS, (2 + MAPPED_GIB) * TABLE_SIZE);
    uint64_t *gibs = top + TABLE_ENTRIES;
    uint64_t *pages = gibs + TABLE_ENTRIES;
    top[0] = (PAGE_TABLES_ADDRESS + TABLE_SIZE) | PAGE_PRESENT_WRITABLE;
    for (uint64_t i = 0; i < MAPPED_GIB; i++)
        gibs[i] = (PAGE_TABLES_ADDRESS + (2 + i) * TABLE_SIZE) | PAGE_PRESENT_WRITABLE;
    for (uint64_t i = 0; i < MAPPED_GIB * TABLE_ENTRIES; i++)
        pages[i] = i * HUGE_PAGE_SIZE | PAGE_HUGE | PAGE_PRESENT_WRITABLE;
}

static int32_t enter_long_mode(struct vm *vm, uint64_t entry, thaw_error *error)
{
    static const uint64_t gdt[] = {0, 0, CODE_DESCRIPTOR, DATA_DESCRIPTOR};
    memcpy(memory_at(&vm->memory, GDT_ADDRESS, sizeof gdt), gdt, sizeof gdt);
    write_page_tables(&vm->memory);

    int fd = vm->cpus[0].fd;
    struct kvm_sregs sregs;
    TRY_KVM(fd, KVM_GET_SREGS, &sregs, error);
    struct kvm_segment flat = {.limit = UINT32_MAX, .present = 1, .s = 1, .g = 1};
    sregs.cs = sregs.ds = flat;
    sregs.cs.selector = CODE_SELECTOR;
    sregs.cs.type = CODE_TYPE;
    sregs.cs.l = 1;
    sregs.ds.selector = DATA_SELECTOR;
    sregs.ds.type = DATA_TYPE;
    sregs.ds.db = 1;
    sregs.es = sregs.fs = sregs.gs = sregs.ss = sregs.ds;
    sregs.gdt = (struct kvm_dtable){.base = GDT_ADDRESS, .limit = sizeof gdt - 1};
    sregs.cr0 = X86_CR0_PE | X86_CR0_ET | X86_CR0_NE | X86_CR0_PG;
    sregs.cr3 = PAGE_TABLES_ADDRESS;
    sregs.cr4 = X86_CR4_PAE;
    sregs.efer = EFER_LONG_MODE;
    TRY_KVM(fd, KVM_SET_SREGS, &sregs, error);

    struct kvm_regs regs = {
        .rip = entry, .rsi = PARAMS_ADDRESS, .rsp = STACK_ADDRESS, .rflags = X86_EFLAGS_FIXED};
    TRY_KVM(fd, KVM_SET_REGS, &regs, error);
    return THAW_OK;
}

int32_t arch_boot(struct vm *vm, const struct boot_files *files, thaw_error *error)
{
    uint64_t entry = 0;
    TRY(load_files(vm, files, &entry, error));
    write_command_line(vm, files->kernel_args);
    mptable_write(&vm->memory, vm->cpu_count);
    TRY(cpuid_for_host(vm->kvm, &vm->arch->cpuid, error));
    cpuid_hide_needless(&vm->arch->cpuid);
    TRY(cpuid_apply(vm, error));
    for (uint32_t i = 0; i < vm->cpu_count; i++)
        TRY(msrs_for_boot(&vm->cpus[i], error));
    return enter_long_mode(vm, entry, error);
}
