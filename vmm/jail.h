/* The monitor's jail. docs/security.md says what each layer stops. */
#ifndef VMM_JAIL_H
#define VMM_JAIL_H

#include "base/error.h"
#include "base/monitor_wire.h"

/* In the built filter, this stands where the monitor's process id belongs. */
#define FILTER_OWN_PID 0x7a11f17e

/*
 * Raises every layer but seccomp that the host has, and adds their THAW_JAIL_ bits to `layers`.
 * Opens /proc/self/pagemap on the way in. Must come before the first thread.
 */
int32_t jail_enter(const struct create_request *request, uint32_t *layers, int *pagemap,
                   thaw_error *error);

/* Loads the system-call filter in all threads, after which no more can be made. */
int32_t jail_seal(uint32_t *layers, thaw_error *error);

#endif
