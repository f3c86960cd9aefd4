/* Forks the container's process, answers the host for it, and ends with its status. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "guest-init/cgroup.h"
#include "guest-init/container/steps.h"
#include "guest-init/setting.h"

#include <linux/sched.h>

#define CONTAINER_CGROUP CGROUP_MOUNT "/container"
#define PID_FILE "/dev/container.pid"
#define SIGNALED_STATUS_BASE 128

static int host = -1;
static step_taker *take_steps;
static pid_t process;    /* 0 in the process itself, and before there is one */
static int process_link; /* a socket between the two, which the exec closes */

static int open_cgroup(void)
{
    mkdir(CONTAINER_CGROUP, 0755);
    return open(CONTAINER_CGROUP, O_DIRECTORY | O_CLOEXEC);
}

bool set_limit(const char *const *arguments)
{
    AUTO_CLOSE int cgroup = open_cgroup();
    return setting_write(cgroup, arguments[0], arguments[1]) ||
           step_failed("cannot set %s to %s", arguments[0], arguments[1]);
}

static bool answer(int socket, bool succeeded)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&text, succeeded ? "" : step_failure());
    return container_send(socket, &text, DEADLINE_NEVER) && succeeded;
}

/* Passes on what the process says of its own steps. */
static bool relay_answer(void)
{
    AUTO_BUFFER struct buffer text = {0};
    bool is_received = container_receive(process_link, &text, DEADLINE_NEVER);
    errno = 0;
    if (!is_received)
        step_failed("the process was killed as it started, perhaps for its memory limit");
    else if (text.length > 0)
        step_failed("%s", buffer_text(&text));
    return answer(host, is_received && text.length == 0);
}

static noreturn void exit_as(int status)
{
    AUTO_CLOSE int cgroup = open_cgroup();
    if (WIFSIGNALED(status) && setting_read(cgroup, "memory.events", "oom_kill ") > 0) {
        errno = 0;
        answer(host, step_failed(CONTAINER_OUT_OF_MEMORY));
    }
    pod_init_end();
    _exit(WIFSIGNALED(status) ? SIGNALED_STATUS_BASE + WTERMSIG(status) : WEXITSTATUS(status));
}

static void obey_host(void)
{
    AUTO_BUFFER struct buffer message = {0};
    if (!container_receive(host, &message, DEADLINE_NEVER)) {
        kill(process, SIGKILL);
        _exit(EXIT_FAILURE);
    }
    bool succeeded = take_steps(&message);
    if (!starts_with(buffer_text(&message), STEP_SIGNAL))
        answer(host, succeeded);
}

static noreturn void watch_process(void)
{
    sigset_t ended;
    sigemptyset(&ended);
    sigaddset(&ended, SIGCHLD);
    struct pollfd watched[] = {{.fd = host, .events = POLLIN},
                               {.fd = signalfd(-1, &ended, SFD_NONBLOCK), .events = POLLIN}};
    if (!relay_answer())
        _exit(EXIT_FAILURE);
    for (;;) {
        int status;
        struct signalfd_siginfo unused;
        while (read(watched[1].fd, &unused, sizeof unused) > 0)
            continue;
        if (waitpid(process, &status, WNOHANG) == process)
            exit_as(status);
        if (poll(watched, COUNT_OF(watched), -1) > 0 && watched[0].revents)
            obey_host();
    }
}

/* Returns in the new process alone, unless there is none. */
static bool fork_process(uint64_t namespaces)
{
    int pair[2];
    AUTO_CLOSE int cgroup = open_cgroup();
    struct clone_args arguments = {.flags = CLONE_INTO_CGROUP | namespaces,
                                   .exit_signal = SIGCHLD,
                                   .cgroup = (uint64_t)cgroup};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ||
        (process = (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments)) < 0)
        return step_failed("cannot start a process");
    process_link = pair[process == 0];
    close(pair[process != 0]);
    if (process > 0) {
        if (namespaces && mknod(PID_FILE, S_IFREG | S_IRUSR, 0) == 0)
            setting_write_number(AT_FDCWD, PID_FILE, (uint64_t)process);
        watch_process();
    }
    close(host);
    host = process_link;
    setsid();
    return !isatty(STDIN_FILENO) || ioctl(STDIN_FILENO, TIOCSCTTY, 1) == 0 ||
           step_failed("cannot take the terminal");
}

bool create_container(const char *const *arguments)
{
    (void)arguments;
    bool is_first = !pod_init_is_wanted();
    return ports_start() && (is_first || pod_init_start()) &&
           fork_process((is_first ? CLONE_NEWPID : 0) | CLONE_NEWNS | CLONE_NEWCGROUP) &&
           filesystem_begin();
}

bool join_container(const char *const *arguments)
{
    (void)arguments;
    AUTO_CLOSE int first = (int)syscall(SYS_pidfd_open, setting_read(AT_FDCWD, PID_FILE, ""), 0);
    if (syscall(SYS_setns, first, CLONE_NEWPID) < 0)
        return step_failed("container not running");
    return fork_process(0) && (syscall(SYS_setns, first, CLONE_NEWNS | CLONE_NEWCGROUP) == 0 ||
                               step_failed("cannot enter the container"));
}

/* Returns once the program runs, so that a signal cannot reach the process before that. */
bool start_process(const char *const *arguments)
{
    (void)arguments;
    char byte = 0;
    if (!io_send_all(process_link, &byte, sizeof byte, DEADLINE_NEVER))
        return step_failed("cannot start the process");
    io_receive_all(process_link, &byte, sizeof byte, DEADLINE_NEVER);
    return true;
}

bool signal_process(const char *const *arguments)
{
    return kill(process, (int)step_number(arguments[0])) == 0;
}

bool signal_all(const char *const *arguments)
{
    char line[NUMBER_SIZE];
    FILE *members = fopen(CONTAINER_CGROUP "/cgroup.procs", "re");
    while (members && fgets(line, sizeof line, members))
        kill((pid_t)step_number(line), (int)step_number(arguments[0]));
    return members && fclose(members) == 0;
}

noreturn void supervise(int control, step_taker *taker)
{
    static struct buffer first_message;
    sigset_t signals;
    char start;
    host = control;
    take_steps = taker;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    /* Only the new process gets to the end of these steps, and its host is its parent. */
    bool is_ready = container_receive(host, &first_message, DEADLINE_NEVER) &&
                    take_steps(&first_message) && process_find_program();
    if (!answer(host, is_ready) || !io_receive_all(host, &start, sizeof start, DEADLINE_NEVER))
        _exit(EXIT_FAILURE);
    sigemptyset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    process_execute();
}
