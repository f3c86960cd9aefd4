/* Puts into words why a vCPU cannot go on. */
#ifndef VMM_EXIT_REASON_H
#define VMM_EXIT_REASON_H

#include "vmm/vm.h"

/* For the vCPU's last exit, which nothing could handle. Always fails. */
int32_t exit_reason_explain(const struct vcpu *cpu, thaw_error *error);

#endif
