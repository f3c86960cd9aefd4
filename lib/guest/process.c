/* A command's handle: its start, its events and its stdin. */
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/util.h"
#include "lib/guest/grace_period.h"
#include "lib/host/api.h"

#define KNOWN_FLAGS (THAW_EXEC_STDIN | THAW_EXEC_PTY | THAW_EXEC_BACKGROUND)
#define TIMEOUT_GRACE_MS 3000
#define STATUS_TIMEOUT 124
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNAL_BASE 128
#define REASON_SIZE 256

_Static_assert((int)GUEST_EXEC_BACKGROUND == THAW_EXEC_BACKGROUND &&
                   (int)GUEST_END_CANNOT_RUN == THAW_END_CANNOT_RUN,
               "the wire uses the public numbers");

struct thaw_process {
    struct channel channel;
    struct grace_period grace;
    deadline_t input_deadline; /* by which its timeout has ended it, in a guest that works */
    bool background;
    bool input_open;
    bool started_unread; /* thaw_process_attach has taken the first frame */
    uint32_t pid;
    uint64_t output_left;
    uint64_t seen; /* bytes of the frames that the caller was given */
    thaw_process_event ending;
    char reason[REASON_SIZE];
};

static int32_t build_request(struct buffer *request, struct guest *guest,
                             const thaw_exec_options *options, thaw_error *error)
{
    if (!options->argv || !options->argv[0])
        return fail_invalid(error, "a command needs a program to run");
    if (options->flags & ~(uint32_t)KNOWN_FLAGS)
        return fail_invalid(error, "unknown THAW_EXEC_ flags: %#x", options->flags);
    if (options->rows > UINT16_MAX || options->columns > UINT16_MAX)
        return fail_invalid(error, "a terminal has at most 65535 rows and columns");
    guest_begin(request, GUEST_EXEC);
    guest_put_number(request, TAG_FLAGS, options->flags);
    guest_put_number(request, TAG_TIMEOUT_MS, options->timeout_ms);
    guest_put_number(request, TAG_LIMIT, options->max_output_bytes);
    guest_put_number(request, TAG_ROWS, options->rows);
    guest_put_number(request, TAG_COLUMNS, options->columns);
    guest_put_texts(request, TAG_ARGV, options->argv);
    return channel_put_setting(request, guest, options->user, options->workdir, options->env,
                               error);
}

/* Only a guess, by which the monitor prefetches. */
static bool starts_python(const char *const *argv)
{
    bool is_shell_line = argv[1] && strcmp(argv[1], "-c") == 0 && argv[2] &&
                         !starts_with(basename(argv[0]), "python");
    const char *program = is_shell_line ? argv[2] : basename(argv[0]);
    return starts_with(program, "python") || starts_with(program, "pytest") ||
           starts_with(program, "pip");
}

static int32_t open_process(struct guest *guest, const struct buffer *request,
                            const thaw_exec_options *options, thaw_process **opened,
                            thaw_error *error)
{
    thaw_process *process = calloc(1, sizeof *process);
    if (!process)
        return fail_no_memory(error);
    process->background = options->flags & THAW_EXEC_BACKGROUND;
    process->input_open = options->flags & (THAW_EXEC_STDIN | THAW_EXEC_PTY);
    process->output_left = options->max_output_bytes ?: UINT64_MAX;
    grace_start(&process->grace, options->timeout_ms, TIMEOUT_GRACE_MS);
    process->input_deadline = grace_deadline(&process->grace);
    deadline_t deadline = deadline_from_option(options->timeout_ms, CHANNEL_DEFAULT_TIMEOUT_MS);
    enum stream_use use = options->argv && starts_python(options->argv) ? FOR_PYTHON : FOR_CALL;
    int32_t status = channel_open(&process->channel, guest, use, request, deadline, error);
    if (status == THAW_OK)
        *opened = process;
    else
        thaw_process_close(process);
    return status;
}

