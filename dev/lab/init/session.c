/* Serves one caller: runs its command, and reports the end of it. */
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "dev/lab/init/init.h"

enum {
    CONNECTION_GRACE_MS = 1000,
    CALLER_HAS_GONE = -1
};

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

static void start_job(struct link *caller, const void *payload, size_t length)
{
    struct lab_job *job = memcpy(allocate(length), payload, length);
    command = (struct command){.job = job, .groups = (const gid_t *)(job + 1)};
    char *cursor = (char *)(command.groups + job->group_count);
    command.directory = take_string(&cursor);
    command.argv = take_strings(&cursor, job->argument_count);
    command.variables = take_strings(&cursor, job->variable_count);

    /* Set on the kernel's command line when the lab's CPU cannot run the host's programs. */
    const char *user_space = getenv("LAB_USR");
    system_set_clock(job);
    if (getpid() == 1)
        system_adopt(job, user_space);
    if (job->argument_count == 0)
        return;
    set_variables(user_space != NULL);
    command_start(&command, caller);
    link_send(caller, (struct link_frame){.type = LINK_STARTED}, NULL);
}

/* A refused connection needs no care: reading and writing it fail, which closes the caller's. */
static void connect_stream(struct link *caller, uint32_t stream, uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    int fd = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
    (void)connect(fd, (struct sockaddr *)&address, sizeof address);
    link_add_stream(caller, stream, fd, must(dup(fd), "dup"));
}

/* A terminal's signals go to a whole job, the others to one process. */
static void pass_signal(int signal)
{
    bool whole_job = signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
    kill(whole_job ? -command.pid : command.pid, signal);
}

void session_obey(void *owner, const struct link_frame *frame, const void *payload)
{
    struct link *caller = owner;
    if (frame->type == LINK_HELLO)
        link_send(caller, *frame, NULL);
    else if (frame->type == LINK_JOB)
        start_job(caller, payload, frame->length);
    else if (frame->type == LINK_SIGNAL)
        pass_signal((int)frame->value);
    else if (frame->type == LINK_RESIZE)
        ioctl(command.terminal, TIOCSWINSZ, payload);
    else if (frame->type == LINK_CONNECT)
        connect_stream(caller, frame->stream, frame->value);
}

int watch_children(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    int children = must(signalfd(-1, &blocked, 0), "signalfd");
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    return children;
}

bool step_until_child_ends(struct link *link, int children)
{
    struct pollfd child = {children, POLLIN, 0};
    struct signalfd_siginfo info;
    link_step(link, &child, 1, -1);
    return child.revents && must(read(children, &info, sizeof info), "signalfd");
}

bool session_has_command(void)
{
    return command.pid > 0;
}

static int serve_until_exit(struct link *caller, int children)
{
    while (!caller->broken) {
        if (!step_until_child_ends(caller, children))
            continue;
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (pid == command.pid)
                return WIFEXITED(status) ? WEXITSTATUS(status) : LAB_SIGNALLED + WTERMSIG(status);
        }
    }
    return CALLER_HAS_GONE;
}

static void finish(struct link *caller, int status)
{
    /* Only writes through shared mappings can still be on their way to the host. */
    must(syncfs(must(open("/", O_RDONLY), "/")), "syncfs");
    caller->draining = true;
    link_close_sinks(caller);
    while (!caller->broken && link_has_streams(caller, UINT32_MAX)) {
        bool moved = link_step(caller, NULL, 0, CONNECTION_GRACE_MS);
        if (!moved && !link_has_streams(caller, LINK_FIRST_CONNECTION))
            break;
    }
    link_send(caller, (struct link_frame){.type = LINK_EXIT, .value = status}, NULL);
    while (!caller->broken && caller->outgoing.length > 0)
        link_step(caller, NULL, 0, -1);
}

void session_serve(struct link *caller, int children, bool is_alone)
{
    int status = serve_until_exit(caller, children);
    if (is_alone)
        kill(-1, SIGKILL);
    else if (status == CALLER_HAS_GONE && session_has_command())
        kill(-command.pid, SIGKILL);
    if (status != CALLER_HAS_GONE)
        finish(caller, status);
}
