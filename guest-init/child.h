/* init's children, each in a cgroup of its own, and the reaping of every orphan. */
#ifndef GUEST_INIT_CHILD_H
#define GUEST_INIT_CHILD_H

#include <stddef.h>
#include <sys/types.h>

#include "guest-init/cgroup.h"
#include "guest-init/events.h"

struct child {
    pid_t pid;
    struct cgroup *cgroup;
    struct owner owner; /* told when it has ended */
    bool reaped;
    bool killing_tree;
    bool ended; /* reaped, and after child_kill the rest of its tree is gone too */
    int status; /* as waitpid gives it */
    struct child *next;
};

bool children_open(void);

/* Returns as fork does. The new process leads a session, and blocks no signal. */
pid_t child_fork(struct child *child, enum oom_victim victim, struct owner owner);

#define CHILD_FDS_MAX 8

/* In the new process: makes `fds` its descriptors 0, 1 and so on, and closes all others. */
bool child_keep_only(const int *fds, size_t count);

/* Signals its process group, as a terminal would. */
void child_signal(const struct child *child, int number);
/* Ends it and all that it has started, in whatever session. */
void child_kill(struct child *child);
bool child_ran_out_of_memory(const struct child *child);

/* Forgets the child. Whatever still runs lives on. */
void child_release(struct child *child);

#endif
