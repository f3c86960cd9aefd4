/*
 * All that the calls into guest-init know of a sandbox. A local monitor fills it in, and so do a
 * handle that has joined a holder, the benchmark's peers and the tests.
 */
#ifndef LIB_GUEST_GUEST_H
#define LIB_GUEST_GUEST_H

#include <stdatomic.h>

#include "lib/audit/audit.h"
#include "lib/store/settings.h"

/* How long a running guest gets for a small request whose caller has set no limit. */
#define GUEST_ANSWER_TIMEOUT_MS 60000

enum stream_use {
    FOR_CALL,
    FOR_CELL,
    FOR_PYTHON, /* a command that starts it */
    FOR_WAKE,   /* lets frozen user code run, so it may use a stream that was set aside for that */
    FOR_STANDING, /* as the log's, which does not keep the sandbox from idling */
};

struct guest;

struct guest_operations {
    /*
     * Opens a non-blocking stream socket to a port of guest-init without waiting, so a request can
     * be written at once. What was written is delivered even if `fd` is then closed. Streams reach
     * the guest in the order in which they were opened. A refusal reads as the stream's end.
     */
    int32_t (*connect)(struct guest *guest, uint32_t port, enum stream_use use, int *fd,
                       thaw_error *error);

    /* After a stream broke: why the guest has ended, or THAW_OK if it has not. */
    int32_t (*check)(struct guest *guest, thaw_error *error);

    /* The rest may be NULL. */

    /* In place of GUEST_ANSWER_TIMEOUT_MS after `asked_ns`. */
    deadline_t (*answer_deadline)(struct guest *guest, int64_t asked_ns);

    /* Lays variables over the defaults for one command. False when memory runs out. */
    bool (*add_env)(struct guest *guest, char ***env);

    /* Just before a stream's descriptor is closed. */
    void (*disconnect)(struct guest *guest, int fd);

    /* In place of audit_call, for a log that another process keeps. */
    void (*log_call)(struct guest *guest, const char *call, const char *target,
                     const char *const *argv);

    /* When the last reference has gone. */
    void (*release)(struct guest *guest);
};

struct guest {
    const struct guest_operations *operations;
    atomic_uint references;
    const struct command_defaults *defaults;
    struct audit *audit;
    bool has_own_agent; /* and so no guest-init */
};

/* Every sandbox starts with its guest, and the public calls in this folder use no more of it. */
static inline struct guest *guest_of(thaw_sandbox *sandbox)
{
    return (struct guest *)sandbox;
}

static inline thaw_sandbox *guest_handle(struct guest *guest)
{
    return (thaw_sandbox *)guest;
}

/* Keeps the struct, but not the machine, alive for a handle that may outlive the sandbox. */
static inline struct guest *guest_retain(struct guest *guest)
{
    guest->references++;
    return guest;
}

static inline void guest_release(struct guest *guest)
{
    if (--guest->references == 0 && guest->operations->release)
        guest->operations->release(guest);
}

static inline void guest_log_call(struct guest *guest, const char *call, const char *target,
                                  const char *const *argv)
{
    if (guest->operations->log_call)
        guest->operations->log_call(guest, call, target, argv);
    else
        audit_call(guest->audit, call, target, argv);
}

/*
 * When to give up on the answer to a small request, made at `asked_ns`. That moves on while the
 * host itself holds the guest up, as in a pause, so ask again once it has passed.
 */
static inline deadline_t guest_answer_deadline(struct guest *guest, int64_t asked_ns)
{
    if (guest->operations->answer_deadline)
        return guest->operations->answer_deadline(guest, asked_ns);
    return asked_ns + GUEST_ANSWER_TIMEOUT_MS * NS_PER_MS;
}

#endif
