/* A peer's process. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "dev/bench/peer/peer.h"

#define LOG_TAIL 400

int32_t start_process(struct peer *peer, const char *const *argv, thaw_error *error)
{
    int ends[2];
    AUTO_CLOSE int log = open(LOG_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE);
    if (log < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, "cannot prepare for %s", argv[0]);
    AUTO_CLOSE int theirs = ends[1];
    peer->console = ends[0];
    peer->control = -1;
    struct spawn program = {.path = argv[0],
                            .argv = argv,
                            .environment = environ,
                            .fds = {theirs, theirs, log},
                            .fd_count = STDERR_FILENO + 1,
                            .death_signal = SIGKILL};
    return spawn(&program, &peer->pid, &peer->ended, error);
}

int await_process(struct peer *peer)
{
    int status = -1;
    waitpid(peer->pid, &status, 0);
    peer->pid = 0;
    close_fd(&peer->ended);
    close_fd(&peer->console);
    close_fd(&peer->control);
    return status;
}

int32_t fail_with_log(const char *what, thaw_error *error)
{
    char tail[LOG_TAIL + 1] = "";
    AUTO_CLOSE int log = open(LOG_FILE, O_RDONLY | O_CLOEXEC);
    off_t size = lseek(log, 0, SEEK_END);
    if (pread(log, tail, LOG_TAIL, MAX(size - LOG_TAIL, 0)) <= 0)
        return fail(error, THAW_E_MONITOR, "%s", what);
    return fail(error, THAW_E_MONITOR, "%s: %s", what, tail);
}

int32_t await_input(struct peer *peer, int fd, thaw_error *error)
{
    struct pollfd watched[] = {{.fd = fd, .events = POLLIN}, {.fd = peer->ended, .events = POLLIN}};
    poll(watched, COUNT_OF(watched), PATIENCE_MS);
    if (watched[0].revents)
        return THAW_OK;
    return fail_with_log(watched[1].revents ? "the peer ended" : "the peer fell silent", error);
}
