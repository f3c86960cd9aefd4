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

/* Every turn ends with the sandbox safe on the disk, and with no process left. */
int32_t sample_turns_resumed(struct bench *bench, const struct row *row, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *first = NULL;
    TRY(thaw_sandbox_create(bench->store, NULL, &first, error));
    TRY(thaw_sandbox_suspend(first, NAME, PATIENCE_MS, error));
    destroy_sandbox(&first);
    settle();

    double saving_ms = 0;
    double began = clock_now_ms();
    for (int turn = 0; turn < TURNS; turn++) {
        AUTO_DESTROY thaw_sandbox *sandbox = NULL;
        TRY(thaw_sandbox_open(bench->store, NAME, NULL, &sandbox, error));
        TRY(ask_turn(sandbox, turn, error));
        double answered = clock_now_ms();
        TRY(thaw_sandbox_suspend(sandbox, NULL, PATIENCE_MS, error));
        saving_ms += clock_now_ms() - answered;
    }
    record(bench, row, NULL, "ms", clock_now_ms() - began);
    record(bench, row, "suspend", "ms", saving_ms);
    return thaw_store_remove(bench->store, NAME, PATIENCE_MS, error);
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
