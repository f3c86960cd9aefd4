/* thaw-share serves one folder or file of the host to one guest, from a jail. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/confine.h"
#include "base/io.h"
#include "base/memory.h"
#include "share/changes.h"
#include "share/jail.h"
#include "wire/monitor.h"

#define RECEIVE_SIZE (256 * KIB)

/* The library has found another file under the shared one's name. */
static bool take_new_file(struct server *server)
{
    char unused;
    int fd = -1;
    size_t count = 1;
    if (io_receive_message(HELPER_CONTROL_FD, &unused, sizeof unused, &fd, &count) <= 0 || !count)
        return false;
    close(server->root);
    server->root = fd;
    server->next_poll = 0;
    return true;
}

static bool take_requests(struct server *server, struct buffer *input, int stream)
{
    ssize_t count = recv(stream, buffer_reserve(input, RECEIVE_SIZE), RECEIVE_SIZE, MSG_DONTWAIT);
    if (count <= 0)
        return count < 0 && errno == EAGAIN;
    input->length += (size_t)count;
    return server_take(server, input, stream);
}

static void serve(struct server *server, int stream)
{
    AUTO_BUFFER struct buffer input = {0};
    struct pollfd watched[] = {{.fd = HELPER_CONTROL_FD, .events = POLLIN},
                               {.fd = server->nodes.inotify, .events = POLLIN},
                               {.fd = stream, .events = POLLIN}};
    const struct pollfd *library = &watched[0], *host = &watched[1], *guest = &watched[2];
    for (;;) {
        deadline_t next = changes_run_timers(server);
        if (!server_flush(server, stream) ||
            TEMP_FAILURE_RETRY(poll(watched, COUNT_OF(watched), deadline_left_ms(next))) < 0)
            return;
        if (library->revents && !take_new_file(server))
            return;
        if (host->revents)
            changes_read_events(server, CAUSED_BY_HOST);
        if (guest->revents && !take_requests(server, &input, stream))
            return;
    }
}

static int32_t prepare(struct server *server, const struct share_start *start, int root,
                       thaw_error *error)
{
    uint32_t layers;
    /* First, as the filter forbids inotify_init. */
    if (!server_init(server, root, start->is_writable))
        return fail_errno(error, "cannot serve it");
    server->is_passthrough = start->is_passthrough;
    TRY(share_jail_enter(start, &server->root, &layers, error));
    server->has_own_root = layers & THAW_JAIL_NAMESPACES;
    return THAW_OK;
}

int main(void)
{
    static struct server server;
    struct share_start start;
    int fds[SHARE_START_FDS];
    size_t count = COUNT_OF(fds);
    memory_exit_on_failure(EXIT_FAILURE);
    confine_inheritance(HELPER_CONTROL_FD + 1);
    signal(SIGXFSZ, SIG_IGN);
    /* The guest applies its own. */
    umask(0);
    if (io_receive_message(HELPER_CONTROL_FD, &start, sizeof start, fds, &count) != sizeof start ||
        count != COUNT_OF(fds)) {
        fputs(SHARE_HELPER " is started by libthaw; see 'thaw mount --help'\n", stderr);
        return EXIT_FAILURE;
    }
    /* A whole reply then fits, and the next can be read from the disk meanwhile. */
    setsockopt(fds[SHARE_STREAM_FD], SOL_SOCKET, SO_SNDBUF, &(int){SHARE_MESSAGE_MAX}, sizeof(int));
    thaw_error answer = {0};
    answer.code = prepare(&server, &start, fds[SHARE_ROOT_FD], &answer);
    if (!io_send_message(HELPER_CONTROL_FD, &answer, sizeof answer, NULL, 0, DEADLINE_NEVER) ||
        answer.code != THAW_OK)
        return EXIT_FAILURE;
    serve(&server, fds[SHARE_STREAM_FD]);
    return EXIT_SUCCESS;
}
