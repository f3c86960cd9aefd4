/* Locks on files, and the processes that hold them. */
#ifndef LIB_HOST_LOCK_H
#define LIB_HOST_LOCK_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/clock.h"

#define HOLDER_COMMAND_MAX 200

/* Takes the file's flock, or sets errno. A forked child will not share it. */
bool lock_file(int fd, deadline_t deadline);

struct lock_holder {
    pid_t pid;
    char command[HOLDER_COMMAND_MAX]; /* one printable line, cut short if need be */
};

/* False if this process cannot see it, as when it runs on another host or in another container. */
bool lock_holder_find(const char *path, struct lock_holder *holder);

#endif
