/* What the calls that talk to guest-init need of a sandbox. Tests may link their own. */
#ifndef LIB_GUEST_GUEST_H
#define LIB_GUEST_GUEST_H

#include <stdbool.h>

#include "base/clock.h"
#include "base/error.h"

/* Keeps the struct, but not the guest, alive for a handle that may outlive the sandbox. */
thaw_sandbox *sandbox_retain(thaw_sandbox *sandbox);
void sandbox_release(thaw_sandbox *sandbox);

enum link_use {
    LINK_CALL,
    LINK_CELL,
    LINK_WAKE,  /* lets frozen user code run, so it may use a stream that was set aside for that */
    LINK_QUIET, /* a standing stream of thaw's own, which does not keep the sandbox from idling */
};

/*
 * Opens a non-blocking stream socket to a port of guest-init without waiting, so a request can be
 * written at once. What was written is delivered even if `fd` is then closed. Streams reach the
 * guest in the order in which they were opened. A refusal reads as the stream's end.
 */
int32_t sandbox_link(thaw_sandbox *sandbox, uint32_t port, enum link_use use, int *fd,
                     thaw_error *error);

/* Always fails, with the reason why a stream ended early: the sandbox's end, or a disconnect. */
int32_t sandbox_explain_break(thaw_sandbox *sandbox, thaw_error *error);

/* How long a running guest gets for a small request whose caller has set no limit. */
#define GUEST_ANSWER_TIMEOUT_MS 60000

/*
 * When to give up on the answer to such a request, made at `asked_ns`. That moves on while the host
 * itself holds the guest up, as in a pause, so ask again once it has passed.
 */
deadline_t sandbox_answer_deadline(const thaw_sandbox *sandbox, int64_t asked_ns);

/* These never change once the caller has the sandbox. */
struct command_defaults {
    char **env;
    char *workdir; /* or NULL */
    char *user;    /* or NULL */
    uint64_t max_output_bytes;
};

const struct command_defaults *sandbox_defaults(const thaw_sandbox *sandbox);

#endif
