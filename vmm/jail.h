/* The monitor's jail. docs/security.md says what each layer stops. */
#ifndef VMM_JAIL_H
#define VMM_JAIL_H

#include <stdbool.h>

#include "base/error.h"
#include "wire/monitor.h"

/* In the built filter, this stands where the monitor's process id belongs. */
#define FILTER_OWN_PID 0x7a11f17e

struct jail {
    uint32_t layers; /* THAW_JAIL_ bits of those that are up */
    int pagemap;     /* /proc/self/pagemap, opened on the way in */
    bool has_user_namespace;
};

/* The steps that must come before the first thread. */
int32_t jail_begin(struct jail *jail, thaw_error *error);

/* Raises every other layer but seccomp that the host has, for this thread and those it starts. */
int32_t jail_finish(struct jail *jail, const struct create_request *request, thaw_error *error);

/* Loads the system-call filter in all threads, after which no more can be made. */
int32_t jail_seal(struct jail *jail, thaw_error *error);

#endif
