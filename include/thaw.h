/*
 * libthaw runs untrusted code in KVM microVMs that start from a snapshot.
 *
 * Conventions, which hold unless a call says otherwise:
 *
 * Errors    A call that can fail returns THAW_OK or a THAW_E_ code, and on failure fills `error`,
 *           which may be NULL. Outputs are set only on success.
 * Structs   Zero a struct that starts with `size`, then set that to its sizeof. This holds for the
 *           ones that a call fills too. Zero means the default, and so does a NULL options pointer.
 * Strings   The library copies what it keeps. A list of strings ends with NULL.
 * Waiting   A `timeout_ms` argument is THAW_FOREVER, or 0 not to wait. When it passes, the call
 *           fails with THAW_E_TIMEOUT. In an options struct, 0 is the stated default.
 * Threads   Any number of threads may use one store, sandbox or pool. A process, eval, file, watch
 *           or listener has one reader and one writer at a time. Nobody may use a handle once the
 *           call that frees it has begun; those calls accept NULL.
 * Lifetime  Handles may be freed in any order. One that outlives its sandbox fails with
 *           THAW_E_STOPPED, and a wait on it ends.
 * Polling   A thaw_*_fd call returns a descriptor that stays the library's. Before polling it,
 *           read with a timeout of 0 until the call fails with THAW_E_TIMEOUT.
 *
 * The library never exits, prints, installs a signal handler or raises SIGPIPE.
 */
#ifndef THAW_H
#define THAW_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define THAW_VERSION "0.1.0"
#define THAW_FOREVER (-1)
/* Names hold letters, digits, '.', '_' and '-', and start with a letter or a digit. */
#define THAW_NAME_MAX 63

typedef struct thaw_store thaw_store;
typedef struct thaw_sandbox thaw_sandbox;
typedef struct thaw_pool thaw_pool;
typedef struct thaw_process thaw_process;
typedef struct thaw_eval thaw_eval;
typedef struct thaw_file thaw_file;
typedef struct thaw_watch thaw_watch;
typedef struct thaw_listener thaw_listener;

/* ---- Errors ---- */

enum {
    THAW_OK = 0,
    THAW_E_INVALID = 1,       /* a bad argument */
    THAW_E_NOT_FOUND = 2,     /* no such name, file, process or port */
    THAW_E_EXISTS = 3,        /* the name or file is taken */
    THAW_E_PERMISSION = 4,    /* on the host or in the guest */
    THAW_E_NO_SPACE = 5,      /* a disk is full, on the host or in the guest */
    THAW_E_TIMEOUT = 6,       /* the call's own timeout passed */
    THAW_E_NO_KVM = 7,        /* this host cannot run the guest; the message says what to do */
    THAW_E_CORRUPT = 8,       /* a damaged or truncated snapshot, image or export */
    THAW_E_INCOMPATIBLE = 9,  /* made by another format version, architecture or CPU */
    THAW_E_UNSUPPORTED = 10,  /* this host, or this sandbox, cannot do what was asked */
    THAW_E_STOPPED = 11,      /* the guest ended or met a limit; the message has the reason */
    THAW_E_MONITOR = 12,      /* the monitor failed or was killed */
    THAW_E_PROTOCOL = 13,     /* the guest sent nonsense */
    THAW_E_DISCONNECTED = 14, /* a stream broke, as on a reset, but the sandbox lives */
    THAW_E_LIMIT = 15,        /* above a stated limit */
    THAW_E_SYSTEM = 16,       /* any other failed system call */
};

#define THAW_MESSAGE_MAX 4092

typedef struct thaw_error {
    int32_t code;
    /* One line of UTF-8. When a guest has ended, its console's last lines follow. */
    char message[THAW_MESSAGE_MAX];
} thaw_error;

/* A stable word for a code, such as "not_found". */
const char *thaw_error_name(int32_t code);

/* The errno behind a failure, such as the guest's EISDIR for a file call; 0 if it has none. */
int32_t thaw_error_errno(const thaw_error *error);

/* ---- The library and the host ---- */

const char *thaw_version(void);

/* Frees memory that a call handed over. */
void thaw_free(void *memory);

/* Reads "512M", "512MiB", "1g" or "1.5G". Units are powers of 1024; a bare number is bytes. */
int32_t thaw_parse_size(const char *text, uint64_t *bytes, thaw_error *error);

/* Reads "30", "30s", "250ms", "2m" or "1.5h". A bare number is seconds. */
int32_t thaw_parse_duration(const char *text, uint64_t *milliseconds, thaw_error *error);

/* The folder with the monitor, the guest kernel and the default image. Free with thaw_free. */
int32_t thaw_support_dir(char **path, thaw_error *error);

enum {
    THAW_KVM_NONE = 0,
    THAW_KVM_SOFTWARE = 1, /* runs small guests of the caller's own, but not Linux */
    THAW_KVM_HARDWARE = 2,
};

/* The layers of the monitor's jail. */
enum {
    THAW_JAIL_SECCOMP = 1 << 0,
    THAW_JAIL_UNPRIVILEGED = 1 << 1, /* not uid 0, no capabilities and no way to gain any */
    THAW_JAIL_RESOURCE_LIMITS = 1 << 2,
    THAW_JAIL_NAMESPACES = 1 << 3, /* user, mount, network and IPC, with an empty root */
    THAW_JAIL_LANDLOCK = 1 << 4,
    THAW_JAIL_ALL = (1 << 5) - 1,
};

typedef struct thaw_host_info {
    uint32_t size;
    uint32_t kvm;            /* THAW_KVM_ */
    uint32_t kvm_accessible; /* this user may open /dev/kvm */
    uint32_t jail;           /* the THAW_JAIL_ layers that work here; thaw_host_check only */
    uint32_t cpu_limit;      /* a cgroup is delegated for cpu_percent; thaw_host_check only */
} thaw_host_info;

/* Finds the kind of KVM, in microseconds. */
int32_t thaw_host_probe(thaw_host_info *info, thaw_error *error);

/* The same, and also starts a monitor to try the jail. */
int32_t thaw_host_check(thaw_host_info *info, thaw_error *error);

/* ---- The store: images, snapshots and named sandboxes, under one set of names ---- */

/* Told about slow work, on the thread that does it. `message` is one line with no newline. */
typedef void (*thaw_progress_fn)(void *context, const char *message);

typedef struct thaw_store_options {
    uint32_t size;
    const char *path; /* default: $THAW_HOME, or thaw in the XDG data directory */
    thaw_progress_fn progress;
    void *progress_context;
} thaw_store_options;

/* The folder is made when something is first stored. Many processes may share it. */
int32_t thaw_store_open(const thaw_store_options *options, thaw_store **store, thaw_error *error);
void thaw_store_close(thaw_store *store);
const char *thaw_store_path(const thaw_store *store);

