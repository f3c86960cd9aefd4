/* One sandbox, from the call that asks for it to its first checked answer. */
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <unistd.h>

#include "dev/bench/bench.h"

#define LARGE_PROBE (GROWTH * (128 * MIB))
#define LARGE_LINUX (GROWTH * (512 * MIB))
/* Lets a sandbox that was made off the clock go idle, as one that waits for work is. */
#define REST_MS 5

static int32_t record_phases(const struct row *row, thaw_sandbox *sandbox, double create_ms,
                             thaw_error *error)
{
    thaw_usage usage = {.size = sizeof usage};
    CLI_TRY(thaw_sandbox_usage(sandbox, &usage, error));
    const struct {
        const char *name;
        uint64_t ns;
    } phases[] = {{"spawn", usage.spawn_ns},
                  {"jail", usage.jail_ns},
                  {"kvm", usage.kvm_setup_ns},
                  {"state", usage.load_state_ns}};
    double rest_ms = create_ms;
    for (size_t i = 0; i < COUNT_OF(phases); i++) {
        record(row, phases[i].name, "ms", (double)phases[i].ns / NS_PER_MS);
        rest_ms -= (double)phases[i].ns / NS_PER_MS;
    }
    record(row, usage.restored ? "library" : "boot", "ms", rest_ms);
    return THAW_OK;
}

/* What the caller waits for, and what the host goes on with after that. */
static void record_teardown(const struct row *row, thaw_sandbox **sandbox)
{
    struct pollfd end = {.fd = fcntl(thaw_sandbox_fd(*sandbox), F_DUPFD_CLOEXEC, 0),
                         .events = POLLIN};
    double began = clock_ms();
    destroy_sandbox(sandbox);
    record(row, "destroy", "ms", clock_ms() - began);
    if (end.fd >= 0 && poll(&end, 1, PATIENCE_MS) == 1)
        record(row, "teardown", "ms", clock_ms() - began);
    close(end.fd);
}

static int32_t time_start(const struct row *row, const thaw_sandbox_options *options,
                          uint32_t earlier, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    double began = clock_ms();
    CLI_TRY(thaw_sandbox_create(bench.store, options, &sandbox, error));
    double created = clock_ms();
    CLI_TRY(ask(row->workload, sandbox, earlier, error));
    double answered = clock_ms();

    record(row, NULL, "ms", answered - began);
    if (row->flags & ROW_PHASES) {
        CLI_TRY(record_phases(row, sandbox, created - began, error));
        record(row, "reply", "ms", answered - created);
        record_teardown(row, &sandbox);
    }
    return THAW_OK;
}

int32_t sample_cold(const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options = cold_options(row->workload, 0);
    return time_start(row, &options, 0, error);
}

static int32_t time_restore(const struct row *row, uint64_t memory_bytes, thaw_error *error)
{
    thaw_sandbox_options options;
    CLI_TRY(warm_options(row->workload, memory_bytes, &options, error));
    return time_start(row, &options, 1, error);
}

int32_t sample_warm(const struct row *row, thaw_error *error)
{
    return time_restore(row, 0, error);
}

int32_t sample_warm_4g(const struct row *row, thaw_error *error)
{
    return time_restore(row, 4 * GIB, error);
}

int32_t sample_warm_large(const struct row *row, thaw_error *error)
{
    return time_restore(row, needs_linux(row) ? LARGE_LINUX : LARGE_PROBE, error);
}

int32_t sample_warm_deep(const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    CLI_TRY(deep_options(row->workload, &options, error));
    return time_start(row, &options, GROWTH, error);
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
int32_t sample_uncached(const struct row *row, thaw_error *error)
{
    if (nftw(thaw_store_path(bench.store), evict_file, OPEN_FOLDERS_MAX, FTW_PHYS) != 0 &&
        !bench.is_rehearsing)
        return cli_fail_errno(error, "cannot walk the store");
    return sample_warm(row, error);
}

static int32_t time_take(const struct row *row, thaw_pool *pool, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    CLI_TRY(thaw_pool_wait(pool, PATIENCE_MS, error));
    poll(NULL, 0, REST_MS);
    double began = clock_ms();
    CLI_TRY(thaw_pool_take(pool, NULL, &sandbox, error));
    CLI_TRY(ask(row->workload, sandbox, 1, error));
    record(row, NULL, "ms", clock_ms() - began);
    return THAW_OK;
}

/* The pool refills while the clock runs, as it would in use. */
int32_t sample_pool(const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    thaw_pool *pool;
    CLI_TRY(warm_options(row->workload, 0, &options, error));
    CLI_TRY(thaw_pool_create(bench.store, &options, 1, &pool, error));
    int32_t status = time_take(row, pool, error);
    thaw_pool_destroy(pool);
    return status;
}

/* A restored sandbox that has answered once, and so has pages to copy or to give up. */
static int32_t start_used(const struct workload *workload, thaw_sandbox **sandbox,
                          thaw_error *error)
{
    thaw_sandbox_options options;
    CLI_TRY(warm_options(workload, 0, &options, error));
    CLI_TRY(thaw_sandbox_create(bench.store, &options, sandbox, error));
    CLI_TRY(ask(workload, *sandbox, 1, error));
    poll(NULL, 0, REST_MS);
    return THAW_OK;
}

int32_t sample_fork(const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *parent = NULL;
    AUTO_DESTROY thaw_sandbox *copy = NULL;
    CLI_TRY(start_used(row->workload, &parent, error));
    double began = clock_ms();
    CLI_TRY(thaw_sandbox_fork(parent, 1, &copy, PATIENCE_MS, error));
    CLI_TRY(ask(row->workload, copy, 2, error));
    record(row, NULL, "ms", clock_ms() - began);
    return THAW_OK;
}

int32_t sample_reset(const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    CLI_TRY(start_used(row->workload, &sandbox, error));
    double began = clock_ms();
    CLI_TRY(thaw_sandbox_reset(sandbox, NULL, PATIENCE_MS, error));
    CLI_TRY(ask(row->workload, sandbox, 1, error));
    record(row, NULL, "ms", clock_ms() - began);
    return THAW_OK;
}
