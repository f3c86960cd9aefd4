#include <poll.h>
#include <sys/signalfd.h>

#include "tools/runtime/request.h"
#include "tools/runtime/task.h"

#define OWN(member) struct exec_options, member

struct exec_options {
    const char *process_file;
    const char *pid_file;
    const char *console_socket;
    uint32_t preserved_fds;
    bool is_detached;
    bool has_terminal;
};

static const struct flag options[] = {
    {"-p, --process", "FILE", "the OCI process object to run", AS_TEXT(OWN(process_file))},
    {"-d, --detach", NULL, "return once it runs", AS_SWITCH(OWN(is_detached))},
    {"--pid-file", "FILE", "write the pid of its stand-in on the host there",
     AS_TEXT(OWN(pid_file))},
    {"--console-socket", "PATH", "send its terminal there; needs --detach",
     AS_TEXT(OWN(console_socket))},
    {"-t, --tty", NULL, "give it a terminal", AS_SWITCH(OWN(has_terminal))},
    {"--preserve-fds", "N", "must be 0: no descriptor reaches the guest",
     AS_COUNT(OWN(preserved_fds), 0, 0)},
    {0},
};

/* The keeper has this process's streams. If this process dies, the keeper kills the one in the
 * guest. */
static int32_t stand_in(int keeper, int signals)
{
    struct pollfd watched[] = {{.fd = keeper, .events = POLLIN}, {.fd = signals, .events = POLLIN}};
    struct signalfd_siginfo info;
    int32_t status;
    while (poll(watched, COUNT_OF(watched), -1) < 0 || !watched[0].revents) {
        if (watched[1].revents && read(signals, &info, sizeof info) == sizeof info)
            io_send_all(keeper, &info, sizeof info, DEADLINE_NEVER);
    }
    return io_receive_all(keeper, &status, sizeof status, DEADLINE_NEVER) ? status : STATUS_KILLED;
}

static int32_t begin(const struct container *container, const struct exec_options *own,
                     const json_t *process, const struct buffer *steps, int *keeper,
                     thaw_error *error)
{
    struct request request = {REQUEST_EXEC, own->console_socket != NULL};
    if (own->console_socket)
        TRY(terminal_make(process, own->console_socket, error));
    TRY(request_send(container, request, steps, DEADLINE_NEVER, keeper, error));
    return write_pid_file(own->pid_file, getpid(), error);
}

static int32_t read_process(const struct exec_options *own, json_t **process, thaw_error *error)
{
    json_t *given;
    if (!own->process_file)
        return fail_invalid(error, "exec needs --process FILE");
    if (own->console_socket && !own->is_detached)
        return fail_invalid(error, "--console-socket needs --detach");
    TRY(config_load(own->process_file, "process", &given, error));
    *process = value_at(given, "process");
    if (own->has_terminal)
        json_object_set_new(*process, "terminal", json_true());
    return terminal_check(*process, own->console_socket, error);
}

static int32_t run(struct invocation *cli, thaw_error *error)
{
    const struct exec_options *own = cli->own;
    struct container container;
    json_t *process;
    AUTO_BUFFER struct buffer steps = {0};
    TRY(read_process(own, &process, error));
    closefrom(STDERR_FILENO + 1);
    TRY(container_open(&container, runtime_of(cli), cli->operands.words[0], CREATED | RUNNING,
                       error));
    ADD_STEP(&steps, STEP_JOIN);
    TRY(process_plan(&steps, container.runtime, container.config, process, error));

    pid_t pid = 0;
    AUTO_CLOSE int link = -1;
    AUTO_CLOSE int keeper = -1;
    if (own->is_detached)
        TRY(fork_with_link(&pid, &link, error));
    if (pid > 0)
        return outcome_receive(link, DEADLINE_NEVER, error);
    AUTO_CLOSE int signals = take_signals();
    int32_t status = begin(&container, own, process, &steps, &keeper, error);
    if (own->is_detached && outcome_send(link, status, error) != THAW_OK)
        _exit(STATUS_FAILED);
    TRY(status);
    cli->status = stand_in(keeper, signals);
    return THAW_OK;
}

const struct command exec_verb = {
    .name = "exec",
    .usage = "[OPTIONS] --process FILE ID",
    .summary = "run another process in a container",
    .options = {options},
    OWN_STATE(struct exec_options, 0),
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
