/* Stands in for the command on the host: its stdio, its signals, its ports and its status. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "base/files.h"
#include "base/io.h"
#include "dev/lab/caller.h"
#include "dev/lab/kept.h"

enum {
    RUNNING = -1,
    CONNECTION_GRACE_MS = 1000
};

struct session {
    const struct lab_options *options;
    char *const *argv;
    char directory[PATH_MAX];
    struct lab_job job;
    struct link link;
    int status;
    bool greeted, started;
    bool abandoned; /* by a signal that the command cannot be given */
    int terminal;   /* one of stdio, or -1 */
    bool is_raw;
    struct termios cooked;
    uint32_t next_stream;
    /* Signals, then a listener for each forwarded port. */
    struct pollfd watched[1 + LAB_MAX_FORWARDS];
    size_t watched_count;
};

/* The lab has one terminal. It takes the keyboard only if nothing else in a pipeline needs it. */
static void choose_stdio(struct session *session)
{
    uint32_t *stdio = session->job.stdio;
    session->terminal = isatty(STDOUT_FILENO) ? STDOUT_FILENO : -1;
    if (session->terminal < 0 && isatty(STDERR_FILENO))
        session->terminal = STDERR_FILENO;
    if (session->terminal >= 0) {
        stdio[session->terminal] = LAB_TERMINAL;
        ioctl(session->terminal, TIOCGWINSZ, &session->job.window);
    }
    if (are_same_file(STDOUT_FILENO, STDERR_FILENO))
        stdio[STDERR_FILENO] = LAB_SAME_AS_STDOUT;
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    bool in_background = foreground > 0 && foreground != getpgrp();
    if (session->terminal == STDOUT_FILENO && isatty(STDIN_FILENO) && !in_background)
        stdio[STDIN_FILENO] = LAB_TERMINAL;
}

