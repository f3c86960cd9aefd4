#include "vmm/x86_64/x86.h"

#include <asm/processor-flags.h>
#include <string.h>

#include "vmm/report.h"

#define SERIAL_PORT 0x3f8
#define KEYBOARD_COMMAND_PORT 0x64
#define KEYBOARD_RESET_CPU 0xfe
#define RTC_DATA_PORT 0x71
#define IOAPIC_SIZE 0x1000
/* Three pages with no memory behind them, in which older Intel CPUs need room for real mode. */
#define REAL_MODE_TSS_ADDRESS 0xfffbd000UL

/* Headers before Linux 5.18 lack these. */
#define CAP_PMU_CAPABILITY 212
#define PMU_DISABLE 1

/* kvm-clock keeps the time, so a small difference only makes timers that much early or late. */
#define TSC_TOLERANCE_DIVISOR 1000

const struct platform platform = {
    .memory = {.low_address = 0, .low_size = 3 * GIB, .high_address = 4 * GIB},
    .first_device_address = 0xd0000000,
    .first_device_line = 5,
    .serial_line = 4,
    .has_coherent_code = true,
};

#define X86_FIELDS(FIELD)                                                                          \
    FIELD(uint32_t, tsc_khz, )                                                                     \
    FIELD(uint64_t, clock_ns, )                                                                    \
    FIELD(struct cpuid_table, cpuid, )
STATE_STRUCT(x86_state, X86_FIELDS);
STATE_LAYOUT(x86_state, X86_FIELDS);

int32_t arch_create_vm(struct vm *vm, thaw_error *error)
{
    vm->arch = calloc(1, sizeof *vm->arch);
    if (!vm->arch)
        return fail_no_memory(error);
    pthread_mutex_init(&vm->arch->ioapic_lock, NULL);
    vm->fd = (int)TEMP_FAILURE_RETRY(ioctl(vm->kvm, KVM_CREATE_VM, 0));
    return vm->fd < 0 ? fail_errno(error, "cannot create a virtual machine") : THAW_OK;
}

int32_t arch_before_cpus(struct vm *vm, thaw_error *error)
{
    struct kvm_enable_cap split = {.cap = KVM_CAP_SPLIT_IRQCHIP, .args = {IOAPIC_PINS}};
    TRY_KVM(vm->fd, KVM_ENABLE_CAP, &split, error);
    TRY_KVM(vm->fd, KVM_SET_TSS_ADDR, REAL_MODE_TSS_ADDRESS, error);
    /*
     * On AMD a guest has counters whatever CPUID says, and they are not saved. This fails before
     * Linux 5.18, and where KVM has them switched off anyway.
     */
    struct kvm_enable_cap no_counters = {.cap = CAP_PMU_CAPABILITY, .args = {PMU_DISABLE}};
    ioctl(vm->fd, KVM_ENABLE_CAP, &no_counters);
    ioapic_reset(vm);
    return THAW_OK;
}

int32_t arch_after_cpus(struct vm *vm, thaw_error *error)
{
    int khz = ioctl(vm->cpus[0].fd, KVM_GET_TSC_KHZ, 0);
    if (khz <= 0)
        return fail(error, THAW_E_NO_KVM, "KVM does not know the rate of this host's TSC");
    vm->arch->tsc_khz = (uint32_t)khz;
    vm->arch->scales_tsc = ioctl(vm->kvm, KVM_CHECK_EXTENSION, KVM_CAP_TSC_CONTROL) > 0;
    return THAW_OK;
}

int32_t arch_pause(struct vm *vm, thaw_error *error)
{
    (void)vm;
    (void)error;
    return THAW_OK;
}

int32_t arch_resume(struct vm *vm, thaw_error *error)
{
    (void)error;
    /* Keeps the guest from taking the pause for a lock-up. It fails if kvm-clock is not in use. */
    for (uint32_t i = 0; vm->has_run && i < vm->cpu_count; i++)
        ioctl(vm->cpus[i].fd, KVM_KVMCLOCK_CTRL, 0);
    return THAW_OK;
}

int32_t arch_save(struct vm *vm, struct buffer *encoder, thaw_error *error)
{
    struct kvm_clock_data clock = {0};
    TRY_KVM(vm->fd, KVM_GET_CLOCK, &clock, error);
    struct x86_state state = {
        .tsc_khz = vm->arch->tsc_khz, .clock_ns = clock.clock, .cpuid = vm->arch->cpuid};
    encode_state(encoder, &x86_state_layout, &state);
    for (uint32_t i = 0; i < vm->cpu_count; i++)
        TRY(cpu_save(&vm->cpus[i], encoder, error));
    ioapic_save(vm, encoder);
    return THAW_OK;
}

static int32_t load_cpuid(struct vm *vm, const struct cpuid_table *saved, bool is_checked,
                          thaw_error *error)
{
    struct cpuid_table *current = &vm->arch->cpuid;
    if (saved->count == 0 || saved->count > CPUID_ENTRIES_MAX)
        return fail(error, THAW_E_CORRUPT, "the snapshot's CPUID table is impossible");
    if (current->count > 0) /* KVM has fixed it at the first run */
        return cpuid_check_reset(saved, current, error);
    if (!is_checked) {
        TRY(cpuid_for_host(vm->kvm, current, error));
        TRY(cpuid_check(saved, current, error));
        memset(current, 0, sizeof *current);
    }
    current->count = saved->count;
    memcpy(current->entries, saved->entries, saved->count * sizeof saved->entries[0]);
    return cpuid_apply(vm, error);
}

