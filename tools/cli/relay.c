#include "tools/cli/relay.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "tools/common/command.h"
#include "tools/common/output.h"
#include "tools/common/signals.h"

#define DETACH_KEY 0x1d /* Ctrl-] */
#define SIGNAL_TIMEOUT_MS 5000
#define INPUT_BYTES (64 << 10)
/* For a server to end by itself, and as long again after SIGTERM. */
#define SERVER_GRACE_MS 5000

enum input_state {
    INPUT_OPEN,
    INPUT_AT_END,
    INPUT_CLOSED
};

struct relay {
    thaw_process *process;
    uint32_t pid;
    bool background;
    bool on_terminal;
    bool raw;
    bool detached;
    int early_signal; /* one that came before the pid did */
    thaw_process_event event;
    struct output output;
    enum input_state input_state;
    struct buffer *input; /* what waits to be sent */

    /* Only for a server. */
    struct relay_filter *filter;
    bool has_lost_reader;
    deadline_t grace_ends;
    int dismissal; /* the last signal that it was sent for staying */
};

void get_terminal_size(uint32_t *rows, uint32_t *columns)
{
    struct winsize size;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col) {
            *rows = size.ws_row;
            *columns = size.ws_col;
            return;
        }
    }
}

/* Failures are left alone here: the command may just have ended, and the next read tells. */
static void pass_on_size(const struct relay *relay)
{
    uint32_t rows = 0, columns = 0;
    if (relay->on_terminal && relay->pid)
        get_terminal_size(&rows, &columns);
    if (rows)
        thaw_process_resize(relay->output.cli->sandbox, relay->pid, rows, columns,
                            SIGNAL_TIMEOUT_MS, NULL);
}

static void pass_on_signal(void *context, int number)
{
    struct relay *relay = context;
    if (number == SIGWINCH)
        pass_on_size(relay);
    else if (relay->background)
        relay->output.abandoned = number;
    else if (relay->pid) /* It is delivered whether or not its answer is awaited. */
        thaw_process_signal(relay->output.cli->sandbox, relay->pid, number, 0, NULL);
    else
        relay->early_signal = number;
}