int32_t thaw_process_start(thaw_sandbox *sandbox, const thaw_exec_options *options,
                           thaw_process **process, thaw_error *error)
{
    struct guest *guest = guest_of(sandbox);
    thaw_exec_options own;
    AUTO_BUFFER struct buffer request = {0};
    TRY(API_READ(&own, options, error));
    if (!own.max_output_bytes)
        own.max_output_bytes = guest->defaults->max_output_bytes;
    TRY(build_request(&request, guest, &own, error));
    guest_log_call(guest, "exec", own.argv[0], own.argv);
    return open_process(guest, &request, &own, process, error);
}

static int32_t take_start(thaw_process *process, const struct guest_frame *frame, thaw_error *error)
{
    uint64_t pid = guest_number(frame, TAG_PID);
    if (frame->type != GUEST_STARTED || process->pid || pid == 0 || pid > INT32_MAX)
        return channel_nonsense(error);
    process->pid = (uint32_t)pid;
    return THAW_OK;
}

int32_t thaw_process_attach(thaw_sandbox *sandbox, uint32_t pid, int64_t timeout_ms,
                            thaw_process **process, thaw_error *error)
{
    struct guest *guest = guest_of(sandbox);
    thaw_exec_options options = {
        .flags = THAW_EXEC_BACKGROUND | THAW_EXEC_STDIN,
        .max_output_bytes = guest->defaults->max_output_bytes,
    };
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_ATTACH);
    guest_put_number(&request, TAG_PID, pid);
    guest_log_call(guest, "attach", NULL, NULL);
    thaw_process *joined = NULL;
    TRY(open_process(guest, &request, &options, &joined, error));
    struct guest_frame frame;
    int32_t status =
        channel_read_answer(&joined->channel, deadline_after_ms(timeout_ms), &frame, error);
    if (status == THAW_OK)
        status = take_start(joined, &frame, error);
    if (status != THAW_OK) {
        thaw_process_close(joined);
        return status;
    }
    joined->started_unread = true;
    *process = joined;
    return THAW_OK;
}

static void set_ending(thaw_process *process, uint32_t end, int32_t code, int32_t signal)
{
    int32_t status = STATUS_SIGNAL_BASE + signal;
    if (end == THAW_END_EXITED)
        status = code;
    else if (end == THAW_END_TIMEOUT)
        status = STATUS_TIMEOUT;
    else if (end == THAW_END_NOT_FOUND)
        status = STATUS_NOT_FOUND;
    else if (end == THAW_END_CANNOT_RUN)
        status = STATUS_CANNOT_RUN;
    process->ending = (thaw_process_event){
        .type = THAW_PROCESS_ENDED,
        .end = end,
        .status = status,
        .signal = signal,
        .data = (const uint8_t *)process->reason,
    };
}

/* For a guest that has not ended the command itself. */
static void cut_off(thaw_process *process, uint32_t end)
{
    channel_tell(&process->channel, GUEST_CANCEL, 0, NULL);
    shutdown(process->channel.fd, SHUT_RDWR);
    set_ending(process, end, 0, SIGKILL);
}

static int32_t take_ending(thaw_process *process, const struct guest_frame *frame,
                           thaw_error *error)
{
    uint64_t end = guest_number(frame, TAG_END);
    uint64_t code = guest_number(frame, TAG_STATUS);
    uint64_t signal = guest_number(frame, TAG_SIGNAL);
    if (end < THAW_END_EXITED || end > THAW_END_CANNOT_RUN || code > UINT8_MAX || signal >= NSIG)
        return channel_nonsense(error);
    if (end >= THAW_END_TIMEOUT && end <= THAW_END_OUTPUT_LIMIT)
        signal = SIGKILL;
    set_ending(process, (uint32_t)end, (int32_t)code, (int32_t)signal);
    int length = snprintf(process->reason, REASON_SIZE, "%s", guest_text(frame, TAG_MESSAGE) ?: "");
    text_make_one_line(process->reason);
    process->ending.length = (uint64_t)MIN(length, REASON_SIZE - 1);
    return THAW_OK;
}