enum {
    THAW_KIND_IMAGE = 1, /* a root disk; its warm templates are made on first use */
    THAW_KIND_SNAPSHOT = 2,
    THAW_KIND_SANDBOX = 3,
};

/* With the first two the disks are whole, and thaw_store_reboot makes the name usable again. */
enum {
    THAW_DAMAGE_NONE = 0,
    THAW_DAMAGE_HOST = 1,   /* this host refused its last restore, as after a change of CPU */
    THAW_DAMAGE_MEMORY = 2, /* a layer of its memory is missing or damaged */
    THAW_DAMAGE_DISK = 3,   /* a layer of a disk is */
    THAW_DAMAGE_STATE = 4,  /* its state file is unreadable, so its sizes and time are 0 */
};

/* Whether thaw_store_start has given a named sandbox to a holder. */
enum {
    THAW_RUN_STOPPED = 0,
    THAW_RUN_STARTED = 1,
    THAW_RUN_LOST = 2, /* its holder ended without saving it, and nobody has used it since */
};

typedef struct thaw_entry {
    uint32_t size;
    uint32_t kind; /* THAW_KIND_ */
    char name[THAW_NAME_MAX + 1];
    uint32_t in_use;  /* a sandbox that someone has open */
    uint32_t damaged; /* `damage` has the kind, and using it says more */
    uint32_t cpus;
    uint64_t memory_bytes;
    uint64_t disk_bytes;
    uint64_t stored_bytes;  /* on the host's disk, layers shared with others included */
    int64_t saved_at;       /* seconds since 1970 */
    uint32_t damage;        /* THAW_DAMAGE_ */
    uint32_t required_jail; /* the THAW_JAIL_ bits that a sandbox keeps among its limits */
    uint64_t run_state;     /* THAW_RUN_ */
} thaw_entry;

typedef void (*thaw_entry_fn)(void *context, const thaw_entry *entry);

/* Calls `visit` for each name, in order. */
int32_t thaw_store_list(thaw_store *store, thaw_entry_fn visit, void *context, thaw_error *error);
int32_t thaw_store_stat(thaw_store *store, const char *name, thaw_entry *entry, thaw_error *error);

/* Reads what thaw_sandbox_set_label stored. Free `value` with thaw_free. */
int32_t thaw_store_label(thaw_store *store, const char *name, const char *key, char **value,
                         thaw_error *error);

/* One thing that is stored with a name. Its value is `words`, or else `text`, or else `number`. */
typedef struct thaw_setting {
    uint32_t size;
    const char *name; /* such as "workdir", "mounts" or "lifetime_ms" */
    const char *const *words;
    const char *text;
    uint64_t number;
} thaw_setting;

/* `setting` is good only during the call. */
typedef void (*thaw_setting_fn)(void *context, const thaw_setting *setting);

/* Calls `visit` for each setting that `name` has. A started sandbox is saved first. */
int32_t thaw_store_settings(thaw_store *store, const char *name, thaw_setting_fn visit,
                            void *context, int64_t timeout_ms, thaw_error *error);

/* Room on the host's disk. A file that several names share counts once. */
typedef struct thaw_space {
    uint32_t size;
    uint32_t templates;
    uint64_t used_bytes;     /* its templates included */
    uint64_t own_bytes;      /* what removing it would free */
    uint64_t prunable_bytes; /* what thaw_store_prune would free of that */
} thaw_space;

/* Measures `name`, or with NULL the whole store. */
int32_t thaw_store_space(thaw_store *store, const char *name, thaw_space *space, thaw_error *error);

/* Removes all templates, which the next start makes again, and what dead processes left behind. */
int32_t thaw_store_prune(thaw_store *store, thaw_error *error);

/*
 * These work on stored state and start no VM. Each waits up to `timeout_ms` for a named sandbox
 * that someone has open. One that is started is saved first, or reset as it runs; it cannot be
 * removed, renamed, rebooted or locked, which fails with THAW_E_UNSUPPORTED.
 */

/* Whatever was made from `name`, stored or running, is unharmed. */
int32_t thaw_store_remove(thaw_store *store, const char *name, int64_t timeout_ms,
                          thaw_error *error);
int32_t thaw_store_rename(thaw_store *store, const char *name, const char *new_name,
                          int64_t timeout_ms, thaw_error *error);
int32_t thaw_store_snapshot(thaw_store *store, const char *sandbox, const char *name,
                            int64_t timeout_ms, thaw_error *error);
/* As a running fork does, the copy leaves published ports and a TAP device to the original. */
int32_t thaw_store_fork(thaw_store *store, const char *sandbox, const char *name,
                        int64_t timeout_ms, thaw_error *error);
/* Rolls `sandbox` back to `snapshot`, or with NULL to the state in which it got its name. */
int32_t thaw_store_reset(thaw_store *store, const char *sandbox, const char *snapshot,
                         int64_t timeout_ms, thaw_error *error);
/*
 * Writes one self-contained file, which appears whole or not at all. On a file system without
 * O_TMPFILE, a caller that is killed meanwhile leaves "PATH.ID.part", with its thread's id.
 */
int32_t thaw_store_export(thaw_store *store, const char *name, const char *path, int64_t timeout_ms,
                          thaw_error *error);
/* Likewise, but leaves the memory out, which may be damaged. The file is imported as an image. */
int32_t thaw_store_export_disks(thaw_store *store, const char *name, const char *path,
                                int64_t timeout_ms, thaw_error *error);
int32_t thaw_store_import(thaw_store *store, const char *path, const char *name, thaw_error *error);

/*
 * The ends of a stream between two stores, which run on the calling thread. Each moves at least one
 * byte and returns the count, or returns -errno to end the call. A read returns 0 at the end.
 */
typedef int64_t (*thaw_read_fn)(void *context, void *data, uint64_t capacity);
typedef int64_t (*thaw_write_fn)(void *context, const void *data, uint64_t length);

/* The layers of `names`, or with NULL of the whole store, one on each line. Free with thaw_free. */
int32_t thaw_store_layers(thaw_store *store, const char *const *names, char **list,
                          thaw_error *error);

enum {
    THAW_SEND_STATE_ONLY = 1 << 0,   /* no layer at all, which does for thaw_store_check_restore */
    THAW_SEND_UNCOMPRESSED = 1 << 1, /* for a link that is faster than gzip */
};

/* Writes `name` as a stream, without the layers in `except`: the receiver's list, or NULL. */
int32_t thaw_store_send(thaw_store *store, const char *name, const char *except, uint32_t flags,
                        thaw_write_fn write, void *context, int64_t timeout_ms, thaw_error *error);

enum {
    /* As an import does: it may use none of the store's layers, and no later stream uses its own.
     */
    THAW_RECEIVE_ISOLATED = 1 << 0,
};

/*
 * Reads a stream or an export to its end, checks it, and only then stores it as `name`. Fails with
 * THAW_E_NOT_FOUND if it leaves out a layer that the store lacks.
 */
