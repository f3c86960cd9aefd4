/*
 * A sandbox's life: it is booted or restored, handed over to its user, perhaps captured, and
 * destroyed. A pool keeps sandboxes between the first two steps.
 */
#ifndef LIB_SANDBOX_SANDBOX_H
#define LIB_SANDBOX_SANDBOX_H

#include "lib/guest/agent.h"
#include "lib/joined/joined.h"
#include "lib/network/network.h"
#include "lib/sandbox/monitor.h"
#include "lib/share/shares.h"

struct shape {
    uint32_t cpus;
    uint64_t memory_bytes;
    uint64_t disk_bytes;
};

struct thaw_sandbox {
    struct guest guest;
    thaw_store *store;
    struct monitor monitor;
    struct network *network;
    struct shares *shares;

    /* Fixed once it is handed over. */
    struct shape shape;
    struct snapshot *origin; /* NULL after a boot */
    int64_t running_ns;
    bool is_held; /* by a holder, which keeps its timers, and whose own streams are no use of it */

    pthread_mutex_t operation; /* one pause, capture or reset at a time; guards the next four */
    struct snapshot *base;     /* what the monitor's memory and disks are laid over */
    struct entry entry;        /* once it has a name */
    char name[THAW_NAME_MAX + 1];
    struct stream_pair wake_stream; /* see sandbox_reserve_wake */
    atomic_bool is_paused;
    atomic_bool has_woken;
    struct snapshot *_Atomic learns_for; /* the base whose next profile it will give, or NULL */
    _Atomic int64_t held_until_ns; /* the end of the last operation or pause; during one, never */
    _Atomic uint64_t last_save_bytes;
    _Atomic uint64_t last_pause_ns;

    pthread_mutex_t lists;    /* held briefly; guards the rest */
    struct settings settings; /* its defaults and limits are fixed, and need no lock */
    uint32_t listener_count;
    uint32_t listeners[LISTENERS_MAX];
};

_Static_assert(offsetof(struct thaw_sandbox, guest) == 0, "guest_of counts on it");

/* A public call first asks joined_of, since a joined handle has only the `guest` of this struct. */

/* Starts the monitor for `base`, and queues its loading. `recorded_set` is usually 0, for none. */
int32_t sandbox_new(thaw_store *store, struct snapshot *base, const struct settings *settings,
                    enum working_set recorded_set, thaw_sandbox **sandbox, thaw_error *error);
int32_t sandbox_send_base(thaw_sandbox *sandbox, enum monitor_request_type type,
                          struct snapshot *base, thaw_error *error);

/* Leaves the guest running but frozen. */
int32_t sandbox_restore(thaw_store *store, struct snapshot *snapshot,
                        const struct settings *settings, deadline_t deadline,
                        thaw_sandbox **sandbox, thaw_error *error);

/* The steps of a new life, in this order, with the network's start after the first. */
int32_t sandbox_connect_audit(thaw_sandbox *sandbox, thaw_error *error);
int32_t sandbox_start_timers(thaw_sandbox *sandbox, thaw_error *error);
int32_t sandbox_wake(thaw_sandbox *sandbox, enum agent_wake wake, thaw_error *error);

/*
 * For a named sandbox whose monitor has ended, while no other thread uses it. Resumes its last
 * save in a new monitor. Unless it `has_lost_state` since then, its connections go on.
 */
int32_t sandbox_revive(thaw_sandbox *sandbox, bool has_lost_state, deadline_t deadline,
                       thaw_error *error);

/* Fails in a child of fork, where the sandbox is left as it is and never freed. */
int32_t sandbox_check_owner(const thaw_sandbox *sandbox, thaw_error *error);

/* Brackets an operation. The first fails if the sandbox has ended. */
int32_t sandbox_begin(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error);
void sandbox_end(thaw_sandbox *sandbox);

/*
 * In an operation, before the guest is frozen. Sets aside the descriptors for its wake, so that a
 * caller that runs out of them meanwhile is not left with a guest that stays so.
 */
int32_t sandbox_reserve_wake(thaw_sandbox *sandbox, thaw_error *error);

/*
 * These two undo an operation's hold on the guest: the first its freeze, the second its stopped
 * vCPUs, unless it is paused. If they cannot, they end it, so that it never merely seems alive.
 */
int32_t sandbox_wake_or_abort(thaw_sandbox *sandbox, enum agent_wake wake, thaw_error *error);
int32_t sandbox_run_or_abort(thaw_sandbox *sandbox, thaw_error *error);

/* Like the second, and waits until the monitor has done so, and all that it was asked before. */
int32_t sandbox_await_running(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error);

/*
 * save.c. Leaves the guest frozen and paused, also after a failure. Unless it is for a fork, the
 * disks are brought up to date too, so that they can be booted cold.
 */
int32_t sandbox_capture(thaw_sandbox *sandbox, enum transition way, struct layer_directory *layers,
                        deadline_t deadline, struct snapshot **snapshot, thaw_error *error);

/* The same, and then lets the guest go on as it was. */
int32_t sandbox_capture_and_carry_on(thaw_sandbox *sandbox, enum transition way,
                                     struct layer_directory *layers, deadline_t deadline,
                                     struct snapshot **snapshot, thaw_error *error);
int32_t sandbox_copy_settings(thaw_sandbox *sandbox, enum transition way, struct settings *copy,
                              thaw_error *error);

/* Saves a named sandbox and ends its monitor, but keeps its lock, its log and its gateway. */
int32_t sandbox_put_to_sleep(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error);

/* As thaw_sandbox_reset. */
int32_t sandbox_reset_to(thaw_sandbox *sandbox, struct snapshot *target, deadline_t deadline,
                         thaw_error *error);

/* Adds what the monitor sends to the machine state of `next`, and with `layers` to its volumes. */
int32_t sandbox_receive(thaw_sandbox *sandbox, enum monitor_request_type type,
                        struct manifest *next, struct layer_directory *layers, deadline_t deadline,
                        thaw_error *error);

/* learning.c. These come just before and just after a monitor is started for `base`. */
bool sandbox_begin_learning(thaw_sandbox *sandbox, struct snapshot *base);
void sandbox_send_profile(thaw_sandbox *sandbox, const struct snapshot *base);

/* Stores the profile, if it learns one. For just before its memory is saved, reset or lost. */
void sandbox_finish_learning(thaw_sandbox *sandbox);

/* mounts.c. As shares_replace_all and shares_replace_dead_servers. */
int32_t sandbox_replace_mounts(thaw_sandbox *sandbox, const thaw_mount *const *mounts,
                               deadline_t deadline, thaw_error *error);
int32_t sandbox_repair_mounts(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error);

/* vsock.c. As the public calls, but on any port. */
int32_t vsock_listen(thaw_sandbox *sandbox, uint32_t port, thaw_listener **listener,
                     thaw_error *error);

/* Only one listener has a port. Its release also drops the connections that wait for it. */
int32_t vsock_claim_port(thaw_sandbox *sandbox, uint32_t port, thaw_error *error);
void vsock_release_port(thaw_sandbox *sandbox, uint32_t port);

#endif