static void read_input(struct relay *relay)
{
    char data[INPUT_BYTES];
    ssize_t result = read(STDIN_FILENO, data, sizeof data);
    if (result < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    size_t length = MAX(result, 0);
    if (length == 0)
        relay->input_state = INPUT_AT_END;
    const char *key = memchr(data, DETACH_KEY, length);
    if (key && relay->raw && relay->background) {
        length = (size_t)(key - data);
        relay->detached = true;
    }
    if (relay->filter)
        relay->filter->take_input(relay->filter, data, length);
    else
        buffer_add(relay->input, data, length);
}

static bool has_input_to_send(const struct relay *relay)
{
    return relay->input_state == INPUT_AT_END ||
           (relay->input_state == INPUT_OPEN && relay->input->length > 0);
}

static void send_input(struct relay *relay)
{
    uint64_t sent = 0;
    bool at_end = relay->input->length == 0;
    int32_t code = at_end ? thaw_process_close_stdin(relay->process, 0, NULL)
                          : thaw_process_write(relay->process, relay->input->data,
                                               relay->input->length, 0, &sent, NULL);
    buffer_consume(relay->input, sent);
    /* After a failure, the next read says what became of the command. */
    if (code == THAW_OK ? at_end : code != THAW_E_TIMEOUT)
        relay->input_state = INPUT_CLOSED;
}

static int64_t poll_ms(const struct relay *relay)
{
    return deadline_left_ms(
        MIN(deadline_after_ms(thaw_process_poll_ms(relay->process)), relay->grace_ends));
}

static void move_input(struct relay *relay, bool wait)
{
    bool sending = has_input_to_send(relay);
    bool reading = relay->input_state == INPUT_OPEN && !sending;
    struct pollfd fds[] = {
        {.fd = reading ? STDIN_FILENO : -1, .events = POLLIN},
        {.fd = thaw_process_fd(relay->process), .events = POLLIN | (sending ? POLLOUT : 0)},
        {.fd = relay->filter && !relay->has_lost_reader ? STDOUT_FILENO : -1},
    };
    if (wait || reading)
        poll_or_signal(fds, COUNT_OF(fds), wait ? poll_ms(relay) : 0);
    relay->has_lost_reader |= fds[2].revents != 0;
    if (fds[0].revents)
        read_input(relay);
    if (has_input_to_send(relay))
        send_input(relay);
}

static int32_t write_queue(struct relay *relay, int fd, struct buffer *queue, thaw_error *error)
{
    int32_t code = output_write(&relay->output, fd, queue->data, queue->length, error);
    buffer_free(queue);
    return code;
}

static int32_t write_filtered(struct relay *relay, thaw_error *error)
{
    TRY(write_queue(relay, STDERR_FILENO, &relay->filter->to_stderr, error));
    return write_queue(relay, STDOUT_FILENO, &relay->filter->to_stdout, error);
}

/* A client that has crashed sends no signal, and its server must not keep a sandbox for ever. */
static void dismiss_if_unwanted(struct relay *relay)
{
    bool is_done = relay->input_state != INPUT_OPEN && !relay->filter->awaits_output;
    if (relay->grace_ends == DEADLINE_NEVER && (is_done || relay->has_lost_reader))
        relay->grace_ends = deadline_after_ms(SERVER_GRACE_MS);
    if (clock_now_ns() < relay->grace_ends)
        return;
    relay->grace_ends = deadline_after_ms(SERVER_GRACE_MS);
    relay->dismissal = relay->dismissal ? SIGKILL : SIGTERM;
    if (relay->dismissal == SIGKILL)
        relay->output.abandoned = SIGKILL;
    else
        pass_on_signal(relay, SIGTERM);
}

static int32_t handle_event(struct relay *relay, thaw_error *error)
{
    const thaw_process_event *event = &relay->event;
    if (event->type == THAW_PROCESS_STDOUT && relay->filter) {
        if (event->length > 0)
            relay->filter->take_output(relay->filter, (const char *)event->data, event->length);
        return write_filtered(relay, error);
    }
    if (event->type == THAW_PROCESS_STDOUT || event->type == THAW_PROCESS_STDERR) {
        int fd = event->type == THAW_PROCESS_STDOUT ? STDOUT_FILENO : STDERR_FILENO;
        return output_write(&relay->output, fd, event->data, event->length, error);
    }
    if (event->type == THAW_PROCESS_STARTED) {
        relay->pid = event->pid;
        pass_on_size(relay);
        if (relay->early_signal)
            pass_on_signal(relay, relay->early_signal);
    }
    return THAW_OK;
}

static int32_t pump(struct relay *relay, thaw_error *error)
{
    pass_on_size(relay);
    while (!relay->detached && output_goes_on(&relay->output)) {
        int32_t code = thaw_process_read(relay->process, 0, &relay->event, error);
        if (code == THAW_OK && relay->event.type == THAW_PROCESS_ENDED)
            break;
        if (code != THAW_E_TIMEOUT)
            TRY(code == THAW_OK ? handle_event(relay, error) : code);
        if (!relay->output.abandoned)
            move_input(relay, code == THAW_E_TIMEOUT);
        if (relay->filter) {
            TRY(write_filtered(relay, error));
            dismiss_if_unwanted(relay);
        }
    }
    return THAW_OK;
}

static int32_t pump_in_raw_mode(struct relay *relay, thaw_error *error)
{
    struct termios before;
    if (relay->on_terminal && tcgetattr(STDIN_FILENO, &before) == 0) {
        struct termios raw = before;
        cfmakeraw(&raw);
        relay->raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
    }
    int32_t code = pump(relay, error);
    if (relay->raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &before);
    return code;
}

void report_command_end(struct invocation *cli, const thaw_process_event *ended)
{
    cli->status = ended->status;
    json_object_set_new(cli->result, "status", json_integer(ended->status));
    json_object_set_new(cli->result, "end", json_string(command_end_name(ended->end)));
    json_object_set_new(cli->result, "signal", json_integer(ended->signal));
    if (ended->end == THAW_END_TIMEOUT)
        notice(cli, "the command timed out");
    if (ended->end == THAW_END_OUT_OF_MEMORY)
        notice(cli,
               "the command ran out of memory and was killed; --memory gives a new sandbox more");
    if (ended->end == THAW_END_OUTPUT_LIMIT)
        notice(cli, "the command was killed for too much output; --max-output sets the limit");
    if (ended->end == THAW_END_NOT_FOUND || ended->end == THAW_END_CANNOT_RUN) {
        thaw_error reason;
        error_set(&reason, THAW_OK, "%.*s", (int)ended->length, (const char *)ended->data);
        json_object_set_new(cli->result, "reason", json_from_text(reason.message));
        report_failure(&reason);
    }
}

static void report_outcome(struct invocation *cli, const struct relay *relay)
{
    int blamed = relay->output.abandoned;
    if (relay->event.type == THAW_PROCESS_ENDED) {
        report_command_end(cli, &relay->event);
    } else if (relay->background) {
        if (relay->output.over_limit)
            notice(cli, "detached for too much output; --max-output sets the limit");
        cli->status = blamed ? STATUS_SIGNALED + blamed : 0;
        json_object_set_new(cli->result, "end", json_string("detached"));
    } else {
        report_command_end(
            cli, &(thaw_process_event){
                     .end = relay->output.over_limit ? THAW_END_OUTPUT_LIMIT : THAW_END_SIGNALED,
                     .status = STATUS_SIGNALED + blamed,
                     .signal = blamed,
                 });
    }
}

int32_t relay_process(struct invocation *cli, thaw_process *process, uint32_t pid, uint32_t flags,
                      thaw_error *error)
{
    AUTO_BUFFER struct buffer input = {0};
    struct relay relay = {
        .process = process,
        .pid = pid,
        .background = flags & THAW_EXEC_BACKGROUND,
        .on_terminal = flags & THAW_EXEC_PTY,
        .event.size = sizeof relay.event,
        .output = {.cli = cli, .on_signal = pass_on_signal, .context = &relay},
        .input_state = flags & (THAW_EXEC_STDIN | THAW_EXEC_PTY) ? INPUT_OPEN : INPUT_CLOSED,
        .input = &input,
        .grace_ends = DEADLINE_NEVER,
    };
    int32_t code = pump_in_raw_mode(&relay, error);
    /* Closing kills it too, but a sandbox that is saved next might still hold it. */
    if (cli->name && relay.pid && !relay.background && relay.event.type != THAW_PROCESS_ENDED)
        thaw_process_signal(cli->sandbox, relay.pid, SIGKILL, SIGNAL_TIMEOUT_MS, NULL);
    if (code == THAW_OK)
        report_outcome(cli, &relay);
    output_record(&relay.output);
    thaw_process_close(process);
    return code;
}

int32_t relay_server(struct invocation *cli, thaw_process *process, struct relay_filter *filter,
                     thaw_error *error)
{
    struct relay relay = {
        .process = process,
        .event.size = sizeof relay.event,
        .output = {.cli = cli, .on_signal = pass_on_signal, .context = &relay},
        .input = &filter->to_process,
        .filter = filter,
        .grace_ends = DEADLINE_NEVER,
    };
    int32_t code = pump(&relay, error);
    if (code == THAW_OK) {
        filter->take_output(filter, "", 0);
        code = write_filtered(&relay, error);
    }
    if (code == THAW_OK && relay.dismissal && !stop_was_requested())
        notice(cli, "the client had left and the server stayed, so thaw ended it");
    else if (code == THAW_OK)
        report_outcome(cli, &relay);
    buffer_free(&filter->to_process);
    buffer_free(&filter->to_stdout);
    buffer_free(&filter->to_stderr);
    thaw_process_close(process);
    return code;
}
