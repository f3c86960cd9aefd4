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
    size_t input_start, input_end;
    char input[64 << 10];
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
    ssize_t length = read(STDIN_FILENO, relay->input, sizeof relay->input);
    if (length < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    relay->input_start = 0;
    relay->input_end = length > 0 ? (size_t)length : 0;
    if (length <= 0)
        relay->input_state = INPUT_AT_END;
    const char *key = memchr(relay->input, DETACH_KEY, relay->input_end);
    if (key && relay->raw && relay->background) {
        relay->input_end = (size_t)(key - relay->input);
        relay->detached = true;
    }
}

static bool has_input_to_send(const struct relay *relay)
{
    return relay->input_state == INPUT_AT_END ||
           (relay->input_state == INPUT_OPEN && relay->input_start < relay->input_end);
}

static void send_input(struct relay *relay)
{
    uint64_t sent = 0;
    bool at_end = relay->input_state == INPUT_AT_END;
    int32_t code = at_end
                       ? thaw_process_close_stdin(relay->process, 0, NULL)
                       : thaw_process_write(relay->process, relay->input + relay->input_start,
                                            relay->input_end - relay->input_start, 0, &sent, NULL);
    relay->input_start += sent;
    /* After a failure, the next read says what became of the command. */
    if (code == THAW_OK ? at_end : code != THAW_E_TIMEOUT)
        relay->input_state = INPUT_CLOSED;
}

static void move_input(struct relay *relay, bool wait)
{
    bool sending = has_input_to_send(relay);
    bool reading = relay->input_state == INPUT_OPEN && !sending;
    struct pollfd fds[] = {
        {.fd = reading ? STDIN_FILENO : -1, .events = POLLIN},
        {.fd = thaw_process_fd(relay->process), .events = POLLIN | (sending ? POLLOUT : 0)},
    };
    if (wait || reading)
        poll_or_signal(fds, 2, wait ? thaw_process_poll_ms(relay->process) : 0);
    if (fds[0].revents)
        read_input(relay);
    if (has_input_to_send(relay))
        send_input(relay);
}

static int32_t handle_event(struct relay *relay, thaw_error *error)
{
    const thaw_process_event *event = &relay->event;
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
    struct relay relay = {
        .process = process,
        .pid = pid,
        .background = flags & THAW_EXEC_BACKGROUND,
        .on_terminal = flags & THAW_EXEC_PTY,
        .event.size = sizeof relay.event,
        .output = {.cli = cli, .on_signal = pass_on_signal, .context = &relay},
        .input_state = flags & (THAW_EXEC_STDIN | THAW_EXEC_PTY) ? INPUT_OPEN : INPUT_CLOSED,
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
