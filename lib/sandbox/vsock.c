/* Streams to and from the guest. The monitor cannot make a socket, so each one starts here. */
#include <fcntl.h>
#include <sys/epoll.h>

#include "base/io.h"
#include "lib/host/close_on_fork.h"
#include "lib/sandbox/sandbox.h"

struct thaw_listener {
    thaw_sandbox *sandbox;
    uint32_t port;
    int offered; /* the socket that the guest's next connection is joined to */
    int claim;   /* on a joined handle, what keeps the port this listener's */
    int events;  /* stays the same for the caller's poll, while `offered` changes */
};

static int32_t open_stream(thaw_sandbox *sandbox, enum monitor_request_type type, uint32_t port,
                           uint32_t flags, int *fd, thaw_error *error)
{
    enum holder_socket_use use = flags & STREAM_GREET ? HOLDER_FOR_GREETED : HOLDER_FOR_RAW;
    if (joined_of(sandbox))
        return joined_socket(joined_of(sandbox), type == REQUEST_ACCEPT ? HOLDER_FOR_ACCEPT : use,
                             port, fd, error);
    struct monitor_request request = {.type = type, .stream = {.port = port, .flags = flags}};
    return monitor_send_stream(&sandbox->monitor, &request, NULL, fd, error);
}

static int32_t check_port(const thaw_sandbox *sandbox, uint32_t port, thaw_error *error)
{
    if (!sandbox->guest.has_own_agent && port < THAW_VSOCK_FIRST_FREE_PORT)
        return fail_invalid(error, "vsock ports below %d are thaw's own",
                            THAW_VSOCK_FIRST_FREE_PORT);
    return THAW_OK;
}

/* THAW_E_NOT_FOUND if the monitor closed the stream instead. */
static int32_t await_greeting(thaw_sandbox *sandbox, int fd, uint32_t port, int64_t timeout_ms,
                              thaw_error *error)
{
    uint8_t greeting;
    if (io_receive_all(fd, &greeting, sizeof greeting, deadline_after_ms(timeout_ms)))
        return THAW_OK;
    if (errno == ETIMEDOUT)
        return fail(error, THAW_E_TIMEOUT, "no connection on vsock port %u in time", port);
    TRY(sandbox->guest.operations->check(&sandbox->guest, error));
    return fail(error, THAW_E_NOT_FOUND,
                "nothing in the guest listens on vsock port %u, or too many streams are open",
                port);
}

/* Linux answers a connection at once, while an own agent may still be booting. */
static int32_t await_answer(thaw_sandbox *sandbox, int fd, uint32_t port, int64_t timeout_ms,
                            thaw_error *error)
{
    if (timeout_ms >= 0 || sandbox->guest.has_own_agent)
        return await_greeting(sandbox, fd, port, timeout_ms, error);
    int64_t asked_ns = clock_now_ns();
    for (;;) {
        int left_ms = deadline_left_ms(guest_answer_deadline(&sandbox->guest, asked_ns));
        int32_t status = await_greeting(sandbox, fd, port, left_ms, error);
        if (status != THAW_E_TIMEOUT || left_ms == 0)
            return status;
    }
}

static int give_to_caller(int *stream)
{
    keep_on_fork(*stream);
    return take_fd(stream);
}

int32_t thaw_vsock_connect(thaw_sandbox *sandbox, uint32_t port, int64_t timeout_ms, int32_t *fd,
                           thaw_error *error)
{
    AUTO_CLOSE int stream = -1;
    TRY(check_port(sandbox, port, error));
    uint32_t flags = timeout_ms == 0 ? 0 : STREAM_GREET;
    TRY(open_stream(sandbox, REQUEST_CONNECT, port, flags, &stream, error));
    if (timeout_ms != 0)
        TRY(await_answer(sandbox, stream, port, timeout_ms, error));
    *fd = give_to_caller(&stream);
    return THAW_OK;
}

static int32_t offer_socket(thaw_listener *listener, thaw_error *error)
{
    struct epoll_event readable = {.events = EPOLLIN};
    TRY(open_stream(listener->sandbox, REQUEST_ACCEPT, listener->port, 0, &listener->offered,
                    error));
    if (epoll_ctl(listener->events, EPOLL_CTL_ADD, listener->offered, &readable) != 0)
        return fail_errno(error, "cannot watch a listener");
    return THAW_OK;
}