int32_t thaw_store_receive(thaw_store *store, const char *name, uint32_t flags, thaw_read_fn read,
                           void *context, thaw_error *error);

/*
 * Reads only the start of a stream or an export, and has a monitor load its state but not run it.
 * Fails as a restore on this host would, such as with THAW_E_INCOMPATIBLE or THAW_E_NO_KVM.
 */
int32_t thaw_store_check_restore(thaw_store *store, thaw_read_fn read, void *context,
                                 int64_t timeout_ms, thaw_error *error);

#define THAW_PROBLEM_MAX 512

typedef struct thaw_verification {
    uint32_t size;
    uint32_t damage; /* THAW_DAMAGE_, but never THAW_DAMAGE_HOST */
    char name[THAW_NAME_MAX + 1];
    char problem[THAW_PROBLEM_MAX]; /* the damage and its remedy, or empty */
    uint64_t checked_bytes;
    uint32_t unchecked_layers; /* of format version 1, which has no checksums */
} thaw_verification;

typedef void (*thaw_verification_fn)(void *context, const thaw_verification *verification);

/*
 * Reads every layer of `names`, or with NULL of all names, and compares it with its checksums.
 * Calls `visit`, which may be NULL, for each name. Then, if any is damaged, it fails with
 * THAW_E_CORRUPT. Damaged memory is refused from then on, and a damaged template is removed.
 */
int32_t thaw_store_verify(thaw_store *store, const char *const *names, thaw_verification_fn visit,
                          void *context, int64_t timeout_ms, thaw_error *error);

/*
 * Takes a named sandbox's lock without opening it, for a caller that hands the work to another
 * kernel, such as the lab's. Closing `fd` releases it. For any other stored name `fd` is -1.
 */
int32_t thaw_store_lock(thaw_store *store, const char *name, int64_t timeout_ms, int32_t *fd,
                        thaw_error *error);

/* ---- Sandboxes ---- */

/* These are defined in the sections on shared folders, the network and the behaviour log. */
typedef struct thaw_mount thaw_mount;
typedef struct thaw_network_options thaw_network_options;
typedef struct thaw_audit_options thaw_audit_options;

enum {
    /* The guest may write. Its writes stay in the sandbox, and the file is never changed. */
    THAW_DISK_PRIVATE = 0,
    THAW_DISK_READ_ONLY = 1,
    /* Writes go to the file. Such a sandbox cannot be saved, forked or reset. */
    THAW_DISK_WRITE_THROUGH = 2,
};

typedef struct thaw_disk {
    uint32_t size;
    uint32_t mode;    /* THAW_DISK_ */
    const char *path; /* a raw image or a block device */
} thaw_disk;

#define THAW_EXTRA_DISKS_MAX 7

enum {
    /* Boot, where a restore would have been possible. A kernel or extra disks imply it. */
    THAW_SANDBOX_COLD = 1 << 0,
    /*
     * The guest runs the caller's own agent and not guest-init, so only raw vsock reaches it, and
     * its clock and randomness after a restore are that agent's job. Needs `kernel`. Without
     * `from` there is no root disk. Snapshots remember this.
     */
    THAW_SANDBOX_OWN_AGENT = 1 << 1,
};

/* The limits that a named sandbox keeps. */
enum {
    THAW_LIMIT_MAX_OUTPUT = 1 << 0,
    THAW_LIMIT_DISK_RATE = 1 << 1,
    THAW_LIMIT_LIFETIME = 1 << 2,
    THAW_LIMIT_IDLE = 1 << 3,
    THAW_LIMIT_CPU_PERCENT = 1 << 4,
    THAW_LIMIT_REQUIRE_JAIL = 1 << 5,
    THAW_LIMIT_ALL = (1 << 6) - 1,
};

typedef struct thaw_sandbox_options {
    uint32_t size;
    uint32_t flags;      /* THAW_SANDBOX_ */
    const char *from;    /* an image, a snapshot or a named sandbox; default "python" */
    uint64_t timeout_ms; /* for the start, a template's first making included; default 10 min */

    /* The machine. A snapshot has its own, and refuses another unless it is booted cold. */
    uint32_t cpus;                 /* 1 to 32; default 1 */
    uint64_t memory_bytes;         /* 64 MiB to 64 GiB; default 512 MiB */
    uint64_t disk_bytes;           /* up to 1 TiB; default 4 GiB, or the image's size plus 1 GiB */
    const char *kernel;            /* ELF vmlinux or bzImage; on arm64, Image */
    const char *initrd;            /* unpacked over guest-init's, or alone with an own agent */
    const char *kernel_args;       /* added to the kernel's command line */
    const thaw_disk *const *disks; /* ends with NULL; the guest sees them after its root disk */

    /* Defaults for commands, over those of the image. Snapshots keep them. */
    const char *const *env; /* "NAME=value" */
    const char *workdir;
    const char *user; /* "name", "uid", "name:group" or "uid:gid" */

    /* Limits; by default, none. A named sandbox keeps them. */
    uint64_t max_output_bytes; /* of each command */
    uint64_t disk_bytes_per_second;
    uint64_t lifetime_ms;   /* from each start or open */
    uint64_t idle_ms;       /* with no call under way and no stream open */
    uint32_t cpu_percent;   /* 100 is one CPU; needs a delegated cgroup v2, named by $THAW_CGROUP */
    uint32_t required_jail; /* THAW_JAIL_ layers without which the start fails */

    const thaw_network_options *network; /* default: the guest reaches nothing */
    const thaw_audit_options *audit;     /* default: off */

    /* For an open: THAW_LIMIT_ bits of the limits above whose 0 means none, and not "as stored". */
    uint64_t clear_limits;

    const thaw_mount *const *mounts; /* ends with NULL; default: the guest sees no host file */
} thaw_sandbox_options;

/* Starts a sandbox. A restore returns once the guest runs; a boot, once guest-init is ready. */
int32_t thaw_sandbox_create(thaw_store *store, const thaw_sandbox_options *options,
                            thaw_sandbox **sandbox, thaw_error *error);

/*
 * Resumes a named sandbox, after waiting for its lock within options->timeout_ms. Limits and
 * network rules in `options` replace the stored ones; `from` and the machine must be unset.
 *
 * One that is started is joined instead, as by thaw_sandbox_join. Network options and mounts then
 * replace its own, env, workdir, user and max_output_bytes hold for this handle alone, and a log or
 * a change of any other limit is refused.
 *
 * With THAW_SANDBOX_COLD it is booted from its disks, so its memory need not be usable and the
 * machine may be set. It keeps its files, settings and labels, and is unchanged until it is saved.
 */
int32_t thaw_sandbox_open(thaw_store *store, const char *name, const thaw_sandbox_options *options,
                          thaw_sandbox **sandbox, thaw_error *error);

