/* The calls that reach a command by its pid. */
#include <signal.h>

#include "base/util.h"
#include "lib/guest/channel.h"

#define LISTED_MAX 65536
/* Several times what a guest that works keeps. */
#define PEEKED_MAX (4 * MIB)

int32_t thaw_process_signal(thaw_sandbox *sandbox, uint32_t pid, int32_t signal, int64_t timeout_ms,
                            thaw_error *error)
{
    if (signal < 0 || signal >= NSIG)
        return fail_invalid(error, "there is no signal %d", signal);
    AUTO_BUFFER struct buffer request = {0};
    guest_log_call(guest_of(sandbox), "signal", NULL, NULL);
    guest_begin(&request, GUEST_SIGNAL);
    guest_put_number(&request, TAG_PID, pid);
    guest_put_number(&request, TAG_SIGNAL, (uint64_t)signal);
    return channel_call(guest_of(sandbox), &request, deadline_after_ms(timeout_ms), error);
}

int32_t thaw_process_resize(thaw_sandbox *sandbox, uint32_t pid, uint32_t rows, uint32_t columns,
                            int64_t timeout_ms, thaw_error *error)
{
    if (rows > UINT16_MAX || columns > UINT16_MAX)
        return fail_invalid(error, "a terminal has at most 65535 rows and columns");
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_RESIZE);
    guest_put_number(&request, TAG_PID, pid);
    guest_put_number(&request, TAG_ROWS, rows);
    guest_put_number(&request, TAG_COLUMNS, columns);
    return channel_call(guest_of(sandbox), &request, deadline_after_ms(timeout_ms), error);
}

static int32_t visit_entry(const struct guest_frame *entry, thaw_process_fn visit, void *context,
                           thaw_error *error)
{
    AUTO_FREE const char **argv = guest_texts(entry, TAG_ARGV);
    AUTO_FREE const char **env = guest_texts(entry, TAG_ENV);
    if (!argv || !env)
        return fail_no_memory(error);
    if (entry->type != GUEST_ENTRY || !argv[0])
        return channel_nonsense(error);
    thaw_process_info info = {
        .size = sizeof info,
        .pid = (uint32_t)guest_number(entry, TAG_PID),
        .flags = (uint32_t)guest_number(entry, TAG_FLAGS),
        .running = guest_number(entry, TAG_RUNNING) != 0,
        .argv = argv,
        .env = env,
        .workdir = guest_text(entry, TAG_WORKDIR) ?: "/",
    };
    visit(context, &info);
    return THAW_OK;
}

int32_t thaw_process_list(thaw_sandbox *sandbox, thaw_process_fn visit, void *context,
                          int64_t timeout_ms, thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    AUTO_BUFFER struct buffer request = {0};
    AUTO_CHANNEL struct channel channel;
    guest_begin(&request, GUEST_LIST_COMMANDS);
    TRY(channel_open(&channel, guest_of(sandbox), FOR_CALL, &request, deadline, error));
    for (size_t count = 0; count < LISTED_MAX; count++) {
        struct guest_frame frame;
        TRY(channel_read_answer(&channel, deadline, &frame, error));
        if (frame.type == GUEST_OK)
            return THAW_OK;
        TRY(visit_entry(&frame, visit, context, error));
        if (deadline_left_ms(deadline) == 0)
            return fail(error, THAW_E_TIMEOUT, "the guest did not finish its list in time");
    }
    return channel_nonsense(error);
}

int32_t thaw_process_peek(thaw_sandbox *sandbox, uint32_t pid, thaw_output_fn visit, void *context,
                          int64_t timeout_ms, thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    AUTO_BUFFER struct buffer request = {0};
    AUTO_CHANNEL struct channel channel;
    guest_begin(&request, GUEST_PEEK);
    guest_put_number(&request, TAG_PID, pid);
    TRY(channel_open(&channel, guest_of(sandbox), FOR_CALL, &request, deadline, error));
    for (uint64_t total = 0; total < PEEKED_MAX;) {
        struct guest_frame frame;
        TRY(channel_read_answer(&channel, deadline, &frame, error));
        if (frame.type == GUEST_OK || frame.type == GUEST_ENDED)
            return THAW_OK;
        if (frame.type != GUEST_STDOUT && frame.type != GUEST_STDERR)
            break;
        thaw_process_event output = {
            .size = sizeof output,
            .type = frame.type == GUEST_STDOUT ? THAW_PROCESS_STDOUT : THAW_PROCESS_STDERR,
            .data = frame.data,
            .length = frame.length,
            .pid = pid,
        };
        visit(context, &output);
        total += GUEST_HEADER_SIZE + frame.length;
    }
    return channel_nonsense(error);
}