static int32_t load_tsc_rate(struct vm *vm, uint32_t khz, thaw_error *error)
{
    uint32_t present = vm->arch->tsc_khz;
    bool differs = MAX(khz, present) - MIN(khz, present) > present / TSC_TOLERANCE_DIVISOR;
    for (uint32_t i = 0; differs && i < vm->cpu_count; i++) {
        /* With no scaling, KVM accepts a faster rate and fakes it by jumps, so timers run late. */
        if (khz == 0 || !vm->arch->scales_tsc ||
            ioctl(vm->cpus[i].fd, KVM_SET_TSC_KHZ, (unsigned long)khz) < 0)
            return fail(error, THAW_E_INCOMPATIBLE,
                        "the snapshot's TSC runs at %u kHz, to which this host's %u kHz cannot be "
                        "scaled",
                        khz, present);
    }
    vm->arch->tsc_khz = khz;
    return THAW_OK;
}

int32_t arch_load(struct vm *vm, struct decoder *decoder, bool cpu_is_checked, thaw_error *error)
{
    struct x86_state state;
    TRY(decode_state(decoder, &x86_state_layout, &state, error));
    TRY(load_cpuid(vm, &state.cpuid, cpu_is_checked, error));
    TRY(load_tsc_rate(vm, state.tsc_khz, error));
    for (uint32_t i = 0; i < vm->cpu_count; i++)
        TRY(cpu_load(&vm->cpus[i], decoder, error));
    /* With no flags, the monotonic clock goes on from where it stood. guest-init sets the date. */
    struct kvm_clock_data clock = {.clock = state.clock_ns};
    TRY_KVM(vm->fd, KVM_SET_CLOCK, &clock, error);
    return ioapic_load(vm, decoder, error);
}

int32_t arch_skip_time(struct vm *vm, uint64_t ms, thaw_error *error)
{
    struct kvm_clock_data now = {0};
    TRY_KVM(vm->fd, KVM_GET_CLOCK, &now, error);
    struct kvm_clock_data later = {.clock = now.clock + ms * NS_PER_MS};
    TRY_KVM(vm->fd, KVM_SET_CLOCK, &later, error);
    /* The timers count the TSC, which stays. After a tick, Linux sets them by kvm-clock again. */
    for (uint32_t i = 0; i < vm->cpu_count; i++)
        TRY(msrs_expire_deadline(&vm->cpus[i], error));
    return THAW_OK;
}

bool arch_has_halted(struct vm *vm)
{
    for (uint32_t i = 0; i < vm->cpu_count; i++) {
        struct kvm_mp_state state;
        struct kvm_regs registers;
        if (ioctl(vm->cpus[i].fd, KVM_GET_MP_STATE, &state) != 0 ||
            ioctl(vm->cpus[i].fd, KVM_GET_REGS, &registers) != 0 ||
            state.mp_state == KVM_MP_STATE_RUNNABLE || (registers.rflags & X86_EFLAGS_IF))
            return false;
    }
    return true;
}

bool arch_program_counter(const struct vcpu *cpu, uint64_t *address)
{
    struct kvm_regs registers = {0};
    bool is_known = ioctl(cpu->fd, KVM_GET_REGS, &registers) == 0;
    *address = registers.rip;
    return is_known;
}

static void access_port(struct vm *vm, uint16_t port, uint8_t *byte, bool is_write)
{
    if (port >= SERIAL_PORT && port < SERIAL_PORT + SERIAL_REGISTERS)
        serial_access(&vm->serial, port - SERIAL_PORT, byte, is_write);
    else if (is_write && port == KEYBOARD_COMMAND_PORT && *byte == KEYBOARD_RESET_CPU)
        report_end(THAW_E_STOPPED, "the guest crashed or rebooted");
    else if (!is_write && (port == KEYBOARD_COMMAND_PORT || port == RTC_DATA_PORT))
        *byte = 0; /* all ones would mean busy, and a kernel that has their drivers would wait */
}

bool arch_handle_exit(struct vm *vm, struct kvm_run *run)
{
    if (run->exit_reason == KVM_EXIT_IO) {
        uint8_t *data = (uint8_t *)run + run->io.data_offset;
        bool is_write = run->io.direction == KVM_EXIT_IO_OUT;
        if (!is_write)
            memset(data, UINT8_MAX, (size_t)run->io.count * run->io.size);
        for (uint32_t i = 0; i < run->io.count; i++)
            access_port(vm, run->io.port, data + (size_t)i * run->io.size, is_write);
        return true;
    }
    uint32_t value;
    if (run->exit_reason != KVM_EXIT_MMIO || run->mmio.len != sizeof value ||
        run->mmio.phys_addr - IOAPIC_ADDRESS >= IOAPIC_SIZE)
        return false;
    memcpy(&value, run->mmio.data, sizeof value);
    ioapic_access(vm, run->mmio.phys_addr - IOAPIC_ADDRESS, &value, run->mmio.is_write);
    memcpy(run->mmio.data, &value, sizeof value);
    return true;
}