/*
 * Boots a named sandbox or a snapshot from its disks, and stores the result under the same name.
 * Its processes are lost, and all else is kept. After a failure it is as it was. `options` are
 * those of thaw_sandbox_open with THAW_SANDBOX_COLD.
 */
int32_t thaw_store_reboot(thaw_store *store, const char *name, const thaw_sandbox_options *options,
                          thaw_error *error);

/*
 * Ends the guest and frees the handle, without waiting for the kernel's teardown. A named sandbox
 * stays as it was last saved.
 */
void thaw_sandbox_destroy(thaw_sandbox *sandbox);

/* Ends the guest but keeps the handle, so that calls on other threads fail with THAW_E_STOPPED. */
void thaw_sandbox_kill(thaw_sandbox *sandbox);

/* Stops and restarts the vCPUs and devices. Streams stay open, and calls into the guest wait. */
int32_t thaw_sandbox_pause(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_error *error);
int32_t thaw_sandbox_resume(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_error *error);

/* Stores the running sandbox as a new snapshot. Only what changed is written. */
int32_t thaw_sandbox_snapshot(thaw_sandbox *sandbox, const char *name, int64_t timeout_ms,
                              thaw_error *error);

/*
 * Makes the present state the one that thaw_sandbox_open resumes. The first save gives the sandbox
 * its `name`; later ones may pass NULL. The sandbox is this handle's until it stops or is freed.
 */
int32_t thaw_sandbox_save(thaw_sandbox *sandbox, const char *name, int64_t timeout_ms,
                          thaw_error *error);

/* Saves, and on success ends the guest. The handle must still be destroyed. */
int32_t thaw_sandbox_suspend(thaw_sandbox *sandbox, const char *name, int64_t timeout_ms,
                             thaw_error *error);

/*
 * Fills `copies` with `count` running, unnamed copies, or makes none. They have the original's
 * limits and network rules, and its background commands, but none of its streams.
 */
int32_t thaw_sandbox_fork(thaw_sandbox *sandbox, uint32_t count, thaw_sandbox **copies,
                          int64_t timeout_ms, thaw_error *error);

/*
 * Rolls memory and disks back in place, to `snapshot` (of the same machine) or with NULL to where
 * this handle was restored from. Streams break. The monitor is kept, so this is for one tenant's
 * retries: give a new tenant a new sandbox.
 */
int32_t thaw_sandbox_reset(thaw_sandbox *sandbox, const char *snapshot, int64_t timeout_ms,
                           thaw_error *error);

/* Text of the caller's own, up to 64 KiB, stored with the next save. NULL removes it. */
int32_t thaw_sandbox_set_label(thaw_sandbox *sandbox, const char *key, const char *value,
                               thaw_error *error);

/* Becomes readable when the sandbox has ended. */
int32_t thaw_sandbox_fd(const thaw_sandbox *sandbox);

/* THAW_OK while the sandbox lives; afterwards the error that says why it ended. */
int32_t thaw_sandbox_check(thaw_sandbox *sandbox, thaw_error *error);

/* The last 64 KiB of the serial console, as the guest sent it. Free `text` with thaw_free. */
int32_t thaw_sandbox_console(thaw_sandbox *sandbox, char **text, uint64_t *length,
                             thaw_error *error);

typedef struct thaw_usage {
    uint32_t size;
    uint32_t cpus;
    uint64_t memory_bytes;
    uint64_t disk_bytes;
    int32_t monitor_pid;
    uint32_t jail;     /* the THAW_JAIL_ layers that are active */
    uint32_t restored; /* 1 after a restore, 0 after a boot */
    uint32_t paused;
    uint64_t cpu_ns;               /* of the guest and its monitor */
    uint64_t private_memory_bytes; /* host memory that no other sandbox shares */
    uint64_t disk_read_bytes;
    uint64_t disk_written_bytes;
    uint64_t changed_disk_bytes; /* held on the host since the last save */
    uint64_t last_save_bytes;    /* written by the last snapshot, save or fork */
    uint64_t last_pause_ns;      /* for which that stopped the guest */
    /* The phases of the start, one after the other. KVM's is what the jail's did not overlap. */
    uint64_t spawn_ns;
    uint64_t jail_ns;
    uint64_t kvm_setup_ns;
    uint64_t load_state_ns;
} thaw_usage;

int32_t thaw_sandbox_usage(thaw_sandbox *sandbox, thaw_usage *usage, thaw_error *error);

/* ---- Sandboxes that keep running ---- */

enum {
    THAW_HOLDER_ENDS_WITH_CALLER = 1 << 0, /* it is saved and stopped when this process ends */
};

typedef struct thaw_holder_options {
    uint32_t size;
    uint32_t flags;            /* THAW_HOLDER_ */
    uint64_t save_interval_ms; /* it is saved this often, if it has changed; default 1 min */
    /*
     * As for thaw_sandbox_open, but with no stream of events and no `tap_fd`. After `idle_ms` with
     * no stream open and no network traffic, it sleeps on disk until a call or a connection to a
     * published port wakes it. After `lifetime_ms` it is stopped.
     */
    const thaw_sandbox_options *sandbox;
} thaw_holder_options;

/*
 * Resumes a named sandbox in a process of its own, its holder, which outlives the caller and has
 * its environment. Fails with THAW_E_EXISTS if it is started already.
 */
int32_t thaw_store_start(thaw_store *store, const char *name, const thaw_holder_options *options,
                         thaw_error *error);

enum {
    THAW_STOP_DISCARD = 1 << 0, /* do not save it, so that it stays as it was last saved */
};

/*
 * Saves a started sandbox, and ends it and its holder. If the save fails, it goes on running. One
 * that is not started is left as it is.
 */
int32_t thaw_store_stop(thaw_store *store, const char *name, uint32_t flags, int64_t timeout_ms,
                        thaw_error *error);

/*
 * Gives a handle to a started sandbox, or fails with THAW_E_NOT_FOUND. Any number of its owner's
 * processes may have one. Every call works on it, but suspend, kill and destroy end only the
 * handle and its streams, and the sandbox runs on.
 */
int32_t thaw_sandbox_join(thaw_store *store, const char *name, int64_t timeout_ms,
                          thaw_sandbox **sandbox, thaw_error *error);
uint32_t thaw_sandbox_is_joined(const thaw_sandbox *sandbox);

#define THAW_PUBLISHED_MAX 64

typedef struct thaw_holder_info {
    uint32_t size;
    uint32_t asleep; /* it is idle, and has no monitor until it is next used */
    int32_t holder_pid;
    int32_t monitor_pid;
    uint64_t uptime_ms;
    uint64_t private_memory_bytes; /* as in thaw_usage */
    uint64_t save_interval_ms;
    uint64_t idle_ms;
    uint64_t port_count;
    uint32_t host_ports[THAW_PUBLISHED_MAX];
    uint32_t guest_ports[THAW_PUBLISHED_MAX];
} thaw_holder_info;

