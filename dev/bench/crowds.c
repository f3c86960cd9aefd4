/* Many sandboxes at once: a burst, a growing crowd, and the memory that idle ones hold. */
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "dev/bench/bench.h"

#define IDLE_CLONES 20
#define PROBE_REST_MS 200
/* Long enough for the work that a kernel puts off, such as reporting free memory. */
#define LINUX_REST_MS 10000
/* The starts at each mark of a growing crowd whose times are kept. */
#define WINDOW 25

struct member {
    struct crowd *crowd;
    pthread_t thread;
    thaw_sandbox *sandbox;
    double answered;
    int32_t status;
    thaw_error error;
};

struct crowd {
    struct bench *bench;
    const struct workload *workload;
    thaw_sandbox_options options;
    struct member *members;
    uint32_t count;
    pthread_rwlock_t gate; /* held until a burst begins */
};

#define AUTO_DISMISS __attribute__((cleanup(dismiss)))

static void dismiss(struct crowd *crowd)
{
    for (uint32_t i = 0; i < crowd->count; i++)
        thaw_sandbox_destroy(crowd->members[i].sandbox);
    free(crowd->members);
}

static int32_t start_member(struct member *member, thaw_error *error)
{
    struct bench *bench = member->crowd->bench;
    TRY(thaw_sandbox_create(bench->store, &member->crowd->options, &member->sandbox, error));
    TRY(ask(bench, member->crowd->workload, member->sandbox, 1, error));
    member->answered = clock_now_ms();
    return THAW_OK;
}

/* Starts none but a warm-up, which makes the snapshot and brings it into the page cache. */
static int32_t prepare(struct bench *bench, struct crowd *crowd, const struct row *row,
                       uint32_t count, thaw_error *error)
{
    crowd->bench = bench;
    crowd->workload = row->workload;
    crowd->members = allocated(calloc(count, sizeof *crowd->members));
    crowd->count = count;
    for (uint32_t i = 0; i < count; i++)
        crowd->members[i].crowd = crowd;
    TRY(warm_options(bench, row->workload, 0, &crowd->options, error));
    TRY(start_member(crowd->members, error));
    destroy_sandbox(&crowd->members->sandbox);
    settle();
    return THAW_OK;
}

static void *join_burst(void *argument)
{
    struct member *member = argument;
    pthread_rwlock_rdlock(&member->crowd->gate);
    pthread_rwlock_unlock(&member->crowd->gate);
    member->status = start_member(member, &member->error);
    return NULL;
}

/* Each sandbox is a sample, and all share one start of the clock. */
int32_t sample_burst(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DISMISS struct crowd crowd = {.gate = PTHREAD_RWLOCK_INITIALIZER};
    TRY(prepare(bench, &crowd, row, bench->burst, error));
    struct member *end = crowd.members;
    pthread_rwlock_wrlock(&crowd.gate);
    while (end < crowd.members + crowd.count &&
           !pthread_create(&end->thread, NULL, join_burst, end))
        end++;
    double began = clock_now_ms();
    pthread_rwlock_unlock(&crowd.gate);
    for (struct member *each = crowd.members; each < end; each++)
        pthread_join(each->thread, NULL);

    if (end < crowd.members + crowd.count)
        return fail(error, THAW_E_LIMIT, "cannot start %u threads", crowd.count);
    for (struct member *each = crowd.members; each < end; each++) {
        if (each->status != THAW_OK)
            return fail(error, each->status, "%s", each->error.message);
        record(bench, row, NULL, "ms", each->answered - began);
    }
    return THAW_OK;
}

/* Linux guests come in a tenth of the probe's number. */
int32_t sample_clones(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DISMISS struct crowd crowd = {0};
    uint32_t count = needs_linux(row) ? MAX(bench->clones / GROWTH, 1) : bench->clones;
    uint32_t window = MAX(MIN(WINDOW, count / GROWTH), 1);
    TRY(prepare(bench, &crowd, row, count, error));
    for (uint32_t i = 0; i < count; i++) {
        double began = clock_now_ms();
        TRY(start_member(&crowd.members[i], error));
        double taken = crowd.members[i].answered - began;
        record(bench, row, NULL, "ms", taken);
        if (i < window)
            record(bench, row, "first", "ms", taken);
        if (i >= count - window)
            record(bench, row, "last", "ms", taken);
    }
    return THAW_OK;
}

static double available_kib(void)
{
    return read_number("/proc/meminfo", "MemAvailable:");
}

int32_t sample_idle(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DISMISS struct crowd crowd = {0};
    TRY(prepare(bench, &crowd, row, MIN(IDLE_CLONES, bench->clones), error));
    double before = available_kib();
    for (uint32_t i = 0; i < crowd.count; i++)
        TRY(start_member(&crowd.members[i], error));
    poll(NULL, 0, needs_linux(row) ? LINUX_REST_MS : PROBE_REST_MS);
    double fall = before - available_kib();

    for (uint32_t i = 0; i < crowd.count; i++) {
        char path[PATH_MAX];
        thaw_usage usage = {.size = sizeof usage};
        TRY(thaw_sandbox_usage(crowd.members[i].sandbox, &usage, error));
        record(bench, row, NULL, "KiB", (double)usage.private_memory_bytes / KIB);
        /* The jail may hide this file from all but root. */
        snprintf(path, sizeof path, "/proc/%d/smaps_rollup", usage.monitor_pid);
        double share = read_number(path, "Pss:");
        if (share >= 0)
            record(bench, row, "pss", "KiB", share);
    }
    record(bench, row, "available", "KiB", fall / crowd.count);
    return THAW_OK;
}
