#include "tools/mcp/protocol.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#include "tools/common/command.h"
#include "tools/common/json_text.h"
#include "tools/common/output.h"
#include "tools/common/signals.h"
#include "tools/mcp/transport.h"

#define MAX_WAITING_CALLS 64
#define MAX_BATCH_MESSAGES 1024
#define LAST_VERSION_WITH_BATCHES "2025-03-26"

/* Newest first. */
static const char *const versions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

/* The responses to the messages of one line, which go out together. Under the server's lock. */
struct exchange {
    bool is_batch;
    json_t *responses;
    unsigned unfinished; /* its tool calls, and the reading of the line itself */
};

struct call {
    json_t *request;
    struct exchange *exchange;
};

static struct {
    json_t *tools;
    const char *instructions;
    int wake;
    struct output signals; /* the main thread's */
    const char *version;   /* the reading thread's; NULL until one is agreed */

    pthread_mutex_t lock; /* over the rest */
    struct call waiting[MAX_WAITING_CALLS];
    size_t waiting_count;
    struct call current;
    bool cancelled;
    bool input_ended;
    bool output_broken;
} server = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void set_and_wake(bool *flag)
{
    pthread_mutex_lock(&server.lock);
    *flag = true;
    pthread_mutex_unlock(&server.lock);
    eventfd_write(server.wake, 1);
}

/* Takes over `value`. */
static void respond(struct exchange *exchange, json_t *id, const char *key, json_t *value)
{
    json_t *response = json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id", id, key, value);
    pthread_mutex_lock(&server.lock);
    json_array_append_new(exchange->responses, response);
    pthread_mutex_unlock(&server.lock);
}

static void refuse(struct exchange *exchange, json_t *id, int code, const char *message)
{
    respond(exchange, id, "error",
            json_pack("{s:i, s:o}", "code", code, "message", json_from_text(message)));
}

static void finish_part(struct exchange *exchange)
{
    pthread_mutex_lock(&server.lock);
    bool is_last = --exchange->unfinished == 0;
    pthread_mutex_unlock(&server.lock);
    if (!is_last)
        return;
    const json_t *first = json_array_get(exchange->responses, 0);
    if (first && !transport_write(exchange->is_batch ? exchange->responses : first))
        set_and_wake(&server.output_broken);
    json_decref(exchange->responses);
    free(exchange);
}

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static void initialize(struct exchange *exchange, json_t *id, const json_t *params)
{
    if (exchange->is_batch) {
        refuse(exchange, id, RPC_INVALID_REQUEST, "initialize must not be part of a batch");
        return;
    }
    server.version = versions[0];
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        if (is_text(json_object_get(params, "protocolVersion"), versions[i]))
            server.version = versions[i];
    }
    respond(exchange, id, "result",
            json_pack("{s:s, s:{s:{}}, s:{s:s, s:s}, s:s}", "protocolVersion", server.version,
                      "capabilities", "tools", "serverInfo", "name", "thaw", "version",
                      thaw_version(), "instructions", server.instructions));
}

static void list_tools(struct exchange *exchange, json_t *id, const json_t *params)
{
    const json_t *cursor = json_object_get(params, "cursor");
    if (is_absent(cursor) || is_text(cursor, ""))
        respond(exchange, id, "result", json_pack("{s:O}", "tools", server.tools));
    else
        refuse(exchange, id, RPC_INVALID_PARAMS, "there is no such cursor: the list has one page");
}

static bool is_tool(const json_t *name)
{
    for (size_t i = 0; i < json_array_size(server.tools); i++) {
        if (json_equal(name, json_object_get(json_array_get(server.tools, i), "name")))
            return true;
    }
    return false;
}

static bool enqueue(struct exchange *exchange, json_t *request)
{
    pthread_mutex_lock(&server.lock);
    bool has_room = server.waiting_count < MAX_WAITING_CALLS;
    if (has_room) {
        server.waiting[server.waiting_count++] = (struct call){json_incref(request), exchange};
        exchange->unfinished++;
    }
    pthread_mutex_unlock(&server.lock);
    eventfd_write(server.wake, 1);
    return has_room;
}

/* Under the server's lock. Gives an empty call if there is none at `index`. */
static struct call dequeue(size_t index)
{
    if (index >= server.waiting_count)
        return (struct call){0};
    struct call call = server.waiting[index];
    server.waiting_count--;
    memmove(server.waiting + index, server.waiting + index + 1,
            (server.waiting_count - index) * sizeof call);
    return call;
}

static void finish_call(struct call call)
{
    json_decref(call.request);
    if (call.exchange)
        finish_part(call.exchange);
}

static void call_tool(struct exchange *exchange, json_t *id, json_t *request)
{
    const json_t *params = json_object_get(request, "params");
    const json_t *arguments = json_object_get(params, "arguments");
    if (!is_tool(json_object_get(params, "name")))
        refuse(exchange, id, RPC_INVALID_PARAMS, "there is no such tool");
    else if (!is_absent(arguments) && !json_is_object(arguments))
        refuse(exchange, id, RPC_INVALID_PARAMS, "the arguments must be an object");
    else if (!enqueue(exchange, request))
        refuse(exchange, id, RPC_SERVER_BUSY, "too many calls are waiting");
}

static bool has_id(const struct call *call, const json_t *id)
{
    return json_equal(id, json_object_get(call->request, "id"));
}