/* Does not wake it. Fails with THAW_E_NOT_FOUND unless it is started. */
int32_t thaw_store_holder(thaw_store *store, const char *name, int64_t timeout_ms,
                          thaw_holder_info *info, thaw_error *error);

/* ---- Raw vsock. Each connection is a stream socket that the caller owns. ---- */

/* Ports below this are thaw's own, unless the sandbox has its own agent. */
#define THAW_VSOCK_FIRST_FREE_PORT 1024

/*
 * Fails with THAW_E_NOT_FOUND when nothing in the guest listens on `port`. With a timeout of 0 it
 * succeeds at once: a request can be written straight away, and a refusal reads as the stream's
 * end.
 */
int32_t thaw_vsock_connect(thaw_sandbox *sandbox, uint32_t port, int64_t timeout_ms, int32_t *fd,
                           thaw_error *error);

/* Takes the guest's connections to `port` of the host (CID 2). */
int32_t thaw_vsock_listen(thaw_sandbox *sandbox, uint32_t port, thaw_listener **listener,
                          thaw_error *error);
int32_t thaw_listener_accept(thaw_listener *listener, int64_t timeout_ms, int32_t *fd,
                             thaw_error *error);
int32_t thaw_listener_fd(const thaw_listener *listener);
void thaw_listener_close(thaw_listener *listener);

/* ---- TCP ports in the guest ---- */

/*
 * Connects to `port` of the guest's loopback, which takes no network and no published port. `fd` is
 * a stream socket that the caller owns. Fails with THAW_E_NOT_FOUND when nothing listens there.
 */
int32_t thaw_tcp_connect(thaw_sandbox *sandbox, uint32_t port, int64_t timeout_ms, int32_t *fd,
                         thaw_error *error);

/* ---- Pools ---- */

/*
 * Keeps `count` sandboxes ready, and refills from a thread of its own. Returns once the first is
 * ready. `options` may hold no network, audit or mounts, since those belong to one tenant.
 */
int32_t thaw_pool_create(thaw_store *store, const thaw_sandbox_options *options, uint32_t count,
                         thaw_pool **pool, thaw_error *error);

/*
 * Hands over a sandbox that nobody has used, restoring one if none is ready. Its clock, randomness
 * and lifetime start now. Of `options`, only env, workdir, user, network, audit and mounts are
 * read.
 */
int32_t thaw_pool_take(thaw_pool *pool, const thaw_sandbox_options *options, thaw_sandbox **sandbox,
                       thaw_error *error);
uint32_t thaw_pool_ready(thaw_pool *pool);

/* Waits until the pool is full. */
int32_t thaw_pool_wait(thaw_pool *pool, int64_t timeout_ms, thaw_error *error);

/* Sandboxes that were taken live on. */
void thaw_pool_destroy(thaw_pool *pool);

/* ---- Commands ---- */

enum {
    /* Keep stdin open for thaw_process_write. Without this, the command reads end of file. */
    THAW_EXEC_STDIN = 1 << 0,
    /* Run on a terminal. All output arrives as stdout, and stdin is open. */
    THAW_EXEC_PTY = 1 << 1,
    /* Live on when the handle is closed, and in snapshots. Any other command is killed then. */
    THAW_EXEC_BACKGROUND = 1 << 2,
};

typedef struct thaw_exec_options {
    uint32_t size;
    uint32_t flags;          /* THAW_EXEC_ */
    const char *const *argv; /* argv[0] is looked up in the guest's PATH */
    const char *const *env;  /* env, workdir and user are laid over the sandbox's */
    const char *workdir;
    const char *user;
    uint64_t timeout_ms;       /* ends the whole process tree; default none */
    uint64_t max_output_bytes; /* likewise; default the sandbox's */
    uint32_t rows;             /* of the terminal; default 24 by 80 */
    uint32_t columns;
} thaw_exec_options;

enum {
    THAW_END_EXITED = 1,
    THAW_END_SIGNALED = 2,
    THAW_END_TIMEOUT = 3,
    THAW_END_OUT_OF_MEMORY = 4,
    THAW_END_OUTPUT_LIMIT = 5,
    THAW_END_NOT_FOUND = 6,
    THAW_END_CANNOT_RUN = 7, /* not executable, or a bad user or directory */
};

enum {
    THAW_PROCESS_STARTED = 1, /* comes first, unless the command could not start */
    THAW_PROCESS_STDOUT = 2,
    THAW_PROCESS_STDERR = 3,
    THAW_PROCESS_ENDED = 4, /* comes last, after all output */
};

typedef struct thaw_process_event {
    uint32_t size;
    uint32_t type;       /* THAW_PROCESS_ */
    const uint8_t *data; /* output, or why the command could not start; good until the next read */
    uint64_t length;
    uint32_t pid;
    uint32_t end;   /* THAW_END_ */
    int32_t status; /* as a shell gives it: the exit code, 124, 126, 127 or 128 + signal */
    int32_t signal;
} thaw_process_event;

/* Does not wait for the guest. */
int32_t thaw_process_start(thaw_sandbox *sandbox, const thaw_exec_options *options,
                           thaw_process **process, thaw_error *error);

/*
 * Joins a background command, from the first output that no closed handle has read; the last
 * 256 KiB of that are kept. A handle that was attached before fails with THAW_E_DISCONNECTED.
 */
int32_t thaw_process_attach(thaw_sandbox *sandbox, uint32_t pid, int64_t timeout_ms,
                            thaw_process **process, thaw_error *error);
int32_t thaw_process_read(thaw_process *process, int64_t timeout_ms, thaw_process_event *event,
                          thaw_error *error);

/* Sends as much as fits, and waits only while nothing does. The command may discard it. */
int32_t thaw_process_write(thaw_process *process, const void *data, uint64_t length,
                           int64_t timeout_ms, uint64_t *written, thaw_error *error);
int32_t thaw_process_close_stdin(thaw_process *process, int64_t timeout_ms, thaw_error *error);

/* Readable when there may be an event, and writable when stdin has room. */
int32_t thaw_process_fd(const thaw_process *process);
/* Poll for no longer than this before reading again, so that a timeout holds in a silent guest. */
int64_t thaw_process_poll_ms(const thaw_process *process);
void thaw_process_close(thaw_process *process);

/*
 * These reach any running command by its pid, whatever is queued on its streams. A signal goes to
 * the command's process group, and SIGKILL to its whole process tree.
 */
int32_t thaw_process_signal(thaw_sandbox *sandbox, uint32_t pid, int32_t signal, int64_t timeout_ms,
                            thaw_error *error);
int32_t thaw_process_resize(thaw_sandbox *sandbox, uint32_t pid, uint32_t rows, uint32_t columns,
                            int64_t timeout_ms, thaw_error *error);

