/* The peers of `thaw bench`. Each works in a folder of its own, which is the current one. */
#ifndef DEV_BENCH_PEER_PEER_H
#define DEV_BENCH_PEER_PEER_H

#include <limits.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/spawn.h"
#include "base/util.h"
#include "dev/bench/questions.h"
#include "lib/guest/guest.h"

/* The machine that thaw makes by default, and what it too tells the kernel. */
#define MEMORY_MIB "512"
#define DISK_BYTES (4 * GIB)
#define KERNEL_ARGS "thaw_guest=1 quiet panic=-1 tsc=reliable no_timer_check"

#define DISK_FILE "root.ext4"
#define CHANGES_FILE "changes" /* to the disk; there once a snapshot is whole */
#define STATE_FILE "state"
#define MEMORY_FILE "memory"
#define LOG_FILE "log" /* the peer's stderr */

struct job {
    const char *program;
    char kernel[PATH_MAX];
    char initrd[PATH_MAX];
    char root[PATH_MAX];
    const struct workload *workload;
};

/* A monitor's process, and its guest as the library's calls see it. */
struct peer {
    struct guest guest;
    const struct monitor *monitor;
    const struct job *job;
    pid_t pid;
    int ended;          /* a pidfd */
    int console;        /* its stdin and stdout */
    int control;        /* its API, if that is elsewhere */
    bool saves_changes; /* into the snapshot that it was restored from */
};

enum boot_purpose {
    BOOT_TO_RUN,
    BOOT_TO_SAVE
};

struct monitor {
    /* Before each start, off the clock. */
    int32_t (*prepare)(const struct job *job, thaw_error *error);
    /* Sets `listener` to a socket that guest-init will call when it is ready. */
    int32_t (*boot)(struct peer *peer, enum boot_purpose purpose, int *listener, thaw_error *error);
    int32_t (*save)(struct peer *peer, thaw_error *error);
    int32_t (*restore)(struct peer *peer, thaw_error *error);
    /* A stream to a port of the guest, or -1. */
    int (*connect)(uint32_t port);
};

extern const struct monitor firecracker, qemu;

/* ---- container.c ---- */

int32_t time_container(const struct job *job, bool is_gvisor, double *ms, thaw_error *error);

/* ---- process.c ---- */

/* The process dies with this one. */
int32_t start_process(struct peer *peer, const char *const *argv, thaw_error *error);

/* Returns its wait status. */
int await_process(struct peer *peer);

/* Waits for `fd` to be readable, unless the process ends first. */
int32_t await_input(struct peer *peer, int fd, thaw_error *error);

/* Fails with `what` and the end of the log. */
int32_t fail_with_log(const char *what, thaw_error *error);

/* ---- disk.c ---- */

/* Makes DISK_FILE a copy of `root`, grown to DISK_BYTES, with any changes that were kept. */
int32_t renew_disk(const char *root, thaw_error *error);
int32_t keep_disk(const char *root, thaw_error *error);

#endif
