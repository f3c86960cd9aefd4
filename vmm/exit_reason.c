#include "vmm/exit_reason.h"

#include <stdio.h>

#include "vmm/arch.h"

#define WORD_TEXT_SIZE sizeof " 0xffffffffffffffff"

static int32_t explain_internal_error(const struct kvm_run *run, const char *address,
                                      thaw_error *error)
{
    char data[COUNT_OF(run->internal.data) * WORD_TEXT_SIZE] = " none";
    for (size_t i = 0, used = 0; i < MIN(run->internal.ndata, COUNT_OF(run->internal.data)); i++)
        used += (size_t)snprintf(data + used, sizeof data - used, " %#llx", run->internal.data[i]);
    return fail(error, THAW_E_STOPPED,
                "KVM could not go on running the guest at address %s (internal error %u, data:%s)",
                address, run->internal.suberror, data);
}

int32_t exit_reason_explain(const struct vcpu *cpu, thaw_error *error)
{
    const struct kvm_run *run = cpu->run;
    char address[WORD_TEXT_SIZE] = "unknown";
    uint64_t counter;
    if (arch_program_counter(cpu, &counter))
        snprintf(address, sizeof address, "%#llx", (unsigned long long)counter);

    switch (run->exit_reason) {
    case KVM_EXIT_SHUTDOWN:
        return fail(error, THAW_E_STOPPED, "the guest crashed or rebooted");
    case KVM_EXIT_SYSTEM_EVENT:
        return fail(error, THAW_E_STOPPED, "the guest %s",
                    run->system_event.type == KVM_SYSTEM_EVENT_SHUTDOWN ? "powered off"
                                                                        : "crashed or rebooted");
    case KVM_EXIT_FAIL_ENTRY:
        return fail(error, THAW_E_STOPPED,
                    "the host's CPU %u refused to enter the guest at address %s (hardware reason "
                    "%#llx)",
                    run->fail_entry.cpu, address, run->fail_entry.hardware_entry_failure_reason);
    case KVM_EXIT_UNKNOWN:
        return fail(error, THAW_E_STOPPED,
                    "the guest stopped at address %s for a cause that KVM does not know (hardware "
                    "reason %#llx)",
                    address, run->hw.hardware_exit_reason);
    case KVM_EXIT_INTERNAL_ERROR:
        return explain_internal_error(run, address, error);
    default:
        return fail(error, THAW_E_STOPPED, "the guest stopped at address %s with KVM's exit %u",
                    address, run->exit_reason);
    }
}
