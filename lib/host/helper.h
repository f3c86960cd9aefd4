/* A process that serves the library, and ends when its control socket closes. */
#ifndef LIB_HOST_HELPER_H
#define LIB_HOST_HELPER_H

#include <signal.h>
#include <stdbool.h>

#include "base/error.h"

struct helper {
    pid_t pid;
    int pidfd;    /* readable once it has ended */
    int control;  /* SOCK_SEQPACKET; the helper has the other end as HELPER_CONTROL_FD */
    char *cgroup; /* removed after it, or NULL */
};

#define HELPER_NONE ((struct helper){.pidfd = -1, .control = -1})

/* Starts `name` from the support folder, in a session of its own and with no environment. */
int32_t helper_spawn(struct helper *helper, const char *support, const char *name,
                     thaw_error *error);

/* The same, in the cgroup at `cgroup`. That is removed and freed after it, or if it fails to start.
 */
int32_t helper_spawn_in(struct helper *helper, const char *support, const char *name, char *cgroup,
                        thaw_error *error);

/* Any thread may call these two. The second says how it ended, if it has. */
void helper_kill(const struct helper *helper);
bool helper_has_ended(const struct helper *helper, siginfo_t *how);

/* Kills it, and leaves the wait for the kernel's teardown to a thread of its own. */
void helper_close(struct helper *helper);

#endif
