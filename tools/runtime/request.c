#include "tools/runtime/request.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tools/runtime/task.h"

/* A socket's address is short, so it leads through a descriptor of the folder. */
static int open_socket(const char *path, bool listens)
{
    path_t copy;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_CLOSE int folder = open(dirname(path_format(copy, "%s", path)), O_PATH | O_CLOEXEC);
    if (folder < 0)
        return -1;
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", folder,
             basename(path_format(copy, "%s", path)));
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool is_open = listens ? bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                                 listen(fd, SOMAXCONN) == 0
                           : connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
    return is_open ? take_fd(&fd) : -1;
}

int unix_connect(const char *path)
{
    return open_socket(path, false);
}

int unix_listen(const char *path)
{
    return open_socket(path, true);
}

int32_t outcome_send(int socket, int32_t status, const thaw_error *error)
{
    thaw_error outcome = {.code = status};
    if (status != THAW_OK)
        snprintf(outcome.message, sizeof outcome.message, "%s", error->message);
    io_send_all(socket, &outcome, sizeof outcome, DEADLINE_NEVER);
    return status;
}

static int32_t fail_unreachable(thaw_error *error)
{
    return fail(error, THAW_E_STOPPED, "container not running: its process on the host has ended");
}

int32_t outcome_receive(int socket, deadline_t deadline, thaw_error *error)
{
    thaw_error outcome;
    if (!io_receive_all(socket, &outcome, sizeof outcome, deadline))
        return fail_unreachable(error);
    return outcome.code == THAW_OK ? THAW_OK : fail(error, outcome.code, "%s", outcome.message);
}

int32_t request_send(const struct container *container, struct request request,
                     const struct buffer *steps, deadline_t deadline, int *connection,
                     thaw_error *error)
{
    static const int streams[STREAM_COUNT] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
    static const struct buffer no_steps;
    path_t path;
    AUTO_CLOSE int keeper = unix_connect(path_format(path, "%s/" SOCKET_FILE, container->path));
    if (keeper < 0 ||
        !io_send_message(keeper, &request, sizeof request, streams,
                         request.type == REQUEST_EXEC ? STREAM_COUNT : 0, deadline) ||
        !container_send(keeper, steps ?: &no_steps, deadline))
        return fail_unreachable(error);
    TRY(outcome_receive(keeper, deadline, error));
    if (connection)
        *connection = take_fd(&keeper);
    return THAW_OK;
}

int32_t request_plain(struct invocation *cli, unsigned allowed, enum request_type type,
                      struct container *container, thaw_error *error)
{
    TRY(container_open(container, runtime_of(cli), cli->operands.words[0], allowed, error));
    return request_send(container, (struct request){.type = type}, NULL, DEADLINE_NEVER, NULL,
                        error);
}

int32_t fork_with_link(pid_t *pid, int *link, thaw_error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 || (*pid = fork()) < 0)
        return fail_errno(error, "cannot start a process");
    *link = pair[*pid == 0];
    close(pair[*pid != 0]);
    if (*pid == 0)
        setsid();
    return THAW_OK;
}
