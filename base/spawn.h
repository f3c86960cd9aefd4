/* Starts other programs. */
#ifndef BASE_SPAWN_H
#define BASE_SPAWN_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/error.h"

#define SPAWN_FDS_MAX 8
/* In place of a descriptor. */
#define SPAWN_DEV_NULL (-1)
#define SPAWN_INHERIT (-2)

struct spawn {
    const char *path;
    const char *const *argv;
    char *const *environment; /* NULL for none */
    int fds[SPAWN_FDS_MAX];   /* what become the program's descriptors 0 and up */
    int fd_count;
    bool closes_other_fds;
    bool has_own_session; /* which keeps a terminal's Ctrl-C from it */
    int death_signal;     /* that it gets when the calling thread ends, or 0 */
    const char *cgroup;   /* the folder of a cgroup v2, or NULL for the caller's own */
};

/*
 * The caller's memory is not copied, none of its signal or fork handlers run, and the program has
 * no signal blocked. `pidfd` may be NULL.
 */
int32_t spawn(const struct spawn *program, pid_t *pid, int *pidfd, thaw_error *error);

/* The real path of a program, found as a shell would, or NULL. The caller frees it. */
char *find_program(const char *name);

#endif
