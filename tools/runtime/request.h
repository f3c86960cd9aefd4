/*
 * What a verb asks of a keeper, on its socket: a struct request, and then a message of steps. The
 * answer is a thaw_error. A keeper outlives an upgrade of the runtime, so no number here changes.
 */
#ifndef TOOLS_RUNTIME_REQUEST_H
#define TOOLS_RUNTIME_REQUEST_H

#include "base/buffer.h"
#include "tools/runtime/container.h"

enum request_type {
    REQUEST_START = 1,
    REQUEST_PAUSE = 2,
    REQUEST_RESUME = 3,
    REQUEST_SIGNAL = 4,
    REQUEST_LIMIT = 5,
    /* It comes with the caller's streams. Then the caller sends signals, and gets the exit status.
     */
    REQUEST_EXEC = 6,
};

struct request {
    uint32_t type;
    uint32_t has_terminal;
};

/* `steps` and `connection`, which gets the open socket, may be NULL. */
int32_t request_send(const struct container *container, struct request request,
                     const struct buffer *steps, deadline_t deadline, int *connection,
                     thaw_error *error);

/* For a verb that has the container's id as its operand, and nothing to add. */
int32_t request_plain(struct invocation *cli, unsigned allowed, enum request_type type,
                      struct container *container, thaw_error *error);

/* An outcome, between two of the runtime's processes. Both return it. */
int32_t outcome_send(int socket, int32_t status, const thaw_error *error);
int32_t outcome_receive(int socket, deadline_t deadline, thaw_error *error);

/* These take a path of any length, and give a stream socket or -1. */
int unix_connect(const char *path);
int unix_listen(const char *path);

/* Forks a process that will outlive this one. Each gets its end of a socket, and the child pid 0.
 */
int32_t fork_with_link(pid_t *pid, int *link, thaw_error *error);

#endif