typedef struct thaw_process_info {
    uint32_t size;
    uint32_t pid;
    uint32_t flags;   /* THAW_EXEC_ */
    uint32_t running; /* 0 once it has ended, until someone attaches and reads that */
    const char *const *argv;
    const char *const *env;
    const char *workdir;
} thaw_process_info;

typedef void (*thaw_process_fn)(void *context, const thaw_process_info *info);

int32_t thaw_process_list(thaw_sandbox *sandbox, thaw_process_fn visit, void *context,
                          int64_t timeout_ms, thaw_error *error);

typedef void (*thaw_output_fn)(void *context, const thaw_process_event *output);

/*
 * Calls `visit` for each piece of the output that a background command has kept, and leaves that
 * for the next attach. It does not wait for more.
 */
int32_t thaw_process_peek(thaw_sandbox *sandbox, uint32_t pid, thaw_output_fn visit, void *context,
                          int64_t timeout_ms, thaw_error *error);

typedef struct thaw_run_result {
    uint32_t size;
    uint32_t end; /* end, status and signal are as in thaw_process_event */
    int32_t status;
    int32_t signal;
    char *out; /* both have a NUL after their last byte; free both with thaw_free */
    uint64_t out_length;
    char *err;
    uint64_t err_length;
} thaw_run_result;

/*
 * Runs a command to its end with `input` as its stdin, and gathers its output: up to 64 MiB unless
 * max_output_bytes says otherwise. A command that fails is no error.
 */
int32_t thaw_sandbox_run(thaw_sandbox *sandbox, const thaw_exec_options *options, const void *input,
                         uint64_t input_length, thaw_run_result *result, thaw_error *error);

/* ---- The live Python interpreter ---- */

enum {
    /*
     * Also give lists and dicts as "application/json", a data frame's columns as
     * "application/vnd.thaw.table+json", and a figure's data as "application/vnd.thaw.chart+json".
     * A snapshot with an older guest-init leaves these out.
     */
    THAW_EVAL_DATA_FORMS = 1 << 0,
};

typedef struct thaw_eval_options {
    uint32_t size;
    const char *code;
    const char *context;    /* one interpreter for each name, started on first use */
    const char *workdir;    /* of a new interpreter */
    const char *const *env; /* for this cell */
    uint64_t timeout_ms;    /* interrupts the cell; a wait for other cells counts; default none */
    const char *language;   /* "python", which is the default, "bash" or "javascript" */
    uint64_t flags;         /* THAW_EVAL_DATA_FORMS */
} thaw_eval_options;

enum {
    THAW_EVAL_STDOUT = 1,
    THAW_EVAL_STDERR = 2,
    /* One form of the last expression's value, or of something shown, such as a figure. */
    THAW_EVAL_VALUE = 3,
    THAW_EVAL_DISPLAY = 4,
    THAW_EVAL_EXCEPTION = 5,
    THAW_EVAL_ENDED = 6, /* comes last */
};

enum {
    THAW_CELL_OK = 1,
    THAW_CELL_EXCEPTION = 2,
    THAW_CELL_INTERRUPTED = 3,
    THAW_CELL_TIMEOUT = 4,
    THAW_CELL_CRASHED = 5, /* the variables are gone, and the next cell gets a new interpreter */
};

/* Its pointers are good until the next read. */
typedef struct thaw_eval_event {
    uint32_t size;
    uint32_t type;       /* THAW_EVAL_ */
    const uint8_t *data; /* output, a form, a traceback, or how the interpreter crashed */
    uint64_t length;
    const char *mime;    /* of a form: "text/plain", "text/html", "image/png" (raw bytes)... */
    uint32_t item;       /* forms of one object share this number */
    const char *name;    /* of the exception */
    const char *message; /* of the exception */
    uint32_t end;        /* THAW_CELL_ */
    uint32_t cell;       /* counts the interpreter's cells, from 1 */
} thaw_eval_event;

/* Does not wait for the guest. Cells of one context take turns. */
int32_t thaw_eval_start(thaw_sandbox *sandbox, const thaw_eval_options *options, thaw_eval **eval,
                        thaw_error *error);
int32_t thaw_eval_read(thaw_eval *eval, int64_t timeout_ms, thaw_eval_event *event,
                       thaw_error *error);
int32_t thaw_eval_interrupt(thaw_eval *eval, thaw_error *error);
int32_t thaw_eval_fd(const thaw_eval *eval);
int64_t thaw_eval_poll_ms(const thaw_eval *eval); /* as thaw_process_poll_ms */

/* Interrupts the cell if it still runs. */
void thaw_eval_close(thaw_eval *eval);

/* Ends a context's interpreter, and its variables with it. */
int32_t thaw_eval_forget(thaw_sandbox *sandbox, const char *context, int64_t timeout_ms,
                         thaw_error *error);

/* ---- Files in the guest. Relative paths start at the sandbox's workdir. ---- */

/* That directory, as the image or the options named it. The text lasts as long as `sandbox`. */
const char *thaw_sandbox_workdir(thaw_sandbox *sandbox);

enum {
    THAW_FILE_PARENTS = 1 << 0,   /* make missing parent directories */
    THAW_FILE_APPEND = 1 << 1,    /* when writing */
    THAW_FILE_RECURSIVE = 1 << 2, /* when removing or watching */
    /*
     * Act with root's rights, and give the user each file that is made or written. A snapshot with
     * an older guest-init keeps to the user's own rights.
     */
    THAW_FILE_PRIVILEGED = 1 << 3,
};

typedef struct thaw_file_options {
    uint32_t size;
    uint32_t flags;      /* THAW_FILE_ */
    uint32_t mode;       /* of what is made; default 0644, or 0755 for a directory */
    const char *user;    /* who acts; default the sandbox's */
    uint64_t timeout_ms; /* of each wait for the guest; default 1 min */
    uint64_t max_bytes;  /* that thaw_copy_out takes, each name counting 4 KiB; default 64 GiB */
    /* Chooses extended attributes, as "user.app." does: for a file's info, or to be replaced. */
    const char *attribute_prefix;
    const char *const *attributes; /* that thaw_file_create sets: "NAME=value", after the prefix */
} thaw_file_options;

typedef struct thaw_file_info {
    uint32_t size;
    uint32_t mode; /* type and permissions, as in st_mode */
    uint32_t uid;
    uint32_t gid;
    uint64_t length;
    int64_t modified_ns;
    const char *name;
    const char *owner;
    const char *group;
    const char *link_target;       /* NULL unless it is a symbolic link */
    const char *const *attributes; /* as in thaw_file_options */
} thaw_file_info;

/* `info` is good only during the call. */
typedef void (*thaw_file_fn)(void *context, const thaw_file_info *info);

int32_t thaw_file_open(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                       thaw_file **file, thaw_error *error);
/* Sets `length` to 0 at the end of the file. */
int32_t thaw_file_read(thaw_file *file, void *buffer, uint64_t capacity, int64_t timeout_ms,
                       uint64_t *length, thaw_error *error);

