/* The library's end of one thaw-vmm, which it does not trust. Any thread may use it. */
#ifndef LIB_SANDBOX_MONITOR_H
#define LIB_SANDBOX_MONITOR_H

#include <stdatomic.h>

#include "base/clock.h"
#include "lib/host/helper.h"
#include "lib/host/threads.h"
#include "wire/monitor.h"

struct monitor {
    struct helper helper;
    pid_t owner;                         /* the process that started it */
    const struct monitor_report *report; /* mapped; the monitor can change it at any time */
    int64_t spawned_ns;
    atomic_bool was_killed;
    char *_Atomic kill_reason; /* NULL if its owner asked for it */
    pthread_mutex_t calling;   /* held from a request to its acknowledgement */
    uint32_t sequence;
};

/* Does not wait for it. It needs closing even after a failure. */
int32_t monitor_start(struct monitor *monitor, const char *support,
                      const struct create_request *create, uint64_t cpu_percent, thaw_error *error);
void monitor_kill(struct monitor *monitor);
/* Kills one that can neither go on nor go back, and has monitor_check give `reason` for that. */
void monitor_abort(struct monitor *monitor, const char *reason);
void monitor_close(struct monitor *monitor);

/* Queues a request. The descriptors stay the caller's. */
int32_t monitor_send(struct monitor *monitor, const struct monitor_request *request, const int *fds,
                     size_t fd_count, thaw_error *error);

/* The two ends of a stream socket between the library and a monitor. */
struct stream_pair {
    int ours;
    int theirs;
};

#define STREAM_PAIR_NONE ((struct stream_pair){-1, -1})

/* Leaves a pair that is open as it is. */
int32_t stream_pair_open(struct stream_pair *pair, thaw_error *error);
void stream_pair_close(struct stream_pair *pair);

/*
 * Queues a request that carries one end of a stream socket, and gives back the other. That uses up
 * `reserved`, or makes a new socket if there is none.
 */
int32_t monitor_send_stream(struct monitor *monitor, const struct monitor_request *request,
                            struct stream_pair *reserved, int *fd, thaw_error *error);

/* Sends a request with no arguments, and waits until it and all before it are done. */
int32_t monitor_call(struct monitor *monitor, enum monitor_request_type type, deadline_t deadline,
                     thaw_error *error);

/* THAW_OK while it runs, and otherwise why it ended. */
int32_t monitor_check(struct monitor *monitor, thaw_error *error);

/* After a stream broke: THAW_OK if the monitor still answers, and otherwise why it ended. */
int32_t monitor_check_after_break(struct monitor *monitor, thaw_error *error);

struct monitor_facts monitor_facts(const struct monitor *monitor);

/* Fills `text`, which has room for CONSOLE_SIZE bytes and a NUL, and returns the length. */
size_t monitor_console(const struct monitor *monitor, char *text);

/* Fails with `reason`, and then the console's last lines. */
int32_t monitor_fail_with_console(struct monitor *monitor, int32_t code, const char *reason,
                                  thaw_error *error);

#endif