static int copy_of(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void join_stdio(struct session *session)
{
    if (session->job.stdio[STDIN_FILENO] == LAB_TERMINAL &&
        tcgetattr(STDIN_FILENO, &session->cooked) == 0) {
        struct termios raw = session->cooked;
        cfmakeraw(&raw);
        session->is_raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
    }
    link_add_stream(&session->link, STDIN_FILENO, copy_of(STDIN_FILENO), -1);
    link_add_stream(&session->link, STDOUT_FILENO, -1, copy_of(STDOUT_FILENO));
    if (session->job.stdio[STDERR_FILENO] != LAB_SAME_AS_STDOUT)
        link_add_stream(&session->link, STDERR_FILENO, -1, copy_of(STDERR_FILENO));
}

static void on_message(void *owner, const struct link_frame *frame, const void *payload)
{
    struct session *session = owner;
    (void)payload;
    if (frame->type == LINK_HELLO) {
        session->greeted = true;
        /* Only now, since the job carries the time. */
        lab_send_job(&session->link, &session->job, session->options, session->directory,
                     session->argv);
    } else if (frame->type == LINK_STARTED) {
        session->started = true;
        join_stdio(session);
    } else if (frame->type == LINK_EXIT) {
        session->status = (int)frame->value;
        link_close_sources(&session->link);
    }
}

static void on_signal(struct session *session)
{
    struct signalfd_siginfo info;
    if (read(session->watched[0].fd, &info, sizeof info) != sizeof info)
        return;
    struct winsize *window = &session->job.window;
    if (info.ssi_signo == SIGWINCH) {
        struct link_frame frame = {.type = LINK_RESIZE, .length = sizeof *window};
        if (ioctl(session->terminal, TIOCGWINSZ, window) == 0)
            link_send(&session->link, frame, window);
    } else if (session->started && session->status == RUNNING) {
        struct link_frame frame = {.type = LINK_SIGNAL, .value = info.ssi_signo};
        link_send(&session->link, frame, NULL);
    } else {
        session->status = LAB_SIGNALLED + (int)info.ssi_signo;
        session->abandoned = true;
    }
}

static void relay(struct session *session)
{
    struct link *link = &session->link;
    link_send(link, (struct link_frame){.type = LINK_HELLO}, NULL);
    while (!link->broken && !session->abandoned) {
        bool running = session->status == RUNNING;
        if (!running && !link_has_streams(link, UINT32_MAX))
            break;
        size_t count = session->started && running ? session->watched_count : 1;
        bool moved =
            link_step(link, session->watched, count, running ? LINK_NUDGE_MS : CONNECTION_GRACE_MS);
        if (!moved && running && session->started)
            link_send(link, (struct link_frame){.type = LINK_NUDGE}, NULL);
        if (!moved && !running && !link_has_streams(link, LINK_FIRST_CONNECTION))
            break;
        if (session->watched[0].revents)
            on_signal(session);
        for (size_t i = 1; i < count; i++) {
            if (session->watched[i].revents)
                lab_forward(link, session->watched[i].fd, session->options->forwards[i - 1],
                            session->next_stream++);
        }
    }
    if (session->is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &session->cooked);
}

static bool watch(struct session *session, int fd)
{
    if (fd >= 0)
        session->watched[session->watched_count++] = (struct pollfd){fd, POLLIN, 0};
    return fd >= 0;
}

static int32_t use_private_lab(struct session *session, const char *support, thaw_error *error)
{
    struct lab_options options = *session->options;
    struct lab_machine machine;
    options.tenancy = LAB_PRIVATE;
    for (uint32_t i = 0; i < options.forward_count; i++) {
        if (!watch(session, lab_listen(options.forwards[i])))
            return fail_system(error, "cannot listen on port %u", options.forwards[i]);
    }
    TRY(lab_machine_start(&machine, support, &options, &session->link.fd, error));
    relay(session);
    return lab_machine_stop(&machine, session->status == RUNNING, error);
}

static int32_t use_kept_lab(struct session *session, bool is_new, thaw_error *error)
{
    relay(session);
    /* The keeper hangs up once the lab and its ports are free for the next command. */
    if (!session->abandoned)
        io_wait(session->link.fd, POLLRDHUP, deadline_after_ms(LAB_GREETING_TIMEOUT_MS));
    /* A keeper has its first caller's stderr until the machine is up. */
    bool has_explained = is_new && !session->greeted;
    if (session->status != RUNNING || has_explained)
        return THAW_OK;
    return fail(error, THAW_E_SYSTEM, LAB_STOPPED_EARLY);
}

static int32_t run_session(struct session *session, const sigset_t *passed, thaw_error *error)
{
    AUTO_FREE char *support = NULL;
    bool is_new = false;
    if (!getcwd(session->directory, sizeof session->directory))
        return fail_system(error, "cannot name the current directory");
    if (!watch(session, signalfd(-1, passed, SFD_CLOEXEC | SFD_NONBLOCK)))
        return fail_system(error, "cannot watch for signals");
    TRY(thaw_support_dir(&support, error));
    choose_stdio(session);

    session->link = (struct link){.fd = -1, .on_message = on_message, .owner = session};
    if (session->options->tenancy != LAB_PRIVATE)
        TRY(lab_join(support, session->options, &session->link.fd, &is_new, error));
    int32_t code = session->link.fd >= 0 ? use_kept_lab(session, is_new, error)
                                         : use_private_lab(session, support, error);
    link_close(&session->link);
    return code;
}

int32_t lab_run(const struct lab_options *options, char *const argv[], int *status,
                thaw_error *error)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    sigset_t passed, blocked;
    sigemptyset(&passed);
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action;
        /* nohup must hold for the command too. */
        if (signals[i] != SIGHUP || sigaction(SIGHUP, NULL, &action) ||
            action.sa_handler != SIG_IGN)
            sigaddset(&passed, signals[i]);
    }
    /* These two become errors of write and read. */
    blocked = passed;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGTTIN);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGPIPE, SIG_DFL); /* for the pipelines in the machine's scripts */
    setenv(LAB_CLOCK_VARIABLE, options->clock ?: LAB_CLOCK_WALL, true);

    struct session session = {
        .options = options,
        .argv = argv,
        .status = RUNNING,
        .next_stream = LINK_FIRST_CONNECTION,
    };
    int32_t code = run_session(&session, &passed, error);
    for (size_t i = 0; i < session.watched_count; i++)
        close(session.watched[i].fd);
    *status = session.status == RUNNING ? LAB_FAILED : session.status;
    return error_prefix(error, code, "lab");
}
