/* The same work in a sandbox that is running already, which is the best that a clone could do. */
#include "dev/bench/bench.h"

#define EARLIER_TIMES 2
#define SAVED_NAME "saved"

static int32_t time_answer(struct bench *bench, const struct row *row, thaw_sandbox *sandbox,
                           thaw_error *error)
{
    struct counts before = counts_of_sandbox(sandbox);
    double began = clock_now_ms();
    TRY(ask_linux(row->workload, sandbox, error));
    double ms = clock_now_ms() - began;
    record_time(bench, row, ms, before, counts_of_sandbox(sandbox));
    return THAW_OK;
}

/* Like a template, the guest has started Python before. */
int32_t sample_booted(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    thaw_sandbox_options options = cold_options(bench, row->workload, 0);
    TRY(thaw_sandbox_create(bench->store, &options, &sandbox, error));
    TRY(ask_linux(&workloads[ASK_NUMPY], sandbox, error));
    TRY(ask_linux(&workloads[ASK_PYTHON], sandbox, error));
    TRY(ask_first_cell(row->workload, sandbox, error));
    return time_answer(bench, row, sandbox, error);
}

static int32_t start_and_ask(struct bench *bench, const struct workload *workload, int times,
                             thaw_sandbox **sandbox, thaw_error *error)
{
    thaw_sandbox_options options;
    TRY(warm_options(bench, workload, 0, &options, error));
    TRY(thaw_sandbox_create(bench->store, &options, sandbox, error));
    while (times-- > 0)
        TRY(ask_linux(workload, *sandbox, error));
    return THAW_OK;
}

int32_t sample_third_time(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    TRY(start_and_ask(bench, row->workload, EARLIER_TIMES, &sandbox, error));
    return time_answer(bench, row, sandbox, error);
}

/* What the speed costs: the size of a snapshot after one answer, and the memory before it. */
int32_t sample_saved(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    thaw_usage before = {.size = sizeof before}, after = before;
    TRY(start_and_ask(bench, row->workload, 1, &sandbox, error));
    TRY(thaw_sandbox_usage(sandbox, &before, error));
    TRY(thaw_sandbox_snapshot(sandbox, SAVED_NAME, PATIENCE_MS, error));
    TRY(thaw_sandbox_usage(sandbox, &after, error));
    record(bench, row, NULL, "KiB", (double)after.last_save_bytes / KIB);
    record(bench, row, "private", "KiB", (double)before.private_memory_bytes / KIB);
    return thaw_store_remove(bench->store, SAVED_NAME, PATIENCE_MS, error);
}
