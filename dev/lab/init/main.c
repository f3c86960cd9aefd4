/* PID 1 of the lab: boots, waits to be saved and resumed, runs one command, reports its end. */
#include <fcntl.h>
#include <glob.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "dev/lab/init/init.h"

enum {
    PORT_POLL_US = 10 * 1000,
    CONNECTION_GRACE_MS = 1000
};

static struct link caller;
static struct command command;

static char *take_string(char **cursor)
{
    char *string = *cursor;
    *cursor += strlen(string) + 1;
    return string;
}

static char **take_strings(char **cursor, uint32_t count)
{
    char **strings = allocate((count + 1) * sizeof *strings);
    for (uint32_t i = 0; i < count; i++)
        strings[i] = take_string(cursor);
    return strings;
}

static void set_variables(bool foreign)
{
    environ = command.variables;
    setenv("THAW_IN_LAB", "1", true);
    setenv("THAW_SCRATCH_DIR", LAB_SCRATCH_DIR, true);
    /* The caller's own folders hold programs for another CPU. */
    if (foreign)
        setenv("PATH", "/usr/sbin:/usr/bin", true);
    command.variables = environ;
}

static void start_job(const void *payload, size_t length)
{
    static struct buffer copy;
    buffer_add(&copy, payload, length);
    command.job = (const struct lab_job *)copy.data;
    command.groups = (const gid_t *)(command.job + 1);
    char *cursor = (char *)(command.groups + command.job->group_count);
    command.directory = take_string(&cursor);
    command.argv = take_strings(&cursor, command.job->argument_count);
    command.variables = take_strings(&cursor, command.job->variable_count);

    /* Set on the kernel's command line when the lab's CPU cannot run the host's programs. */
    const char *user_space = getenv("LAB_USR");
    system_adopt(command.job, user_space);
    set_variables(user_space != NULL);
    command_start(&command, &caller);
    link_send(&caller, (struct link_frame){.type = LINK_STARTED}, NULL);
}

/* A refused connection needs no care: reading and writing it fail, which closes the caller's. */
static void connect_stream(uint32_t stream, uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    int fd = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
    (void)connect(fd, (struct sockaddr *)&address, sizeof address);
    link_add_stream(&caller, stream, fd, must(dup(fd), "dup"));
}

/* A terminal's signals go to a whole job, the others to one process. */
static void pass_signal(int signal)
{
    bool whole_job = signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
    kill(whole_job ? -command.pid : command.pid, signal);
}

static void on_message(void *owner, const struct link_frame *frame, const void *payload)
{
    (void)owner;
    if (frame->type == LINK_HELLO)
        link_send(&caller, *frame, NULL);
    else if (frame->type == LINK_JOB)
        start_job(payload, frame->length);
    else if (frame->type == LINK_SIGNAL)
        pass_signal((int)frame->value);
    else if (frame->type == LINK_RESIZE)
        ioctl(command.terminal, TIOCSWINSZ, payload);
    else if (frame->type == LINK_CONNECT)
        connect_stream(frame->stream, frame->value);
}

/* The kernel adds the port, and then learns that it is connected, in the background. */
static int open_port(void)
{
    glob_t ports;
    while (glob("/dev/vport*", 0, NULL, &ports) != 0)
        usleep(PORT_POLL_US);
    struct pollfd port = {must(open(ports.gl_pathv[0], O_RDWR | O_NONBLOCK), "the port"), 0, 0};
    globfree(&ports);
    while (poll(&port, 1, 0) != 0)
        usleep(PORT_POLL_US);
    return port.fd;
}

static int serve_until_exit(int children)
{
    for (;;) {
        struct pollfd child = {children, POLLIN, 0};
        link_step(&caller, &child, 1, -1);
        if (!child.revents)
            continue;
        struct signalfd_siginfo info;
        must(read(children, &info, sizeof info), "signalfd");
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (pid == command.pid)
                return WIFEXITED(status) ? WEXITSTATUS(status) : LAB_SIGNALLED + WTERMSIG(status);
        }
    }
}

static void finish(int status)
{
    kill(-1, SIGKILL);
    /* Only writes through shared mappings can still be on their way to the host. */
    must(syncfs(must(open("/", O_RDONLY), "/")), "syncfs");
    caller.draining = true;
    link_close_sinks(&caller);
    while (link_has_streams(&caller, UINT32_MAX)) {
        bool moved = link_step(&caller, NULL, 0, CONNECTION_GRACE_MS);
        if (!moved && !link_has_streams(&caller, LINK_FIRST_CONNECTION))
            break;
    }
    link_send(&caller, (struct link_frame){.type = LINK_EXIT, .value = status}, NULL);
}

int main(void)
{
    if (getpid() != 1) {
        fputs("This is the lab's init, which only `thaw lab` can start.\n", stderr);
        return EXIT_FAILURE;
    }
    memory_exit_on_failure(LAB_FAILED);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    int children = must(signalfd(-1, &blocked, 0), "signalfd");

    system_boot();
    caller = (struct link){.fd = open_port(), .on_message = on_message};
    fputs("lab init: ready\n", stderr); /* machine.sh saves the machine on reading this */

    finish(serve_until_exit(children));
    for (;;)
        link_step(&caller, NULL, 0, -1);
}
