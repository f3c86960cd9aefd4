/* One sandbox, from the call that asks for it to its first checked answer. */
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <unistd.h>

#include "dev/bench/bench.h"

#define OPEN_FOLDERS_MAX 16

#define LARGE_PROBE (GROWTH * (128 * MIB))
#define LARGE_LINUX (GROWTH * (512 * MIB))
/* Lets a sandbox that was made off the clock go idle, as one that waits for work is. */
#define REST_MS 5

static int32_t record_phases(struct bench *bench, const struct row *row, thaw_sandbox *sandbox,
                             double create_ms, thaw_error *error)
{
    thaw_usage usage = {.size = sizeof usage};
    TRY(thaw_sandbox_usage(sandbox, &usage, error));
    const struct {
        const char *name;
        uint64_t ns;
    } phases[] = {{"spawn", usage.spawn_ns},
                  {"jail", usage.jail_ns},
                  {"kvm", usage.kvm_setup_ns},
                  {"state", usage.load_state_ns}};
    double rest_ms = create_ms;
    for (size_t i = 0; i < COUNT_OF(phases); i++) {
        record(bench, row, phases[i].name, "ms", (double)phases[i].ns / NS_PER_MS);
        rest_ms -= (double)phases[i].ns / NS_PER_MS;
    }
    record(bench, row, usage.restored ? "library" : "boot", "ms", rest_ms);
    return THAW_OK;
}

/* What the caller waits for, and what the host goes on with after that. */
static void record_teardown(struct bench *bench, const struct row *row, thaw_sandbox **sandbox)
{
    struct pollfd end = {.fd = fcntl(thaw_sandbox_fd(*sandbox), F_DUPFD_CLOEXEC, 0),
                         .events = POLLIN};
    double began = clock_now_ms();
    destroy_sandbox(sandbox);
    record(bench, row, "destroy", "ms", clock_now_ms() - began);
    if (end.fd >= 0 && poll(&end, 1, PATIENCE_MS) == 1)
        record(bench, row, "teardown", "ms", clock_now_ms() - began);
    close(end.fd);
}

static int32_t time_start(struct bench *bench, const struct row *row,
                          const thaw_sandbox_options *options, uint32_t earlier, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    double began = clock_now_ms();
    TRY(thaw_sandbox_create(bench->store, options, &sandbox, error));
    double created = clock_now_ms();
    TRY(ask(bench, row->workload, sandbox, earlier, error));
    double answered = clock_now_ms();

    record_time(bench, row, answered - began, NEW_MONITOR, counts_of_sandbox(sandbox));
    if (row->flags & ROW_PHASES) {
        TRY(record_phases(bench, row, sandbox, created - began, error));
        record(bench, row, "reply", "ms", answered - created);
        record_teardown(bench, row, &sandbox);
    }
    return THAW_OK;
}

int32_t sample_cold(struct bench *bench, const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options = cold_options(bench, row->workload, 0);
    return time_start(bench, row, &options, 0, error);
}

static int32_t time_restore(struct bench *bench, const struct row *row, uint64_t memory_bytes,
                            thaw_error *error)
{
    thaw_sandbox_options options;
    TRY(warm_options(bench, row->workload, memory_bytes, &options, error));
    return time_start(bench, row, &options, 1, error);
}

int32_t sample_warm(struct bench *bench, const struct row *row, thaw_error *error)
{
    return time_restore(bench, row, 0, error);
}

int32_t sample_warm_4g(struct bench *bench, const struct row *row, thaw_error *error)
{
    return time_restore(bench, row, 4 * GIB, error);
}

int32_t sample_warm_large(struct bench *bench, const struct row *row, thaw_error *error)
{
    return time_restore(bench, row, needs_linux(row) ? LARGE_LINUX : LARGE_PROBE, error);
}

int32_t sample_warm_deep(struct bench *bench, const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    TRY(deep_options(bench, row->workload, &options, error));
    return time_start(bench, row, &options, GROWTH, error);
}

int32_t sample_first_clone(struct bench *bench, const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    TRY(warm_options(bench, row->workload, 0, &options, error));
    forget_profile(bench, options.from);
    return time_start(bench, row, &options, 1, error);
}

int32_t sample_warmed(struct bench *bench, const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    TRY(warmed_options(bench, row->workload, &options, error));
    return time_start(bench, row, &options, 1, error);
}

static int evict_file(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)place;
    int fd = kind == FTW_F ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0) {
        fdatasync(fd);
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        close(fd);
    }
    return 0;
}

/* Only the store's files leave the page cache, so this needs no root and harms nobody else. */
int32_t sample_uncached(struct bench *bench, const struct row *row, thaw_error *error)
{
    if (nftw(thaw_store_path(bench->store), evict_file, OPEN_FOLDERS_MAX, FTW_PHYS) != 0 &&
        !bench->is_warming_up)
        return fail_system(error, "cannot walk the store");
    return sample_warm(bench, row, error);
}

static int32_t time_take(struct bench *bench, const struct row *row, thaw_pool *pool,
                         thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    TRY(thaw_pool_wait(pool, PATIENCE_MS, error));
    poll(NULL, 0, REST_MS);
    double began = clock_now_ms();
    TRY(thaw_pool_take(pool, NULL, &sandbox, error));
    TRY(ask(bench, row->workload, sandbox, 1, error));
    record(bench, row, NULL, "ms", clock_now_ms() - began);
    return THAW_OK;
}

/* The pool refills while the clock runs, as it would in use. */
int32_t sample_pool(struct bench *bench, const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    thaw_pool *pool;
    TRY(warm_options(bench, row->workload, 0, &options, error));
    TRY(thaw_pool_create(bench->store, &options, 1, &pool, error));
    int32_t status = time_take(bench, row, pool, error);
    thaw_pool_destroy(pool);
    return status;
}

/* A restored sandbox that has answered once, and so has pages to copy or to give up. */
static int32_t start_used(struct bench *bench, const struct workload *workload,
                          thaw_sandbox **sandbox, thaw_error *error)
{
    thaw_sandbox_options options;
    TRY(warm_options(bench, workload, 0, &options, error));
    TRY(thaw_sandbox_create(bench->store, &options, sandbox, error));
    TRY(ask(bench, workload, *sandbox, 1, error));
    poll(NULL, 0, REST_MS);
    return THAW_OK;
}

int32_t sample_fork(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *parent = NULL;
    AUTO_DESTROY thaw_sandbox *copy = NULL;
    TRY(start_used(bench, row->workload, &parent, error));
    double began = clock_now_ms();
    TRY(thaw_sandbox_fork(parent, 1, &copy, PATIENCE_MS, error));
    TRY(ask(bench, row->workload, copy, 2, error));
    double ms = clock_now_ms() - began;
    record_time(bench, row, ms, NEW_MONITOR, counts_of_sandbox(copy));
    thaw_usage usage = {.size = sizeof usage};
    TRY(thaw_sandbox_usage(parent, &usage, error));
    record(bench, row, "held", "ms", (double)usage.last_pause_ns / NS_PER_MS);
    record(bench, row, "written", "KiB", (double)usage.last_save_bytes / KIB);
    return THAW_OK;
}

int32_t sample_reset(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    TRY(start_used(bench, row->workload, &sandbox, error));
    struct counts before = counts_of_sandbox(sandbox);
    double began = clock_now_ms();
    TRY(thaw_sandbox_reset(sandbox, NULL, PATIENCE_MS, error));
    TRY(ask(bench, row->workload, sandbox, 1, error));
    double ms = clock_now_ms() - began;
    record_time(bench, row, ms, before, counts_of_sandbox(sandbox));
    return THAW_OK;
}
