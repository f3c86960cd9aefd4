/* Starts a helper's program as posix_spawn would, but inside a cgroup from its first moment. */
#ifndef BASE_SPAWN_H
#define BASE_SPAWN_H

#include <sys/types.h>

#include "base/error.h"

struct helper_program {
    const char *path;
    const char *name;   /* its only argument */
    int control;        /* becomes its HELPER_CONTROL_FD */
    const char *cgroup; /* the folder of a cgroup v2, or NULL for the caller's own */
};

/*
 * The program gets a session of its own, no environment, and /dev/null as its standard streams.
 * The caller's memory is not copied, and none of its signal or fork handlers run.
 */
int32_t helper_exec(const struct helper_program *program, pid_t *pid, int *pidfd,
                    thaw_error *error);

#endif