int32_t thaw_file_create(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                         thaw_file **file, thaw_error *error);
/* Sends as much as fits, and waits only while nothing does. */
int32_t thaw_file_write(thaw_file *file, const void *data, uint64_t length, int64_t timeout_ms,
                        uint64_t *written, thaw_error *error);
/* Ends the writing, and succeeds once the guest has stored all of it. */
int32_t thaw_file_finish(thaw_file *file, int64_t timeout_ms, thaw_error *error);
int32_t thaw_file_fd(const thaw_file *file);
void thaw_file_close(thaw_file *file);

/* Describes `path` itself, without following a last link. */
int32_t thaw_file_stat(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                       thaw_file_fn visit, void *context, thaw_error *error);
int32_t thaw_file_list(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                       thaw_file_fn visit, void *context, thaw_error *error);
int32_t thaw_file_mkdir(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                        thaw_error *error);
int32_t thaw_file_move(thaw_sandbox *sandbox, const char *from, const char *to,
                       const thaw_file_options *options, thaw_error *error);
int32_t thaw_file_remove(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                         thaw_error *error);

/*
 * Copies a file or a tree as `cp -a` names it: into the destination if that is a directory, and
 * otherwise as the destination. Modes, times and links are kept; sockets and devices are left out.
 * Copying out drops setuid and setgid bits, and never writes outside the destination, whatever the
 * guest sends.
 */
int32_t thaw_copy_in(thaw_sandbox *sandbox, const char *host_path, const char *guest_path,
                     const thaw_file_options *options, thaw_error *error);
int32_t thaw_copy_out(thaw_sandbox *sandbox, const char *guest_path, const char *host_path,
                      const thaw_file_options *options, thaw_error *error);

enum {
    THAW_CHANGE_CREATE = 1,
    THAW_CHANGE_WRITE = 2,
    THAW_CHANGE_REMOVE = 3,
    THAW_CHANGE_RENAME = 4,
    THAW_CHANGE_CHMOD = 5,
    THAW_CHANGE_OVERFLOW = 6, /* changes were missed */
};

typedef struct thaw_watch_event {
    uint32_t size;
    uint32_t change;  /* THAW_CHANGE_ */
    const char *name; /* relative to the watched directory; good until the next read */
} thaw_watch_event;

/* Returns once the watch is in place. */
int32_t thaw_watch_start(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                         thaw_watch **watch, thaw_error *error);
int32_t thaw_watch_read(thaw_watch *watch, int64_t timeout_ms, thaw_watch_event *event,
                        thaw_error *error);
int32_t thaw_watch_fd(const thaw_watch *watch);
void thaw_watch_close(thaw_watch *watch);

/* ---- Shared folders ---- */

enum {
    THAW_MOUNT_READ_ONLY = 0,
    /* Writes go to the host, and no reset undoes them. */
    THAW_MOUNT_READ_WRITE = 1,
    /* Writes stay on the sandbox's disk, until thaw_mount_apply takes them to the host. */
    THAW_MOUNT_OVERLAY = 2,
    /*
     * As THAW_MOUNT_READ_WRITE, but files have their own owners and setuid bits, which the guest's
     * root can change on the host. It is for a folder, and needs a caller that is root, if only in
     * a user namespace. A sandbox cannot be saved, forked or snapshotted while it has one.
     */
    THAW_MOUNT_PASSTHROUGH = 3,
};

#define THAW_MOUNTS_MAX 32

/*
 * A named sandbox keeps its mounts, and those given to an open replace them all. A fork keeps them
 * too, but gets a writable one as read-only. A snapshot or an export holds no path of the host.
 */
struct thaw_mount {
    uint32_t size;
    uint32_t mode;          /* THAW_MOUNT_ */
    const char *host_path;  /* a directory or a regular file */
    const char *guest_path; /* absolute; it is made if it is missing */
};

/* Finds what is wrong with a list that ends with NULL, and starts nothing. */
int32_t thaw_mount_check(const thaw_mount *const *mounts, thaw_error *error);

/* Adds a mount to a running sandbox, in place of any at the same path of the guest. */
int32_t thaw_mount_add(thaw_sandbox *sandbox, const thaw_mount *mount, int64_t timeout_ms,
                       thaw_error *error);
int32_t thaw_mount_remove(thaw_sandbox *sandbox, const char *guest_path, int64_t timeout_ms,
                          thaw_error *error);

/* `mount` is good only during the call, and its host path is absolute. */
typedef void (*thaw_mount_fn)(void *context, const thaw_mount *mount);

int32_t thaw_mount_list(thaw_sandbox *sandbox, thaw_mount_fn visit, void *context,
                        thaw_error *error);

/* In these two, `guest_path` is an overlay's, or NULL if the sandbox has only one. */

/* What the guest has changed, as a patch in Git's format. Free `patch` with thaw_free. */
int32_t thaw_mount_diff(thaw_sandbox *sandbox, const char *guest_path, int64_t timeout_ms,
                        char **patch, uint64_t *length, thaw_error *error);

/*
 * Writes those changes to the host. If one of the files has changed there meanwhile, it fails with
 * THAW_E_EXISTS and writes none. `summary` has a line for each file; free it with thaw_free.
 */
int32_t thaw_mount_apply(thaw_sandbox *sandbox, const char *guest_path, int64_t timeout_ms,
                         char **summary, thaw_error *error);

/* ---- The network and the behaviour log ---- */

/*
 * A rule is a host with an optional port or range of ports: "example.com", "*.example.com:443",
 * "192.0.2.1:8000-8099", "10.1.0.0/16", "[2001:db8::1]:80", a URL, or "*" for every public
 * destination. Loopback, private, link-local and metadata addresses open only to a rule that gives
 * them as addresses; "0.0.0.0/0" is the same as "*".
 */

enum {
    /* Set the header to the value in every request. The guest gets no placeholder. */
    THAW_SECRET_WHOLE_HEADER = 1 << 0,
};

/* A value that the gateway puts into one header of HTTPS requests to one host. */
typedef struct thaw_secret {
    uint32_t size;
    uint32_t flags;     /* THAW_SECRET_ */
    const char *name;   /* in the log, and of the guest's variable that holds the placeholder */
    const char *host;   /* a rule for a name, a wildcard or one address, which it also allows */
    const char *header; /* default "Authorization" */
    const char *value;  /* never stored; default: the caller's environment variable `name` */
} thaw_secret;

enum {
    /* Let every public destination through, but for those in `deny`. */
    THAW_NETWORK_OBSERVE = 1 << 0,
    /* Use `tap_fd`. */
    THAW_NETWORK_TAP_FD = 1 << 1,
    /*
     * For thaw_sandbox_open, with no other network option. Use the options that the sandbox has
     * kept or, if that fails, as for an unset secret, run with no network and go on keeping them.
     */
    THAW_NETWORK_OPTIONAL = 1 << 2,
    /*
     * Let the guest reach all that the caller can, private and loopback addresses included, and
     * ask any name server itself. It is for a caller whose network namespace is the boundary, and
     * goes with no rule, secret, resolver or proxy.
     */
    THAW_NETWORK_UNFILTERED = 1 << 3,
};

