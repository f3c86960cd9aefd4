#include "holder/sessions.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "holder/calls.h"
#include "lib/host/lock.h"

#define OWNER_ONLY (S_IRUSR | S_IWUSR)
/* Those who only look at the mark have its lock for an instant. */
#define MARK_TIMEOUT_MS 10000
/* Out of descriptors or memory, accepting rests for this long. */
#define ACCEPT_RETRY_MS 50

int32_t sessions_listen(int directory, int *listener, thaw_error *error)
{
    struct sockaddr_un address = holder_address(directory);
    AUTO_CLOSE int made = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    unlinkat(directory, HOLDER_SOCKET_FILE, 0);
    if (made < 0 || fchmod(made, OWNER_ONLY) != 0 ||
        bind(made, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(made, SOMAXCONN) != 0)
        return fail_errno(error, "cannot make a socket in the store");
    int mark = openat(directory, HOLDER_MARK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, OWNER_ONLY);
    if (mark < 0 || !lock_file(mark, deadline_after_ms(MARK_TIMEOUT_MS)))
        return fail_errno(error, "cannot mark the sandbox as started");
    *listener = take_fd(&made);
    return THAW_OK;
}

static int32_t start_detached(void *(*run)(void *), void *argument, thaw_error *error)
{
    pthread_t thread;
    TRY(start_thread(&thread, run, argument, error));
    pthread_detach(thread);
    return THAW_OK;
}

struct pending_call {
    struct session *session;
    int socket;
};

static void pending_call_free(struct pending_call *call)
{
    close(call->socket);
    session_release(call->session);
    free(call);
}

static void *run_call(void *argument)
{
    struct pending_call *call = argument;
    call_serve(call->session, call->socket);
    pending_call_free(call);
    return NULL;
}

static void start_call(struct session *session, int *socket)
{
    struct pending_call *call = malloc(sizeof *call);
    if (!call)
        return;
    *call = (struct pending_call){session_retain(session), take_fd(socket)};
    if (start_detached(run_call, call, NULL) != THAW_OK)
        pending_call_free(call);
}

/* On the session's own thread, so that its streams reach the guest in order. */
static void pass_stream_on(struct session *session, const struct holder_packet *packet, int stream)
{
    static const uint32_t flags[] = {
        [HOLDER_FOR_REQUEST] = STREAM_ABANDON,
        [HOLDER_FOR_CELL] = STREAM_ABANDON | STREAM_CELL,
        [HOLDER_FOR_GREETED] = STREAM_GREET,
        [HOLDER_FOR_ACCEPT] = 0,
    };
    struct held *held = session->held;
    thaw_error error;
    if (packet->use >= COUNT_OF(flags))
        return;
    struct monitor_request request = {
        .type = packet->use == HOLDER_FOR_ACCEPT ? REQUEST_ACCEPT : REQUEST_CONNECT,
        .stream = {.port = packet->port, .flags = flags[packet->use]},
    };
    if (held_acquire(held, deadline_after_ms(WAKE_TIMEOUT_MS), &error) != THAW_OK) {
        session_end(session, &error);
        return;
    }
    if (!session->has_ended)
        monitor_send(&held->sandbox->monitor, &request, &stream, 1, NULL);
    held_release(held);
}

static bool serve_packet(struct session *session)
{
    struct holder_packet packet;
    AUTO_CLOSE int socket = -1;
    size_t count = 1;
    ssize_t length = io_receive_message(session->socket, &packet, sizeof packet, &socket, &count);
    if (length != sizeof packet || count != 1) {
        thaw_error error;
        error_set(&error, THAW_E_LIMIT, "the holder of '%s' could not take another stream",
                  session->held->sandbox->name);
        session_end(session, &error);
    } else if (packet.use == HOLDER_FOR_CALL) {
        start_call(session, &socket);
    } else {
        pass_stream_on(session, &packet, socket);
    }
    return !session->has_ended;
}

static void *run_session(void *argument)
{
    struct session *session = argument;
    struct held *held = session->held;
    while (serve_packet(session))
        continue;
    if (session->has_paused) {
        held_acquire_as_it_is(held);
        thaw_sandbox_resume(held->sandbox, WAKE_TIMEOUT_MS, NULL);
        held_release(held);
    }
    session_release(session);
    return NULL;
}

static bool is_from_owner(int socket)
{
    struct ucred peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
           (peer.uid == geteuid() || peer.uid == 0);
}

static void admit(struct held *held, int socket)
{
    thaw_error error;
    struct session *session = session_new(held, socket);
    if (!session)
        return;
    int32_t status = is_from_owner(socket)
                         ? start_detached(run_session, session, &error)
                         : fail(&error, THAW_E_PERMISSION, "'%s' was started by another user",
                                held->sandbox->name);
    if (status != THAW_OK) {
        session_end(session, &error);
        session_release(session);
    }
}

static struct {
    struct held *held;
    int listener;
} door;

static void *accept_sessions(void *unused)
{
    (void)unused;
    for (;;) {
        int socket = accept4(door.listener, NULL, NULL, SOCK_CLOEXEC);
        if (socket >= 0)
            admit(door.held, socket);
        else
            poll(NULL, 0, ACCEPT_RETRY_MS);
    }
    return NULL;
}

int32_t sessions_start(struct held *held, int listener, thaw_error *error)
{
    door.held = held;
    door.listener = listener;
    return start_detached(accept_sessions, NULL, error);
}
