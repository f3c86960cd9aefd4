#include "guest-init/program.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/util.h"

#define STANDARD_STREAMS 3
#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80
/* A terminal cannot say how much it holds, but it is less than this. */
#define TERMINAL_BACKLOG_MAX (128 * KIB)

/* With its header, a full chunk is exactly one vsock packet. */
static uint8_t chunk[GUEST_CHUNK_SIZE];

static int null_device(void)
{
    static int fd = -1;
    if (fd < 0)
        fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    return fd;
}

/* Only init's end does not block. */
static bool open_pipe(struct source *ours, bool we_write, int *theirs)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    ours->fd = ends[we_write];
    *theirs = ends[!we_write];
    return fcntl(ours->fd, F_SETFL, O_NONBLOCK) == 0;
}

static bool open_pipes(struct program *program, bool with_input, int fds[STANDARD_STREAMS])
{
    if (with_input ? !open_pipe(&program->input, true, &fds[0])
                   : (fds[0] = fcntl(null_device(), F_DUPFD_CLOEXEC, 0)) < 0)
        return false;
    return open_pipe(&program->outputs[0], false, &fds[1]) &&
           open_pipe(&program->outputs[1], false, &fds[2]);
}

/* Otherwise the erase key would take back one byte of a character. */
static bool expect_utf8(int terminal)
{
    struct termios settings;
    if (tcgetattr(terminal, &settings) < 0)
        return false;
    settings.c_iflag |= IUTF8;
    return tcsetattr(terminal, TCSANOW, &settings) == 0;
}

static bool open_terminal(struct program *program, const struct guest_frame *request,
                          int fds[STANDARD_STREAMS])
{
    int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    program->outputs[0].fd = master;
    if (master < 0 || unlockpt(master) < 0)
        return false;
    program->input.fd = fcntl(master, F_DUPFD_CLOEXEC, 0);
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        fds[i] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
        if (fds[i] < 0)
            return false;
    }
    return expect_utf8(fds[0]) && program_resize(program, request);
}

static noreturn void become_program(const struct program *program,
                                    const struct program_options *options, int *fds, int report)
{
    size_t count = STANDARD_STREAMS;
    for (size_t i = 0; i < options->extra_count; i++)
        fds[count++] = options->extra_fds[i];
    fds[count] = report;
    if (!child_keep_only(fds, count + 1) || fcntl((int)count, F_SETFD, FD_CLOEXEC) < 0 ||
        (program->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
        _exit(1);
    launch(options->request, options->argv, (int)count);
}

static void close_streams(struct program *program)
{
    source_close(&program->report);
    source_close(&program->input);
    for (size_t i = 0; i < PROGRAM_OUTPUTS; i++)
        source_close(&program->outputs[i]);
}

bool program_start(struct program *program, const struct program_options *options,
                   struct owner owner)
{
    uint64_t flags = guest_number(options->request, TAG_FLAGS);
    struct source closed = {.fd = -1, .owner = owner};
    *program = (struct program){.report = closed, .input = closed, .outputs = {closed, closed}};
    program->terminal = flags & GUEST_EXEC_PTY;

    int fds[CHILD_FDS_MAX] = {-1, -1, -1};
    AUTO_CLOSE int report = -1;
    bool opened = open_pipe(&program->report, false, &report) &&
                  (program->terminal ? open_terminal(program, options->request, fds)
                                     : open_pipes(program, flags & GUEST_EXEC_STDIN, fds));
    pid_t pid = opened ? child_fork(&program->child, options->victim, owner) : -1;
    if (pid == 0)
        become_program(program, options, fds, report);
    for (int i = 0; i < STANDARD_STREAMS; i++)
        close_fd(&fds[i]);
    if (pid < 0)
        close_streams(program);
    source_want(&program->report, EPOLLIN);
    return pid > 0;
}

bool program_settled(struct program *program)
{
    if (program->report.fd >= 0 && (source_take(&program->report) || program->child.ended)) {
        struct launch_failure failure;
        if (read(program->report.fd, &failure, sizeof failure) == sizeof failure) {
            failure.message[sizeof failure.message - 1] = '\0';
            program->failure = malloc(sizeof failure);
            if (program->failure)
                *program->failure = failure;
        }
        source_close(&program->report);
    }
    return program->report.fd < 0;
}

void program_mark_output(struct program *program)
{
    for (size_t i = 0; i < PROGRAM_OUTPUTS; i++) {
        int waiting = 0;
        if (program->outputs[i].fd >= 0 && program->terminal)
            waiting = TERMINAL_BACKLOG_MAX;
        else if (program->outputs[i].fd >= 0)
            ioctl(program->outputs[i].fd, FIONREAD, &waiting);
        program->owed[i] = (size_t)waiting;
    }
}

bool program_owes_output(const struct program *program)
{
    return program->owed[0] > 0 || program->owed[1] > 0;
}

bool program_read(struct program *program, bool only_owed, struct guest_frame *output)
{
    uint8_t *data = chunk + GUEST_HEADER_SIZE;
    for (uint32_t i = 0; i < PROGRAM_OUTPUTS; i++) {
        struct source *source = &program->outputs[i];
        size_t *owed = &program->owed[i];
        if (*owed == 0 && (only_owed || !source_take(source)))
            continue;
        size_t room = sizeof chunk - GUEST_HEADER_SIZE;
        ssize_t count = read(source->fd, data, *owed ? MIN(*owed, room) : room);
        if (count > 0) {
            *owed -= MIN(*owed, (size_t)count);
            *output = (struct guest_frame){GUEST_STDOUT + i, (uint32_t)count, data};
            return true;
        }
        *owed = 0;
        if (count == 0 || errno != EAGAIN)
            source_close(source);
    }
    return false;
}

void program_want_output(struct program *program, bool wanted)
{
    for (size_t i = 0; i < PROGRAM_OUTPUTS; i++)
        source_want(&program->outputs[i], wanted ? EPOLLIN : 0);
}

bool program_resize(const struct program *program, const struct guest_frame *request)
{
    struct winsize size = {
        .ws_row = (uint16_t)guest_number(request, TAG_ROWS) ?: DEFAULT_ROWS,
        .ws_col = (uint16_t)guest_number(request, TAG_COLUMNS) ?: DEFAULT_COLUMNS,
    };
    return program->terminal && ioctl(program->input.fd, TIOCSWINSZ, &size) == 0;
}

static void discard(void *self)
{
    struct source *sink = self;
    ssize_t count = read(sink->fd, chunk, sizeof chunk);
    if (count == 0 || (count < 0 && errno != EAGAIN)) {
        source_close(sink);
        free(sink);
    }
}

static void keep_draining(struct source *output)
{
    struct source *sink = output->fd >= 0 ? malloc(sizeof *sink) : NULL;
    if (!sink)
        return;
    source_want(output, 0);
    *sink = (struct source){.fd = take_fd(&output->fd), .owner = {discard, sink}};
    source_want(sink, EPOLLIN);
}

void program_close(struct program *program)
{
    /* A terminal hangs up instead. */
    for (size_t i = 0; i < PROGRAM_OUTPUTS && !program->terminal; i++)
        keep_draining(&program->outputs[i]);
    close_streams(program);
    free(TAKE_POINTER(program->failure));
    child_release(&program->child);
}
