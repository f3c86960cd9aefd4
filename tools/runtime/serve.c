/* The keeper's side of request.h. Each connection has a thread. */
#include <poll.h>
#include <sys/socket.h>

#include "tools/runtime/keeper.h"
#include "tools/runtime/request.h"

#define PAUSE_TIMEOUT_MS 60000
#define ACCEPT_RETRY_MS 100

struct call {
    struct keeper *keeper;
    int socket;
    struct request request;
    struct buffer steps;
    int streams[STREAM_COUNT];
};

static int32_t require_status(const struct keeper *keeper, unsigned allowed, thaw_error *error)
{
    if (keeper->container.status & allowed)
        return THAW_OK;
    return fail_invalid(error, "the status of container %s has just changed", keeper->container.id);
}

/* Under the status lock. A pod's sandbox has nothing to start or pause, but has a status. */
static int32_t change_status(struct keeper *keeper, enum request_type type, thaw_error *error)
{
    thaw_sandbox *sandbox = keeper->sandbox;
    TRY(require_status(keeper,
                       type == REQUEST_START   ? CREATED
                       : type == REQUEST_PAUSE ? RUNNING
                                               : PAUSED,
                       error));
    if (sandbox && type == REQUEST_START)
        TRY(task_start(&keeper->first, error));
    else if (sandbox)
        TRY((type == REQUEST_PAUSE ? thaw_sandbox_pause
                                   : thaw_sandbox_resume)(sandbox, PAUSE_TIMEOUT_MS, error));
    return container_set_status(&keeper->container, type == REQUEST_PAUSE ? PAUSED : RUNNING,
                                error);
}

static void serve_exec(struct call *call)
{
    thaw_error error;
    int32_t status = STATUS_KILLED;
    struct task task = {.sandbox = call->keeper->sandbox,
                        .has_terminal = call->request.has_terminal};
    memcpy(task.streams, call->streams, sizeof task.streams);
    int32_t outcome = task_make(&task, &call->steps, &error) ?: task_start(&task, &error);
    if (outcome_send(call->socket, outcome, &error) == THAW_OK) {
        task_relay(&task, call->socket, &status, &error);
        io_send_all(call->socket, &status, sizeof status, DEADLINE_NEVER);
    }
    task_close(&task);
}

static void answer(struct call *call)
{
    thaw_error error;
    struct keeper *keeper = call->keeper;
    enum request_type type = call->request.type;
    if (type == REQUEST_START || type == REQUEST_PAUSE || type == REQUEST_RESUME) {
        pthread_mutex_lock(&keeper->status_lock);
        outcome_send(call->socket, change_status(keeper, type, &error), &error);
        pthread_mutex_unlock(&keeper->status_lock);
    } else if (!keeper->sandbox || call->steps.length == 0 || type > REQUEST_EXEC) {
        outcome_send(
            call->socket,
            fail(&error, THAW_E_UNSUPPORTED, "container %s cannot do that", keeper->container.id),
            &error);
    } else if (type == REQUEST_EXEC) {
        serve_exec(call);
    } else {
        outcome_send(call->socket, task_order(&keeper->first, &call->steps, &error), &error);
    }
}

static void *serve_call(void *argument)
{
    AUTO_FREE struct call *call = argument;
    size_t count = STREAM_COUNT;
    if (io_receive_message(call->socket, &call->request, sizeof call->request, call->streams,
                           &count) == sizeof call->request &&
        container_receive(call->socket, &call->steps, DEADLINE_NEVER) &&
        pthread_rwlock_rdlock(&call->keeper->calls) == 0) {
        answer(call);
        pthread_rwlock_unlock(&call->keeper->calls);
    }
    while (count > 0)
        close(call->streams[--count]);
    close(call->socket);
    buffer_free(&call->steps);
    return NULL;
}

static void *accept_calls(void *argument)
{
    struct keeper *keeper = argument;
    for (;;) {
        struct call *call = allocate(sizeof *call);
        *call = (struct call){keeper, accept4(keeper->listener, NULL, NULL, SOCK_CLOEXEC),
                              .streams = {-1, -1, -1}};
        if (call->socket >= 0 && start_detached(serve_call, call, NULL) == THAW_OK)
            continue;
        close_fd(&call->socket);
        free(call);
        poll(NULL, 0, ACCEPT_RETRY_MS);
    }
    return NULL;
}

int32_t serve_start(struct keeper *keeper, thaw_error *error)
{
    path_t path;
    pthread_mutex_init(&keeper->status_lock, NULL);
    pthread_rwlock_init(&keeper->calls, NULL);
    keeper->listener = unix_listen(path_format(path, "%s/" SOCKET_FILE, keeper->container.path));
    if (keeper->listener < 0)
        return fail_errno(error, "cannot listen on %s", path);
    return start_detached(accept_calls, keeper, error);
}
