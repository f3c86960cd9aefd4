#include "tools/runtime/task.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#define ANSWER_TIMEOUT_MS 120000
#define LAST_MESSAGE_MS 1000
#define INPUT_SIZE (64 * KIB)

int take_signals(void)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigdelset(&signals, SIGCHLD);
    sigdelset(&signals, SIGPIPE);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

static int32_t exchange(struct task *task, const struct buffer *steps, thaw_error *error)
{
    AUTO_BUFFER struct buffer answer = {0};
    deadline_t deadline = deadline_after_ms(ANSWER_TIMEOUT_MS);
    bool is_answered = !starts_with((const char *)steps->data, STEP_SIGNAL);
    if (!container_send(task->control, steps, deadline) ||
        (is_answered && !container_receive(task->control, &answer, deadline))) {
        if (errno == ETIMEDOUT)
            return fail(error, THAW_E_TIMEOUT, "the guest does not answer");
        TRY(thaw_sandbox_check(task->sandbox, error));
        return fail(error, THAW_E_STOPPED, "container not running: its process has ended");
    }
    return answer.length ? fail(error, THAW_E_SYSTEM, "%s", text_make_one_line((char *)answer.data))
                         : THAW_OK;
}

int32_t task_order(struct task *task, const struct buffer *steps, thaw_error *error)
{
    pthread_mutex_lock(&task->control_lock);
    int32_t status = exchange(task, steps, error);
    pthread_mutex_unlock(&task->control_lock);
    return status;
}

static void close_listener(thaw_listener **listener)
{
    thaw_listener_close(*listener);
}

int32_t task_make(struct task *task, const struct buffer *steps, thaw_error *error)
{
    static atomic_uint next_port = THAW_VSOCK_FIRST_FREE_PORT;
    uint32_t port = next_port++;
    struct digits argument = digits_of(port);
    thaw_exec_options options = {
        .size = sizeof options,
        .flags = task->has_terminal ? THAW_EXEC_PTY : THAW_EXEC_STDIN,
        .argv = (const char *const[]){CONTAINER_PROGRAM, argument.text, NULL},
    };
    thaw_process_event started = {.size = sizeof started};
    __attribute__((cleanup(close_listener))) thaw_listener *listener = NULL;
    task->control = -1;
    pthread_mutex_init(&task->control_lock, NULL);
    TRY(thaw_vsock_listen(task->sandbox, port, &listener, error));
    TRY(thaw_process_start(task->sandbox, &options, &task->process, error));
    TRY(thaw_process_read(task->process, ANSWER_TIMEOUT_MS, &started, error));
    if (started.type != THAW_PROCESS_STARTED)
        return fail(error, THAW_E_SYSTEM, "the guest cannot start a process: %.*s",
                    (int)started.length, started.data);
    task->pid = started.pid;
    TRY(thaw_listener_accept(listener, ANSWER_TIMEOUT_MS, &task->control, error));
    return task_order(task, steps, error);
}

static void follow_window(const struct task *task)
{
    struct winsize size;
    if (ioctl(task->streams[STDIN_FILENO], TIOCGWINSZ, &size) == 0)
        thaw_process_resize(task->sandbox, task->pid, size.ws_row, size.ws_col, ANSWER_TIMEOUT_MS,
                            NULL);
}

int32_t task_start(struct task *task, thaw_error *error)
{
    AUTO_BUFFER struct buffer steps = {0};
    if (task->has_terminal)
        follow_window(task);
    ADD_STEP(&steps, STEP_START);
    return task_order(task, &steps, error);
}

bool task_ran_out_of_memory(struct task *task)
{
    AUTO_BUFFER struct buffer last = {0};
    return container_receive(task->control, &last, deadline_after_ms(LAST_MESSAGE_MS)) &&
           strcmp(buffer_text(&last), CONTAINER_OUT_OF_MEMORY) == 0;
}

void task_close(struct task *task)
{
    thaw_process_close(task->process);
    close_fd(&task->control);
}

/* ---- Relaying ---- */

/* False at the end of `signals`. */
static bool pass_signal(struct task *task, int signals)
{
    AUTO_BUFFER struct buffer steps = {0};
    struct signalfd_siginfo info;
    bool is_open = read(signals, &info, sizeof info) == sizeof info;
    ADD_STEP(&steps, STEP_SIGNAL, DIGITS(is_open ? info.ssi_signo : SIGKILL));
    if (is_open && info.ssi_signo == SIGWINCH && task->has_terminal)
        follow_window(task);
    else
        task_order(task, &steps, NULL);
    return is_open;
}

/* Output that nobody reads any more is dropped. */
static void write_output(int fd, const uint8_t *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = write(fd, data + done, length - done);
        if (count < 0 && (errno != EAGAIN || !io_wait(fd, POLLOUT, DEADLINE_NEVER)))
            return;
        done += (size_t)MAX(count, 0);
    }
}

struct input {
    struct buffer waiting;
    bool has_ended;
    bool is_closed; /* in the guest */
};

static void read_input(struct input *input, int fd)
{
    ssize_t count = read(fd, buffer_reserve(&input->waiting, INPUT_SIZE), INPUT_SIZE);
    input->waiting.length += (size_t)MAX(count, 0);
    input->has_ended = count == 0 || (count < 0 && errno != EAGAIN);
}

/* Returns whether the guest has yet to take something. */
static bool send_input(struct input *input, const struct task *task)
{
    uint64_t written = input->waiting.length;
    if (written > 0 && thaw_process_write(task->process, input->waiting.data, written, 0, &written,
                                          NULL) != THAW_E_TIMEOUT)
        buffer_consume(&input->waiting, written);
    if (input->has_ended && !input->is_closed && input->waiting.length == 0)
        input->is_closed = task->has_terminal ||
                           thaw_process_close_stdin(task->process, 0, NULL) != THAW_E_TIMEOUT;
    return input->waiting.length > 0 || (input->has_ended && !input->is_closed);
}

static void input_clear(struct input *input)
{
    buffer_free(&input->waiting);
}

int32_t task_relay(struct task *task, int signals, int32_t *status, thaw_error *error)
{
    __attribute__((cleanup(input_clear))) struct input input = {0};
    for (;;) {
        thaw_process_event event = {.size = sizeof event};
        int32_t result = thaw_process_read(task->process, 0, &event, error);
        if (result != THAW_E_TIMEOUT)
            TRY(result);
        if (event.type == THAW_PROCESS_ENDED) {
            *status = event.status;
            return THAW_OK;
        }
        write_output(
            task->streams[event.type == THAW_PROCESS_STDERR ? STDERR_FILENO : STDOUT_FILENO],
            event.data, event.length);
        bool is_stalled = send_input(&input, task);
        struct pollfd watched[] = {
            {.fd = signals, .events = POLLIN},
            {.fd = is_stalled || input.has_ended ? -1 : task->streams[STDIN_FILENO],
             .events = POLLIN},
            {.fd = thaw_process_fd(task->process), .events = POLLIN | (is_stalled ? POLLOUT : 0)},
        };
        poll(watched, COUNT_OF(watched), result == THAW_OK ? 0 : -1);
        if (watched[0].revents && !pass_signal(task, signals))
            signals = -1;
        if (watched[1].revents)
            read_input(&input, watched[1].fd);
    }
}