int32_t vsock_claim_port(thaw_sandbox *sandbox, uint32_t port, thaw_error *error)
{
    int32_t status = THAW_OK;
    pthread_mutex_lock(&sandbox->lists);
    if (sandbox->listener_count == LISTENERS_MAX)
        status = fail(error, THAW_E_LIMIT, "a sandbox has %d listeners at most", LISTENERS_MAX);
    for (uint32_t i = 0; i < sandbox->listener_count; i++) {
        if (sandbox->listeners[i] == port)
            status = fail(error, THAW_E_EXISTS, "vsock port %u has a listener already", port);
    }
    if (status == THAW_OK)
        sandbox->listeners[sandbox->listener_count++] = port;
    pthread_mutex_unlock(&sandbox->lists);
    return status;
}

void vsock_release_port(thaw_sandbox *sandbox, uint32_t port)
{
    struct monitor_request request = {.type = REQUEST_STOP_LISTENING, .stream.port = port};
    monitor_send(&sandbox->monitor, &request, NULL, 0, NULL);
    pthread_mutex_lock(&sandbox->lists);
    for (uint32_t i = 0; i < sandbox->listener_count; i++) {
        if (sandbox->listeners[i] == port)
            sandbox->listeners[i] = sandbox->listeners[--sandbox->listener_count];
    }
    pthread_mutex_unlock(&sandbox->lists);
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not model cleanup attributes */
int32_t vsock_listen(thaw_sandbox *sandbox, uint32_t port, thaw_listener **listener,
                     thaw_error *error)
{
    AUTO_FREE thaw_listener *made = malloc(sizeof *made);
    AUTO_CLOSE int events = epoll_create1(EPOLL_CLOEXEC);
    if (!made || events < 0)
        return fail_errno(error, "cannot make a listener");
    close_on_fork(events);
    int claim = -1;
    TRY(joined_of(sandbox) ? joined_claim_port(joined_of(sandbox), port, &claim, error)
                           : vsock_claim_port(sandbox, port, error));
    guest_retain(&sandbox->guest);
    *made =
        (thaw_listener){sandbox, port, .offered = -1, .claim = claim, .events = take_fd(&events)};
    int32_t status = offer_socket(made, error);
    if (status == THAW_OK)
        *listener = TAKE_POINTER(made);
    else
        thaw_listener_close(TAKE_POINTER(made));
    return status;
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

int32_t thaw_vsock_listen(thaw_sandbox *sandbox, uint32_t port, thaw_listener **listener,
                          thaw_error *error)
{
    TRY(sandbox_check_owner(sandbox, error));
    TRY(check_port(sandbox, port, error));
    if (port >= FIRST_DYNAMIC_PORT)
        return fail_invalid(error, "a listener's port must be below %u", FIRST_DYNAMIC_PORT);
    return vsock_listen(sandbox, port, listener, error);
}

int32_t thaw_listener_accept(thaw_listener *listener, int64_t timeout_ms, int32_t *fd,
                             thaw_error *error)
{
    if (listener->offered < 0)
        TRY(offer_socket(listener, error));
    int32_t status =
        await_greeting(listener->sandbox, listener->offered, listener->port, timeout_ms, error);
    if (status != THAW_OK && status != THAW_E_NOT_FOUND)
        return status;
    epoll_ctl(listener->events, EPOLL_CTL_DEL, listener->offered, NULL);
    if (status == THAW_E_NOT_FOUND) {
        close_fd(&listener->offered);
        return fail(error, THAW_E_LIMIT, "the sandbox has too many streams open");
    }
    *fd = give_to_caller(&listener->offered);
    offer_socket(listener, NULL); /* if it fails, the next call says why */
    return THAW_OK;
}

int32_t thaw_listener_fd(const thaw_listener *listener)
{
    return listener->events;
}

void thaw_listener_close(thaw_listener *listener)
{
    if (!listener || sandbox_check_owner(listener->sandbox, NULL) != THAW_OK)
        return;
    if (listener->claim >= 0)
        joined_release_port(&listener->claim);
    else
        vsock_release_port(listener->sandbox, listener->port);
    guest_release(&listener->sandbox->guest);
    close_fd(&listener->offered);
    close_fd(&listener->events);
    free(listener);
}
