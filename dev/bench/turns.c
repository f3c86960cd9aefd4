/* An agent's loop of ten turns, each one cell. The clock covers all ten. */
#include "dev/bench/bench.h"

#define NAME "agent"

int32_t sample_turns_booted(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *warm_up = NULL;
    thaw_sandbox_options options = cold_options(bench, NULL, 0);
    TRY(thaw_sandbox_create(bench->store, &options, &warm_up, error));
    destroy_sandbox(&warm_up);
    settle();

    double began = clock_now_ms();
    for (int turn = 0; turn < TURNS; turn++) {
        AUTO_DESTROY thaw_sandbox *sandbox = NULL;
        TRY(thaw_sandbox_create(bench->store, &options, &sandbox, error));
        TRY(ask_turn(sandbox, 0, error));
    }
    record(bench, row, NULL, "ms", clock_now_ms() - began);
    return THAW_OK;
}

/* Says how long that took. Counts that the host does not tell stay negative. */
static double add_counts(struct counts *total, thaw_sandbox *sandbox)
{
    double began = clock_now_ms();
    struct counts counts = counts_of_sandbox(sandbox);
    total->exits += counts.exits;
    total->faults += counts.faults;
    return clock_now_ms() - began;
}

/* Every turn ends with the sandbox safe on the disk, and with no process left. */
static int32_t resume_turns(struct bench *bench, const struct row *row, bool learns,
                            thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *first = NULL;
    TRY(thaw_sandbox_create(bench->store, NULL, &first, error));
    TRY(thaw_sandbox_suspend(first, NAME, PATIENCE_MS, error));
    destroy_sandbox(&first);
    settle();

    double saving_ms = 0, saved_bytes = 0, counting_ms = 0;
    struct counts total = {0};
    double began = clock_now_ms();
    for (int turn = 0; turn < TURNS; turn++) {
        AUTO_DESTROY thaw_sandbox *sandbox = NULL;
        thaw_usage usage = {.size = sizeof usage};
        if (!learns)
            forget_profile(bench, NAME);
        TRY(thaw_sandbox_open(bench->store, NAME, NULL, &sandbox, error));
        TRY(ask_turn(sandbox, turn, error));
        counting_ms += add_counts(&total, sandbox);
        double answered = clock_now_ms();
        TRY(thaw_sandbox_suspend(sandbox, NULL, PATIENCE_MS, error));
        saving_ms += clock_now_ms() - answered;
        TRY(thaw_sandbox_usage(sandbox, &usage, error));
        saved_bytes += (double)usage.last_save_bytes;
    }
    record_time(bench, row, clock_now_ms() - began - counting_ms, NEW_MONITOR, total);
    record(bench, row, "suspend", "ms", saving_ms);
    record(bench, row, "written", "KiB", saved_bytes / KIB);
    return thaw_store_remove(bench->store, NAME, PATIENCE_MS, error);
}

int32_t sample_turns_resumed(struct bench *bench, const struct row *row, thaw_error *error)
{
    return resume_turns(bench, row, true, error);
}

int32_t sample_turns_unlearned(struct bench *bench, const struct row *row, thaw_error *error)
{
    return resume_turns(bench, row, false, error);
}

/* The cells alone, in a sandbox that has run one. What the other rows take beyond is overhead. */
int32_t sample_turns_live(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    TRY(thaw_sandbox_create(bench->store, NULL, &sandbox, error));
    TRY(ask_turn(sandbox, 0, error));
    double began = clock_now_ms();
    for (int turn = 1; turn <= TURNS; turn++)
        TRY(ask_turn(sandbox, turn, error));
    record(bench, row, NULL, "ms", clock_now_ms() - began);
    return THAW_OK;
}
