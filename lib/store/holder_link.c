#include "lib/store/holder_link.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/io.h"
#include "lib/host/close_on_fork.h"
#include "lib/store/store.h"

/* A session holds hundreds of packets, so only a holder that is stuck makes a sender wait. */
#define SEND_TIMEOUT_MS 30000
/* The holder has the same deadline, and knows better what it was waiting for. */
#define REPLY_GRACE_MS 2000
/* The descriptors of a holder that is killed close one after the other. */
#define DYING_MS 1000
#define DYING_RETRY_MS 5

uint32_t holder_run_state(int directory)
{
    AUTO_CLOSE int mark = openat(directory, HOLDER_MARK_FILE, O_RDONLY | O_CLOEXEC);
    if (mark < 0)
        return THAW_RUN_STOPPED;
    if (flock(mark, LOCK_SH | LOCK_NB) != 0)
        return THAW_RUN_STARTED;
    flock(mark, LOCK_UN);
    /* One that has just stopped removed the file first. */
    return faccessat(directory, HOLDER_MARK_FILE, F_OK, 0) == 0 ? THAW_RUN_LOST : THAW_RUN_STOPPED;
}

struct sockaddr_un holder_address(int directory)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" HOLDER_SOCKET_FILE,
             directory);
    return address;
}

int32_t holder_link_open(struct holder_link *link, const thaw_store *store, int directory,
                         const char *name, thaw_error *error)
{
    struct sockaddr_un address = holder_address(directory);
    deadline_t end_of_dying = deadline_after_ms(DYING_MS);
    AUTO_CLOSE int session = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (session < 0)
        return fail_errno(error, "cannot reach the holder of '%s'", name);
    close_on_fork(session);
    while (connect(session, (struct sockaddr *)&address, sizeof address) != 0) {
        if (errno != ECONNREFUSED && errno != ENOENT)
            return fail_errno(error, "cannot reach the holder of '%s'", name);
        if (holder_run_state(directory) != THAW_RUN_STARTED)
            return fail(error, THAW_E_NOT_FOUND, "the sandbox '%s' is not started", name);
        if (deadline_left_ms(end_of_dying) == 0)
            return fail(error, THAW_E_UNSUPPORTED,
                        "the sandbox '%s' was started on another host or in a lab, and only "
                        "commands there can reach it",
                        name);
        poll(NULL, 0, DYING_RETRY_MS);
    }
    *link = (struct holder_link){.store = store, .session = take_fd(&session)};
    snprintf(link->name, sizeof link->name, "%s", name);
    return THAW_OK;
}

void holder_link_close(struct holder_link *link)
{
    close_fd(&link->session);
}

static int32_t fail_holder_died(const struct holder_link *link, thaw_error *error)
{
    return fail(error, THAW_E_MONITOR,
                "the holder of '%s' has died, so the sandbox is back at its last save", link->name);
}

static int32_t known_code(uint32_t code)
{
    return code > THAW_OK && code <= THAW_E_SYSTEM ? (int32_t)code : THAW_E_SYSTEM;
}

int32_t holder_link_check(const struct holder_link *link, thaw_error *error)
{
    thaw_error end = {0};
    /* It stays queued, so that the descriptor stays readable and the next check finds it too. */
    ssize_t length = recv(link->session, &end, sizeof end - 1, MSG_PEEK | MSG_DONTWAIT);
    /* That comes once, and first, if the holder left packets unread. */
    if (length < 0 && errno == ECONNRESET)
        length = recv(link->session, &end, sizeof end - 1, MSG_PEEK | MSG_DONTWAIT);
    if (length < 0 && errno == EAGAIN)
        return THAW_OK;
    if (length <= 0)
        return fail_holder_died(link, error);
    end.code = known_code((uint32_t)end.code);
    if (error)
        *error = end;
    return failure_code(end.code);
}

static int32_t explain(const struct holder_link *link, thaw_error *error)
{
    if (errno == ETIMEDOUT)
        return fail(error, THAW_E_TIMEOUT, "the holder of '%s' did not answer in time", link->name);
    if (errno != ECONNRESET && errno != EPIPE)
        return fail_errno(error, "cannot talk to the holder of '%s'", link->name);
    if (link->session < 0)
        return fail_holder_died(link, error);
    io_wait(link->session, POLLIN, deadline_after_ms(DYING_MS));
    TRY(holder_link_check(link, error));
    return fail(error, THAW_E_LIMIT, "the holder of '%s' is out of descriptors or threads",
                link->name);
}

int32_t holder_link_socket(const struct holder_link *link, enum holder_socket_use use,
                           uint32_t port, int *fd, thaw_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, "cannot make a stream");
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    close_on_fork(ours);
    close_on_fork(theirs);
    struct holder_packet packet = {use, port};
    if (!io_send_message(link->session, &packet, sizeof packet, &theirs, 1,
                         deadline_after_ms(SEND_TIMEOUT_MS)))
        return explain(link, error);
    *fd = take_fd(&ours);
    return THAW_OK;
}

int32_t holder_call_on_socket(struct holder_call *call, const struct holder_link *link,
                              struct holder_message request, deadline_t deadline, thaw_error *error)
{
    const struct holder_message *reply = &call->reply;
    request.timeout_ms = deadline_left_ms(deadline);
    if (deadline != DEADLINE_NEVER)
        deadline = deadline_after_ms(request.timeout_ms + REPLY_GRACE_MS);
    if (!holder_send(call->socket, &request, deadline))
        return explain(link, error);
    do {
        if (!holder_receive(call->socket, &call->inbox, &call->reply, deadline))
            return explain(link, error);
        if (reply->type == HOLDER_NOTICE && reply->text)
            store_progress(link->store, "%s", reply->text);
        if (reply->type == HOLDER_BEGUN)
            deadline = DEADLINE_NEVER;
    } while (reply->type != HOLDER_REPLY);
    if (reply->code == THAW_OK)
        return THAW_OK;
    /* Appended, since a guest's end comes with lines of its console. */
    error_set(error, known_code(reply->code), "%s", "");
    error_append(error, reply->text ?: "the holder failed");
    return failure_code(known_code(reply->code));
}

int32_t holder_call(struct holder_call *call, const struct holder_link *link,
                    struct holder_message request, deadline_t deadline, thaw_error *error)
{
    TRY(holder_link_socket(link, HOLDER_FOR_CALL, 0, &call->socket, error));
    return holder_call_on_socket(call, link, request, deadline, error);
}

int32_t holder_ask(const struct holder_link *link, struct holder_message request,
                   deadline_t deadline, thaw_error *error)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    return holder_call(&call, link, request, deadline, error);
}

void holder_call_close(struct holder_call *call)
{
    close_fd(&call->socket);
    holder_inbox_free(&call->inbox);
}

void holder_call_copy(const struct holder_call *call, void *to, size_t size)
{
    if (call->reply.bytes.length > 0)
        memcpy(to, call->reply.bytes.data, MIN(size, call->reply.bytes.length));
}