static void cancel(const json_t *id)
{
    pthread_mutex_lock(&server.lock);
    server.cancelled |= has_id(&server.current, id);
    size_t index = 0;
    while (index < server.waiting_count && !has_id(&server.waiting[index], id))
        index++;
    struct call dropped = dequeue(index);
    pthread_mutex_unlock(&server.lock);
    finish_call(dropped);
    eventfd_write(server.wake, 1);
}

static void handle_request(struct exchange *exchange, json_t *id, json_t *request)
{
    const json_t *method = json_object_get(request, "method");
    const json_t *params = json_object_get(request, "params");
    if (!is_absent(params) && !json_is_object(params))
        refuse(exchange, id, RPC_INVALID_PARAMS, "the params must be an object");
    else if (is_text(method, "initialize"))
        initialize(exchange, id, params);
    else if (is_text(method, "ping"))
        respond(exchange, id, "result", json_object());
    else if (is_text(method, "tools/list"))
        list_tools(exchange, id, params);
    else if (is_text(method, "tools/call"))
        call_tool(exchange, id, request);
    else
        refuse(exchange, id, RPC_METHOD_NOT_FOUND, "there is no such method");
}

static void handle_message(struct exchange *exchange, json_t *message,
                           const struct rpc_error *problem)
{
    const json_t *method = json_object_get(message, "method");
    json_t *given_id = json_object_get(message, "id");
    bool is_id = json_is_string(given_id) || json_is_number(given_id) || is_big_number(given_id);
    json_t *id = is_id ? given_id : NULL;
    if (!method && (json_object_get(message, "result") || json_object_get(message, "error")))
        return;
    if (problem)
        refuse(exchange, id, problem->code, problem->message);
    else if (!json_is_string(method) || id != given_id)
        refuse(exchange, id, RPC_INVALID_REQUEST, "this is not a JSON-RPC request");
    else if (!is_text(json_object_get(message, "jsonrpc"), "2.0"))
        refuse(exchange, id, RPC_INVALID_REQUEST, "'jsonrpc' must be \"2.0\"");
    else if (id)
        handle_request(exchange, id, message);
    else if (is_text(method, "notifications/cancelled"))
        cancel(json_object_get(json_object_get(message, "params"), "requestId"));
}

static void handle_line(json_t *value, const struct rpc_error *problem)
{
    struct exchange *exchange = allocate(sizeof *exchange);
    exchange->responses = allocated(json_array());
    exchange->unfinished = 1;
    size_t count = json_array_size(value);
    if (count == 0) {
        handle_message(exchange, value, problem);
    } else if (server.version && strcmp(server.version, LAST_VERSION_WITH_BATCHES) > 0) {
        refuse(exchange, NULL, RPC_INVALID_REQUEST, "the agreed revision of MCP has no batches");
    } else if (count > MAX_BATCH_MESSAGES) {
        refuse(exchange, NULL, RPC_INVALID_REQUEST, "a batch holds at most 1024 messages");
    } else {
        exchange->is_batch = true;
        for (size_t i = 0; i < count; i++)
            handle_message(exchange, json_array_get(value, i), problem);
    }
    finish_part(exchange);
}

static void *read_messages(void *unused)
{
    transport_read(handle_line);
    set_and_wake(&server.input_ended);
    return unused;
}

int32_t mcp_listen(json_t *tools, const char *instructions, thaw_error *error)
{
    server.tools = tools;
    server.instructions = instructions;
    server.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (server.wake < 0)
        return fail_system(error, "cannot make an eventfd");

    pthread_t reader;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    errno = pthread_create(&reader, NULL, read_messages, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return errno ? fail_system(error, "cannot start a thread") : THAW_OK;
}

static bool must_stop(void)
{
    return !output_goes_on(&server.signals) || server.output_broken;
}

int mcp_stop_signal(void)
{
    return server.signals.abandoned;
}

json_t *mcp_next_call(void)
{
    for (;;) {
        pthread_mutex_lock(&server.lock);
        bool stopping = must_stop(), ended = server.input_ended;
        if (!stopping)
            server.current = dequeue(0);
        server.cancelled = false;
        pthread_mutex_unlock(&server.lock);
        if (server.current.request || stopping || ended)
            return json_object_get(server.current.request, "params");
        mcp_wait(-1, 0, THAW_FOREVER); /* for the client */
    }
}

bool mcp_cancelled(void)
{
    pthread_mutex_lock(&server.lock);
    bool cancelled = must_stop() || server.cancelled;
    pthread_mutex_unlock(&server.lock);
    return cancelled;
}

void mcp_wait(int fd, short events, int64_t timeout_ms)
{
    struct pollfd fds[] = {{.fd = fd, .events = events}, {.fd = server.wake, .events = POLLIN}};
    poll_or_signal(fds, 2, timeout_ms);
    eventfd_t count;
    eventfd_read(server.wake, &count);
}

void mcp_answer(json_t *content, bool is_error)
{
    struct call call = server.current;
    if (mcp_cancelled())
        json_decref(content);
    else
        respond(call.exchange, json_object_get(call.request, "id"), "result",
                json_pack("{s:o, s:b}", "content", content, "isError", is_error));
    pthread_mutex_lock(&server.lock);
    server.current = (struct call){0};
    pthread_mutex_unlock(&server.lock);
    finish_call(call);
}
