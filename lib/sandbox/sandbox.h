/*
 * A sandbox's life: it is booted or restored, handed over to its user, perhaps captured, and
 * destroyed. A pool keeps sandboxes between the first two steps.
 */
#ifndef LIB_SANDBOX_SANDBOX_H
#define LIB_SANDBOX_SANDBOX_H

#include "lib/guest/agent.h"
#include "lib/guest/guest.h"
#include "lib/launch/template.h"
#include "lib/sandbox/monitor.h"

/* In the support folder. */
#define KERNEL_FILE "kernel"
#define INITRD_FILE "initrd.cpio"

#define START_TIMEOUT_MS (10 * 60 * MS_PER_SECOND)

struct limits {
    uint64_t max_output_bytes;
    uint64_t disk_bytes_per_second;
    uint64_t lifetime_ms;
    uint64_t idle_ms;
    uint64_t cpu_percent;
    uint64_t required_jail;
    enum working_set recorded_set; /* no limit, but likewise fixed as the monitor starts */
};

struct thaw_sandbox {
    atomic_uint references;
    thaw_store *store;
    struct monitor monitor;
    struct network *network;
    struct audit *audit;

    /* Fixed once it is handed over. */
    struct shape shape;
    struct limits limits;
    struct command_defaults defaults;
    bool has_own_agent;
    struct snapshot *origin; /* NULL after a boot */
    int64_t running_ns;

    pthread_mutex_t operation; /* one pause, capture or reset at a time; guards the next four */
    struct snapshot *base;     /* what the monitor's memory and disks are laid over */
    struct entry entry;        /* once it has a name */
    char name[THAW_NAME_MAX + 1];
    struct stream_pair wake_stream; /* see sandbox_reserve_wake */
    atomic_bool is_paused;
    _Atomic int64_t held_until_ns; /* the end of the last operation or pause; during one, never */
    _Atomic uint64_t last_save_bytes;
    _Atomic uint64_t last_pause_ns;

    pthread_mutex_t lists; /* held briefly; guards the rest */
    char **labels;
    uint32_t listener_count;
    uint32_t listeners[LISTENERS_MAX];
};

/* sandbox_options.c */
int32_t sandbox_read_options(thaw_sandbox_options *own, const thaw_sandbox_options *given,
                             thaw_error *error);
/* Those that `options` sets, and otherwise those in `settings`, which may be NULL. */
struct limits limits_from(const thaw_sandbox_options *options, const char *const *settings);
bool limits_save(const struct limits *limits, char ***settings);
bool defaults_load(struct command_defaults *defaults, const char *const *metadata,
                   const thaw_sandbox_options *options);
void defaults_free(struct command_defaults *defaults);
bool defaults_save(const struct command_defaults *defaults, char ***metadata);

/* sandbox.c. Starts the monitor for `base`, and queues its loading. */
int32_t sandbox_new(thaw_store *store, struct snapshot *base, const struct limits *limits,
                    thaw_sandbox **sandbox, thaw_error *error);
int32_t sandbox_send_base(thaw_sandbox *sandbox, enum monitor_request_type type,
                          struct snapshot *base, thaw_error *error);

/* These two leave the guest running but frozen. The second is in sandbox_boot.c. */
int32_t sandbox_restore(thaw_store *store, struct snapshot *snapshot, const struct limits *limits,
                        deadline_t deadline, thaw_sandbox **sandbox, thaw_error *error);
/* Takes the disks and the metadata of `source`, which may be NULL with an own agent. */
int32_t sandbox_boot(thaw_store *store, const struct snapshot *source, const struct shape *shape,
                     const thaw_sandbox_options *options, deadline_t deadline,
                     thaw_sandbox **sandbox, thaw_error *error);

/* Gives it its user's defaults, log and network, and wakes it. `settings` may be NULL. */
int32_t sandbox_hand_over(thaw_sandbox *sandbox, const thaw_sandbox_options *options,
                          const char *const *settings, enum agent_wake wake, deadline_t deadline,
                          thaw_error *error);
int32_t sandbox_start_timers(thaw_sandbox *sandbox, thaw_error *error);
int32_t sandbox_wake(thaw_sandbox *sandbox, enum agent_wake wake, thaw_error *error);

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

/* Gives virtio-net a descriptor, which stays the caller's, in place of any other. */
int32_t sandbox_attach_network(thaw_sandbox *sandbox, int fd, uint64_t bytes_per_second,
                               thaw_error *error);

/* sandbox_create.c */
int32_t sandbox_choose_shape(const thaw_sandbox_options *options, const struct snapshot *source,
                             struct shape *shape, thaw_error *error);
/* Boots or restores as checked `options` say, but hands nothing over. */
int32_t sandbox_start(thaw_store *store, const thaw_sandbox_options *options, deadline_t deadline,
                      thaw_sandbox **sandbox, thaw_error *error);

/* sandbox_save.c. Leaves the guest frozen and paused, also after a failure. */
enum capture {
    CAPTURE_FORK,
    CAPTURE_SNAPSHOT, /* also brings the disks up to date, so that they can be booted cold */
    CAPTURE_SANDBOX,  /* and holds the sandbox's own settings */
};
int32_t sandbox_capture(thaw_sandbox *sandbox, enum capture capture, struct shelf *shelf,
                        deadline_t deadline, struct snapshot **snapshot, thaw_error *error);

/* Adds what the monitor sends to the machine state of `next`, and with a `shelf` to its volumes. */
int32_t sandbox_receive(thaw_sandbox *sandbox, enum monitor_request_type type,
                        struct manifest *next, struct shelf *shelf, deadline_t deadline,
                        thaw_error *error);

/* vsock.c. As the public calls, but on any port. */
int32_t vsock_listen(thaw_sandbox *sandbox, uint32_t port, thaw_listener **listener,
                     thaw_error *error);

#endif
