#include "vmm/aarch64/arm.h"

#include <inttypes.h>

/* What KVM assumes unless told otherwise; some hosts have fewer. */
#define ADDRESS_BITS 40
#define RAM_SIZE_MAX (512 * GIB)
#define KERNEL_ALIGNMENT (2 * MIB)

/*
 * Instruction caches need maintenance here. KVM does that when it maps a page for the guest, so
 * the host writes code only into pages that are not mapped: before a boot, or after dropping them.
 * Dropping one also empties the guest's TLB. What a device writes, the guest maintains itself.
 */
const struct platform platform = {
    .memory = {RAM_ADDRESS, RAM_SIZE_MAX, RAM_ADDRESS + RAM_SIZE_MAX},
    .first_device_address = 0x0a000000,
    .first_device_line = 1,
    .serial_address = 0x09000000,
    .serial_line = 0,
    .has_coherent_code = false,
};

#define ARM_FIELDS(FIELD) FIELD(uint64_t, counter_hz, )
STATE_STRUCT(arm_state, ARM_FIELDS);
STATE_LAYOUT(arm_state, ARM_FIELDS);

int32_t arch_create_vm(struct vm *vm, thaw_error *error)
{
    vm->arch = calloc(1, sizeof *vm->arch);
    if (!vm->arch)
        return fail_no_memory(error);
    int limit = ioctl(vm->kvm, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE);
    unsigned long type = limit > 0 ? KVM_VM_TYPE_ARM_IPA_SIZE(MIN(limit, ADDRESS_BITS)) : 0;
    vm->fd = (int)TEMP_FAILURE_RETRY(ioctl(vm->kvm, KVM_CREATE_VM, type));
    return vm->fd < 0 ? fail_errno(error, "cannot create a virtual machine") : THAW_OK;
}

int32_t arch_before_cpus(struct vm *vm, thaw_error *error)
{
    TRY_KVM(vm->fd, KVM_ARM_PREFERRED_TARGET, &vm->arch->cpu_model, error);
    return THAW_OK;
}

int32_t arch_after_cpus(struct vm *vm, thaw_error *error)
{
    TRY(cpus_create(vm, error));
    return gic_create(vm, error);
}

/* The device tree comes first in memory, then the kernel, then the initrd. */
int32_t arch_boot(struct vm *vm, const struct boot_files *files, thaw_error *error)
{
    struct loaded_kernel kernel;
    TRY(load_kernel(&vm->memory, files->kernel, RAM_ADDRESS + KERNEL_ALIGNMENT, &kernel, error));
    struct chosen chosen = {
        .kernel_args = files->kernel_args,
        .initrd_address = round_up(kernel.end, KERNEL_ALIGNMENT),
    };
    TRY(load_initrd(&vm->memory, chosen.initrd_address, files->initrd_parts,
                    files->initrd_part_count, &chosen.initrd_size, error));
    void *tree = memory_at(&vm->memory, RAM_ADDRESS, DEVICE_TREE_SIZE_MAX);
    TRY(device_tree_write(vm, &chosen, tree, error));
    TRY(cpu_set_register(&vm->cpus[0], CORE_REGISTER(regs[0]), RAM_ADDRESS, error));
    return cpu_set_register(&vm->cpus[0], CORE_REGISTER(pc), kernel.entry, error);
}

static uint64_t counter_hz(void)
{
    uint64_t hz;
    __asm__("mrs %0, cntfrq_el0" : "=r"(hz));
    return hz;
}

int32_t arch_save(struct vm *vm, struct buffer *encoder, thaw_error *error)
{
    struct arm_state state = {.counter_hz = counter_hz()};
    encode_state(encoder, &arm_state_layout, &state);
    for (uint32_t i = 0; i < vm->cpu_count; i++)
        TRY(cpu_save(&vm->cpus[i], encoder, error));
    return gic_save(vm, encoder, error);
}

/* KVM itself checks each identification register as it is written, so nothing can be spared. */
int32_t arch_load(struct vm *vm, struct decoder *decoder, bool cpu_is_checked, thaw_error *error)
{
    (void)cpu_is_checked;
    struct arm_state state;
    TRY(decode_state(decoder, &arm_state_layout, &state, error));
    if (state.counter_hz != counter_hz())
        return fail(error, THAW_E_INCOMPATIBLE,
                    "the snapshot's counter runs at %" PRIu64 " Hz, and this host's at %" PRIu64
                    " Hz",
                    state.counter_hz, counter_hz());
    for (uint32_t i = 0; i < vm->cpu_count; i++)
        TRY(cpu_load(&vm->cpus[i], decoder, error));
    return gic_load(vm, decoder, error);
}

/* All vCPUs share one counter. */
int32_t arch_skip_time(struct vm *vm, uint64_t ms, thaw_error *error)
{
    uint64_t count = 0;
    TRY(cpu_get_register(&vm->cpus[0], KVM_REG_ARM_TIMER_CNT, &count, error));
    count += counter_hz() * ms / MS_PER_SECOND;
    return cpu_set_register(&vm->cpus[0], KVM_REG_ARM_TIMER_CNT, count, error);
}

/* The counter runs on through a pause, as on x86-64. A load sets it back to where it stood. */
int32_t arch_pause(struct vm *vm, thaw_error *error)
{
    (void)vm;
    (void)error;
    return THAW_OK;
}

int32_t arch_resume(struct vm *vm, thaw_error *error)
{
    return arch_pause(vm, error);
}

/* The device tree makes every line edge-triggered, so none has to be lowered. */
void arch_interrupt(struct vm *vm, uint32_t line)
{
    struct kvm_irq_level edge = {
        .irq = KVM_ARM_IRQ_TYPE_SPI << KVM_ARM_IRQ_TYPE_SHIFT | (PRIVATE_INTERRUPTS + line),
        .level = 1,
    };
    ioctl(vm->fd, KVM_IRQ_LINE, &edge);
}

/* A halted Linux spins, which looks like work. A power-off goes by PSCI. */
bool arch_has_halted(struct vm *vm)
{
    (void)vm;
    return false;
}

/* KVM handles the GIC, the timer and PSCI, and reports the guest's end as a system event. */
bool arch_handle_exit(struct vm *vm, struct kvm_run *run)
{
    (void)vm;
    (void)run;
    return false;
}
