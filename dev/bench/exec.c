/* `thaw exec` as users run it, with the start of the program, on a named sandbox. */
#include <stdlib.h>

#include "dev/bench/bench.h"

#define NAME "named"

static int32_t make_sandbox_once(struct bench *bench, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    if (is_stored(bench, NAME))
        return THAW_OK;
    setenv("THAW_HOME", thaw_store_path(bench->store), true);
    TRY(thaw_sandbox_create(bench->store, NULL, &sandbox, error));
    return thaw_sandbox_suspend(sandbox, NAME, PATIENCE_MS, error);
}

static int32_t run_exec(thaw_error *error)
{
    AUTO_FREE char *program = allocated(realpath("/proc/self/exe", NULL));
    AUTO_BUFFER struct buffer output = {0};
    return capture_program((const char *const[]){program, "exec", NAME, "--", "true", NULL},
                           &output, error);
}

static int32_t time_exec(struct bench *bench, const struct row *row, thaw_error *error)
{
    double began = clock_now_ms();
    TRY(run_exec(error));
    record(bench, row, NULL, "ms", clock_now_ms() - began);
    return THAW_OK;
}

int32_t sample_exec_suspended(struct bench *bench, const struct row *row, thaw_error *error)
{
    TRY(make_sandbox_once(bench, error));
    return time_exec(bench, row, error);
}

/* It is stopped again, so that it costs the other rows nothing. */
int32_t sample_exec_started(struct bench *bench, const struct row *row, thaw_error *error)
{
    TRY(make_sandbox_once(bench, error));
    TRY(thaw_store_start(bench->store, NAME, NULL, error));
    int32_t status = run_exec(error);
    if (status == THAW_OK)
        status = time_exec(bench, row, error);
    int32_t stopped = thaw_store_stop(bench->store, NAME, THAW_STOP_DISCARD, PATIENCE_MS,
                                      status == THAW_OK ? error : NULL);
    return status == THAW_OK ? stopped : status;
}