static int32_t take_output(thaw_process *process, const struct guest_frame *frame,
                           thaw_process_event *event, thaw_error *error)
{
    if (!process->pid)
        return channel_nonsense(error);
    event->type = frame->type == GUEST_STDOUT ? THAW_PROCESS_STDOUT : THAW_PROCESS_STDERR;
    event->data = frame->data;
    event->length = MIN(frame->length, process->output_left);
    process->output_left -= event->length;
    if (event->length < frame->length)
        cut_off(process, THAW_END_OUTPUT_LIMIT);
    return THAW_OK;
}

/* Leaves `event` without data if the command has ended instead. */
static int32_t read_event(thaw_process *process, deadline_t deadline, thaw_process_event *event,
                          thaw_error *error)
{
    struct guest_frame frame;
    int32_t status = grace_read(&process->grace, &process->channel, deadline, &frame, error);
    if (process->grace.exhausted) {
        cut_off(process, THAW_END_TIMEOUT);
        return THAW_OK;
    }
    TRY(status);
    if (frame.type == GUEST_STARTED) {
        event->type = THAW_PROCESS_STARTED;
        return take_start(process, &frame, error);
    }
    process->seen += GUEST_HEADER_SIZE + frame.length;
    if (frame.type == GUEST_STDOUT || frame.type == GUEST_STDERR)
        return take_output(process, &frame, event, error);
    return frame.type == GUEST_ENDED ? take_ending(process, &frame, error)
                                     : channel_nonsense(error);
}

int32_t thaw_process_read(thaw_process *process, int64_t timeout_ms, thaw_process_event *event,
                          thaw_error *error)
{
    thaw_process_event own = {0};
    if (process->started_unread)
        own.type = THAW_PROCESS_STARTED;
    else if (!process->ending.type)
        TRY(read_event(process, deadline_after_ms(timeout_ms), &own, error));
    process->started_unread = false;
    if (process->ending.type && own.length == 0)
        own = process->ending;
    own.pid = process->pid;
    return API_WRITE(event, &own, error);
}

static deadline_t write_deadline(const thaw_process *process, int64_t timeout_ms)
{
    return MIN(deadline_after_ms(timeout_ms), process->input_deadline);
}

/* THAW_E_TIMEOUT would tell a writer to try again, on a command that is over. */
static int32_t explain_write(const thaw_process *process, int32_t status, thaw_error *error)
{
    if (status == THAW_E_TIMEOUT && deadline_left_ms(process->input_deadline) == 0)
        return fail(error, THAW_E_DISCONNECTED, "the command has timed out");
    return status;
}

int32_t thaw_process_write(thaw_process *process, const void *data, uint64_t length,
                           int64_t timeout_ms, uint64_t *written, thaw_error *error)
{
    if (!process->input_open)
        return fail_invalid(error, "the command's stdin is not open");
    deadline_t deadline = write_deadline(process, timeout_ms);
    int32_t status = channel_write(&process->channel, data, length, deadline, written, error);
    return explain_write(process, status, error);
}

int32_t thaw_process_close_stdin(thaw_process *process, int64_t timeout_ms, thaw_error *error)
{
    if (!process->input_open)
        return THAW_OK;
    deadline_t deadline = write_deadline(process, timeout_ms);
    int32_t status = channel_tell(&process->channel, GUEST_END_OF_DATA, deadline, error);
    process->input_open = status != THAW_OK;
    return explain_write(process, status, error);
}

int32_t thaw_process_fd(const thaw_process *process)
{
    return process->channel.fd;
}

int64_t thaw_process_poll_ms(const thaw_process *process)
{
    return grace_poll_ms(&process->grace);
}

void thaw_process_close(thaw_process *process)
{
    if (!process)
        return;
    if (process->background && process->seen > 0) {
        AUTO_BUFFER struct buffer receipt = {0};
        guest_begin(&receipt, GUEST_SEEN);
        guest_put_number(&receipt, TAG_LENGTH, process->seen);
        guest_flush(process->channel.fd, &receipt);
    }
    channel_close(&process->channel);
    free(process);
}
