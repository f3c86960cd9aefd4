/* Runs a command to its end, on top of the streaming calls. */
#include <poll.h>

#include "base/util.h"
#include "lib/guest/guest.h"
#include "lib/host/api.h"
#include "wire/guest.h"

#define GATHERED_DEFAULT_MAX (64 * MIB)

struct run {
    thaw_process *process;
    const uint8_t *input;
    uint64_t input_left;
    bool feeding;
    struct buffer out;
    struct buffer err;
};

/* A broken stream is left for the next read to explain. */
static void feed(struct run *run)
{
    uint64_t written = 0;
    int32_t status = THAW_OK;
    if (run->input_left > 0)
        status = thaw_process_write(run->process, run->input, run->input_left, 0, &written, NULL);
    run->input += written;
    run->input_left -= written;
    if (run->input_left == 0)
        status = thaw_process_close_stdin(run->process, 0, NULL);
    run->feeding = status == THAW_E_TIMEOUT || (status == THAW_OK && run->input_left > 0);
}

static int32_t next_event(struct run *run, thaw_process_event *event, thaw_error *error)
{
    while (run->feeding) {
        feed(run);
        int32_t status = thaw_process_read(run->process, 0, event, error);
        if (status != THAW_E_TIMEOUT)
            return status;
        struct pollfd watched = {.fd = thaw_process_fd(run->process), .events = POLLIN | POLLOUT};
        if (run->feeding)
            poll(&watched, 1, (int)thaw_process_poll_ms(run->process));
    }
    return thaw_process_read(run->process, THAW_FOREVER, event, error);
}

static int32_t gather(struct run *run, thaw_run_result *callers, thaw_error *error)
{
    thaw_process_event event = {.size = sizeof event};
    while (event.type != THAW_PROCESS_ENDED && !run->out.failed && !run->err.failed) {
        TRY(next_event(run, &event, error));
        buffer_add(event.type == THAW_PROCESS_STDOUT ? &run->out : &run->err, event.data,
                   event.length);
    }
    thaw_run_result result = {
        .end = event.end,
        .status = event.status,
        .signal = event.signal,
        .out_length = run->out.length,
        .err_length = run->err.length,
    };
    result.out = buffer_take_text(&run->out);
    result.err = buffer_take_text(&run->err);
    int32_t status =
        result.out && result.err ? API_WRITE(callers, &result, error) : fail_no_memory(error);
    if (status != THAW_OK) {
        free(result.out);
        free(result.err);
    }
    return status;
}

int32_t thaw_sandbox_run(thaw_sandbox *sandbox, const thaw_exec_options *options, const void *input,
                         uint64_t input_length, thaw_run_result *result, thaw_error *error)
{
    thaw_exec_options own;
    TRY(API_READ(&own, options, error));
    if (input_length > 0)
        own.flags |= THAW_EXEC_STDIN;
    if (!own.max_output_bytes)
        own.max_output_bytes = guest_of(sandbox)->defaults->max_output_bytes;
    if (!own.max_output_bytes)
        own.max_output_bytes = GATHERED_DEFAULT_MAX;
    struct run run = {
        .input = input ?: "",
        .input_left = input_length,
        .feeding = own.flags & (THAW_EXEC_STDIN | THAW_EXEC_PTY),
    };
    TRY(thaw_process_start(sandbox, &own, &run.process, error));
    int32_t status = gather(&run, result, error);
    thaw_process_close(run.process);
    buffer_free(&run.out);
    buffer_free(&run.err);
    return status;
}
