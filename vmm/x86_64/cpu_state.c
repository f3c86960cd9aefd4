/* One vCPU's registers. KVM cares about the order in which they are read and written. */
#include "vmm/x86_64/x86.h"

#include <asm/processor-flags.h>

/* Larger areas exist only for a process that has asked for AMX, which the monitor never does. */
#define XSAVE_SIZE 4096

#define CPU_FIELDS(FIELD)                                                                          \
    FIELD(struct kvm_mp_state, mp_state, )                                                         \
    FIELD(struct kvm_regs, regs, )                                                                 \
    FIELD(struct kvm_sregs, sregs, )                                                               \
    FIELD(uint8_t, xsave, [XSAVE_SIZE])                                                            \
    FIELD(struct kvm_xcrs, xcrs, )                                                                 \
    FIELD(struct kvm_debugregs, debug, )                                                           \
    FIELD(struct kvm_lapic_state, lapic, )                                                         \
    FIELD(struct msr_list, msrs, )                                                                 \
    FIELD(struct kvm_vcpu_events, events, )
STATE_STRUCT(cpu_state, CPU_FIELDS);
STATE_LAYOUT(cpu_state, CPU_FIELDS);

int32_t cpu_save(const struct vcpu *cpu, struct buffer *encoder, thaw_error *error)
{
    struct cpu_state state = {0};
    /* First, since it acts on a pending INIT or SIPI, which changes the rest. */
    TRY_KVM(cpu->fd, KVM_GET_MP_STATE, &state.mp_state, error);
    TRY_KVM(cpu->fd, KVM_GET_REGS, &state.regs, error);
    TRY_KVM(cpu->fd, KVM_GET_SREGS, &state.sregs, error);
    TRY_KVM(cpu->fd, KVM_GET_XSAVE, state.xsave, error);
    TRY_KVM(cpu->fd, KVM_GET_XCRS, &state.xcrs, error);
    TRY_KVM(cpu->fd, KVM_GET_DEBUGREGS, &state.debug, error);
    TRY_KVM(cpu->fd, KVM_GET_LAPIC, &state.lapic, error);
    TRY(msrs_save(cpu, &state.msrs, error));
    /* Last, since the reads above can change it. */
    TRY_KVM(cpu->fd, KVM_GET_VCPU_EVENTS, &state.events, error);
    encode_state(encoder, &cpu_state_layout, &state);
    return THAW_OK;
}

/* KVM flushes the guest's TLB only when a control register changes, and memory just has. */
static int32_t force_tlb_flush(const struct vcpu *cpu, struct kvm_sregs sregs, thaw_error *error)
{
    sregs.cr4 ^= X86_CR4_PGE;
    TRY_KVM(cpu->fd, KVM_SET_SREGS, &sregs, error);
    return THAW_OK;
}

int32_t cpu_load(const struct vcpu *cpu, struct decoder *decoder, thaw_error *error)
{
    struct cpu_state state;
    TRY(decode_state(decoder, &cpu_state_layout, &state, error));
    if (cpu->vm->has_run)
        TRY(force_tlb_flush(cpu, state.sregs, error));
    TRY_KVM(cpu->fd, KVM_SET_REGS, &state.regs, error);
    /* It holds the APIC's base and mode, so it precedes the APIC. */
    TRY_KVM(cpu->fd, KVM_SET_SREGS, &state.sregs, error);
    TRY_KVM(cpu->fd, KVM_SET_MP_STATE, &state.mp_state, error);
    TRY_KVM(cpu->fd, KVM_SET_XSAVE, state.xsave, error);
    TRY_KVM(cpu->fd, KVM_SET_XCRS, &state.xcrs, error);
    TRY_KVM(cpu->fd, KVM_SET_DEBUGREGS, &state.debug, error);
    /* It sets the timer's mode, without which the deadline MSR would be ignored. */
    TRY_KVM(cpu->fd, KVM_SET_LAPIC, &state.lapic, error);
    TRY(msrs_load(cpu, &state.msrs, error));
    /* After the registers, since setting those wipes a pending exception. */
    TRY_KVM(cpu->fd, KVM_SET_VCPU_EVENTS, &state.events, error);
    return THAW_OK;
}
