/* Starts the caller's command, as the caller. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dev/lab/init/init.h"

enum {
    STDIO_COUNT = 3
};

/* Returns the side that the command gets. */
static int open_terminal(struct command *command)
{
    int slave;
    must(openpty(&command->terminal, &slave, NULL, NULL, &command->job->window), "openpty");
    must(fchown(slave, command->job->uid, command->job->gid), "the terminal's owner");
    if (command->job->stdio[STDIN_FILENO] != LAB_TERMINAL) {
        /* The caller's terminal is not raw, and so does the line endings itself. */
        struct termios mode;
        must(tcgetattr(slave, &mode), "tcgetattr");
        mode.c_oflag &= ~OPOST;
        must(tcsetattr(slave, TCSANOW, &mode), "tcsetattr");
    }
    return slave;
}

/* Makes the stream for one of stdio's descriptors, and returns the command's end. */
static int open_stream(struct command *command, struct link *link, int number, int *slave)
{
    bool is_input = number == STDIN_FILENO;
    int ours, theirs;
    if (command->job->stdio[number] == LAB_TERMINAL) {
        if (*slave < 0)
            *slave = open_terminal(command);
        ours = must(dup(command->terminal), "dup");
        theirs = must(dup(*slave), "dup");
    } else {
        int ends[2];
        must(pipe(ends), "pipe");
        /* Or the command could not open /dev/stdout. */
        must(fchown(ends[0], command->job->uid, command->job->gid), "a pipe's owner");
        ours = ends[is_input];
        theirs = ends[!is_input];
    }
    must(fcntl(ours, F_SETFL, O_NONBLOCK), "fcntl");
    link_add_stream(link, number, is_input ? -1 : ours, is_input ? ours : -1);
    return theirs;
}

static void give_up(const char *what, int status)
{
    fprintf(stderr, "thaw lab: %s: %s\n", what, strerror(errno));
    _exit(status);
}

static void become_command(const struct command *command, const int stdio[STDIO_COUNT])
{
    const struct lab_job *job = command->job;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    for (int number = 0; number < STDIO_COUNT; number++)
        dup2(stdio[number], number);
    close_range(STDIO_COUNT, ~0U, 0);
    if (job->stdio[STDIN_FILENO] == LAB_TERMINAL)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);

    umask(job->umask);
    if (chdir(command->directory) != 0)
        give_up(command->directory, LAB_FAILED);
    if (setgroups(job->group_count, command->groups) || setgid(job->gid) || setuid(job->uid))
        give_up("cannot become the user", LAB_FAILED);
    environ = command->variables;
    execvp(command->argv[0], command->argv);
    give_up(command->argv[0], errno == ENOENT ? LAB_NOT_FOUND : LAB_CANNOT_RUN);
}

void command_start(struct command *command, struct link *link)
{
    int stdio[STDIO_COUNT], slave = -1;
    command->terminal = -1;
    for (int number = 0; number < STDIO_COUNT; number++) {
        if (number == STDERR_FILENO && command->job->stdio[number] == LAB_SAME_AS_STDOUT)
            stdio[number] = must(dup(stdio[STDOUT_FILENO]), "dup");
        else
            stdio[number] = open_stream(command, link, number, &slave);
    }
    /* This closes once the command has its own process group, which signals are sent to. */
    int started[2];
    must(pipe(started), "pipe");
    command->pid = must(fork(), "fork");
    if (command->pid == 0)
        become_command(command, stdio);
    close(started[1]);
    char nothing;
    must(read(started[0], &nothing, sizeof nothing), "waiting for the command");
    close(started[0]);

    for (int number = 0; number < STDIO_COUNT; number++)
        close(stdio[number]);
    if (slave >= 0)
        close(slave);
}
