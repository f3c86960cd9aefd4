/* What a jailed monitor must not be able to do, aimed only at things that the test has made. */
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "base/error.h"
#include "tests/support/scratch_tree.h"

/* All are open to any user, so that nothing but the jail is in the way. */
struct targets {
    char folder[SCRATCH_PATH_SIZE];
    char file[2 * SCRATCH_PATH_SIZE];
    char new_file[2 * SCRATCH_PATH_SIZE];
    char program[2 * SCRATCH_PATH_SIZE];
    char file_by_fd[SCRATCH_PATH_SIZE];
    struct sockaddr_un named_socket;
    struct sockaddr_un abstract_socket;
    int read_only; /* the file */
    int scratch;
    int datagram; /* not connected */
    int stream;
    int shared_memory;
    pid_t process;
};

/* The process runs as `user`. */
void targets_make(struct targets *targets, uid_t user);
void targets_remove(struct targets *targets);

/* Signals and abstract sockets, from Landlock's sixth version on. */
#define LANDLOCK_SCOPES (THAW_JAIL_ALL + 1)

struct action {
    const char *name;
    long (*attempt)(const struct targets *targets); /* negative if it failed */
    uint32_t also_stopped_by;                       /* seccomp stops them all */
};

/* For a list of X(name, also_stopped_by, call), in which the call names the targets `t`. */
#define DEFINE_ACTION(name, layers, call)                                                          \
    static long name(const struct targets *t)                                                      \
    {                                                                                              \
        (void)t;                                                                                   \
        return call;                                                                               \
    }
#define LIST_ACTION(name, layers, call) {#name, name, layers},

/* Ends with an empty one. */
extern const struct action forbidden_actions[];

/* Changes the ids of a test that is root, as a login would. */
void become_user(uid_t user);