/*
 * A named sandbox keeps these, but for `tap_fd` and the values of secrets: opened without network
 * options, it takes each value from the environment again. A fork keeps them but for a TAP device
 * and published ports. A snapshot keeps none.
 */
struct thaw_network_options {
    uint32_t size;
    uint32_t flags;            /* THAW_NETWORK_ */
    uint64_t bytes_per_second; /* of both directions together; default no limit */

    /* The gateway. It starts for an allow rule, a secret, a published port, OBSERVE or UNFILTERED.
     */
    const char *const *allow;
    const char *const *deny;           /* exceptions to OBSERVE; an allow rule wins over them */
    const thaw_secret *const *secrets; /* ends with NULL */
    const char *const *publish; /* "PORT" or "HOST_PORT:GUEST_PORT"; host port 0 is any free one */
    const char *resolver;       /* "ADDRESS[:PORT]"; default the host's name servers */
    const char
        *ca_file; /* PEM: more CAs for the servers of secrets, and with a proxy for the guest */

    /* Or else a TAP device, on which thaw enforces and sees nothing. */
    const char *tap;     /* the name of one that exists */
    int32_t tap_fd;      /* opened with IFF_TAP | IFF_NO_PI | IFF_VNET_HDR; stays the caller's */
    const char *address; /* the guest's, as "192.0.2.2/24"; default: eth0 is left unconfigured */
    const char *router;
    const char *dns;

    /*
     * The gateway's upstream proxy. A named sandbox keeps these two as given, but for credentials.
     * A URL without any takes those of a variable that names the same proxy.
     */
    const char *proxy;    /* a URL, or "" for none; default $HTTPS_PROXY and $HTTP_PROXY */
    const char *no_proxy; /* hosts that are reached directly, with commas; default $NO_PROXY */
};

/* Finds what is wrong with `options`, and starts nothing. */
int32_t thaw_network_check(const thaw_network_options *options, thaw_error *error);

/*
 * Replaces all network options of a running sandbox, also of one that had none. Connections that
 * the new rules deny are reset. Bad options change nothing.
 */
int32_t thaw_network_set(thaw_sandbox *sandbox, const thaw_network_options *options,
                         int64_t timeout_ms, thaw_error *error);

/* The port of 127.0.0.1 that leads to a published port of the guest. */
int32_t thaw_network_port(thaw_sandbox *sandbox, uint32_t guest_port, uint32_t *host_port,
                          thaw_error *error);

/*
 * What the gateway has denied since the last call and why, as lines of printable ASCII for a
 * person or a model; often "". Needs no behaviour log. Free `text` with thaw_free.
 */
int32_t thaw_network_denials(thaw_sandbox *sandbox, int64_t timeout_ms, char **text,
                             thaw_error *error);

enum {
    /* Queue events for thaw_audit_read. */
    THAW_AUDIT_STREAM = 1 << 0,
    /* Do not ask the guest about its processes and files. */
    THAW_AUDIT_HOST_ONLY = 1 << 1,
};

/* The log is on with a path, the stream or both. A fork logs to the same file; nothing is stored.
 */
struct thaw_audit_options {
    uint32_t size;
    uint32_t flags;     /* THAW_AUDIT_ */
    const char *path;   /* JSON lines are appended to it */
    uint64_t max_bytes; /* that this sandbox may append, the guest's reports half; default 1 GiB */
};

enum {
    THAW_SOURCE_HOST = 1,
    THAW_SOURCE_GUEST = 2, /* the guest's root can lie */
};

/* Its pointers are good until the next read. */
typedef struct thaw_audit_event {
    uint32_t size;
    uint32_t source;  /* THAW_SOURCE_ */
    const char *type; /* "dns", "denied", "dropped"...; docs/audit.md has them all */
    const char *json; /* the log's line: one object in printable ASCII, with no newline */
} thaw_audit_event;

/* One reader at a time. After the last event of a sandbox that has ended, THAW_E_STOPPED. */
int32_t thaw_audit_read(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_audit_event *event,
                        thaw_error *error);
int32_t thaw_audit_fd(const thaw_sandbox *sandbox);

/* Logs a "tool_call" event, as for a call of an MCP client. `arguments` is any text, or NULL. */
int32_t thaw_audit_tool_call(thaw_sandbox *sandbox, const char *tool, const char *arguments,
                             thaw_error *error);

/* Waits until all that has happened so far is logged. Fails if the file could not be written. */
int32_t thaw_audit_flush(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_error *error);

/* ---- Images ---- */

/* Each command is an argv, as in thaw_exec_options. */
enum {
    /* The new image takes the place of an image of that name, in one step once it is whole. */
    THAW_IMAGE_REPLACE = 1 << 0,
};

typedef struct thaw_image_options {
    uint32_t size;
    uint64_t max_bytes;  /* of all layers unpacked, each name counting 4 KiB; default 32 GiB */
    uint64_t timeout_ms; /* of the whole call; default none */

    /* Defaults for commands, over the source's ENV, WORKDIR and USER. */
    const char *const *env;
    const char *workdir;
    const char *user;

    /* Runs once, in a booted guest whose disk then becomes the image. Its output is progress. */
    const char *const *setup;
    /* That guest. Its user is root by default, `from` must be unset, and none of it is stored. */
    const thaw_sandbox_options *setup_sandbox;

    /*
     * A background command for every boot, and so for every template. The boot waits until `ready`
     * succeeds and `ready_port` listens; with neither, until any port listens or the guest idles.
     */
    const char *const *start;
    const char *const *ready;
    uint32_t ready_port;
    uint64_t ready_timeout_ms; /* default 1 min */

    /*
     * Builds this file, with the folder `source` as its context, in a guest that `setup_sandbox`
     * describes. That guest's network is all that the build can reach.
     */
    const char *dockerfile;
    const char *const *build_args; /* "NAME=value" */
    const char *build_target;      /* a stage's name; default the last */

    /*
     * Runs when a template is made, so that clones find its files cached and its pages prefetched.
     * It replaces the source's label "thaw.warm".
     */
    const char *const *warm;

    uint64_t flags; /* THAW_IMAGE_ */
} thaw_image_options;

/*
 * Stores a new image, or nothing. `source` is an OCI layout or archive, a file from `docker save`,
 * a root file system as a tar or a directory, "-" for an archive on stdin, a reference that skopeo
 * pulls, or a stored image. "PATH:TAG" picks one of several images. Only `setup` and `dockerfile`
 * need KVM.
 */
int32_t thaw_image_add(thaw_store *store, const char *name, const char *source,
                       const thaw_image_options *options, thaw_error *error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
