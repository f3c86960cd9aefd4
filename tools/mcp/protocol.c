#include "tools/mcp/protocol.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tools/cli/cli.h"
#include "tools/cli/output.h"
#include "tools/cli/signals.h"

#define MAX_MESSAGE_BYTES (32 << 20)
#define MAX_WAITING_CALLS 64

enum {
    PARSE_ERROR = -32700,
    INVALID_REQUEST = -32600,
    METHOD_NOT_FOUND = -32601,
    INVALID_PARAMS = -32602,
    SERVER_BUSY = -32000,
};

/* Newest first. */
static const char *const versions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

static struct {
    json_t *tools;
    const char *instructions;
    int wake;
    struct output signals; /* the main thread's */

    pthread_mutex_t lock; /* over the rest */
    json_t *waiting;
    json_t *current;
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

/* Not through stdio, whose lock the reading thread might hold when the program exits. */
static void send_reply(json_t *id, const char *key, json_t *value)
{
    static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
    json_t *reply = json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id", id, key, value);
    char *line = allocated(json_dumps(reply, JSON_COMPACT));
    size_t length = strlen(line), done = 0;
    line[length++] = '\n';

    pthread_mutex_lock(&writing);
    while (done < length) {
        ssize_t written = write(STDOUT_FILENO, line + done, length - done);
        if (written < 0 && errno != EAGAIN)
            break; /* also for a signal, since each of those ends the server */
        if (written < 0)
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        else
            done += (size_t)written;
    }
    pthread_mutex_unlock(&writing);
    if (done < length)
        set_and_wake(&server.output_broken);
    free(line);
    json_decref(reply);
}

static void send_error(json_t *id, int code, const char *message)
{
    send_reply(id, "error",
               json_pack("{s:i, s:o}", "code", code, "message", json_from_text(message)));
}

static json_t *introduce(const json_t *params)
{
    const char *asked = json_string_value(json_object_get(params, "protocolVersion"));
    const char *version = versions[0];
    for (size_t i = 0; asked && i < sizeof versions / sizeof *versions; i++)
        version = strcmp(asked, versions[i]) == 0 ? versions[i] : version;
    return json_pack("{s:s, s:{s:{}}, s:{s:s, s:s}, s:s}", "protocolVersion", version,
                     "capabilities", "tools", "serverInfo", "name", "thaw", "version",
                     thaw_version(), "instructions", server.instructions);
}

static bool is_tool(const json_t *name)
{
    for (size_t i = 0; i < json_array_size(server.tools); i++) {
        if (json_equal(name, json_object_get(json_array_get(server.tools, i), "name")))
            return true;
    }
    return false;
}

static void queue_call(json_t *request, json_t *id, const json_t *params)
{
    if (!is_tool(json_object_get(params, "name"))) {
        send_error(id, INVALID_PARAMS, "there is no such tool");
        return;
    }
    pthread_mutex_lock(&server.lock);
    bool room = json_array_size(server.waiting) < MAX_WAITING_CALLS;
    if (room)
        json_array_append(server.waiting, request);
    pthread_mutex_unlock(&server.lock);
    if (room)
        eventfd_write(server.wake, 1);
    else
        send_error(id, SERVER_BUSY, "too many calls are waiting");
}

static void cancel(const json_t *id)
{
    pthread_mutex_lock(&server.lock);
    server.cancelled |= json_equal(id, json_object_get(server.current, "id"));
    for (size_t i = json_array_size(server.waiting); i-- > 0;) {
        if (json_equal(id, json_object_get(json_array_get(server.waiting, i), "id")))
            json_array_remove(server.waiting, i);
    }
    pthread_mutex_unlock(&server.lock);
    eventfd_write(server.wake, 1);
}

static void handle(json_t *message)
{
    const char *method = json_string_value(json_object_get(message, "method"));
    json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
    bool good_id = json_is_string(id) || json_is_number(id);
    if (!method && (json_object_get(message, "result") || json_object_get(message, "error")))
        return;
    if (!method || (id && !good_id))
        send_error(good_id ? id : NULL, INVALID_REQUEST, "not a single JSON-RPC request");
    else if (!id && strcmp(method, "notifications/cancelled") == 0)
        cancel(json_object_get(params, "requestId"));
    else if (!id)
        return;
    else if (strcmp(method, "initialize") == 0)
        send_reply(id, "result", introduce(params));
    else if (strcmp(method, "ping") == 0)
        send_reply(id, "result", json_object());
    else if (strcmp(method, "tools/list") == 0)
        send_reply(id, "result", json_pack("{s:O}", "tools", server.tools));
    else if (strcmp(method, "tools/call") == 0)
        queue_call(message, id, params);
    else
        send_error(id, METHOD_NOT_FOUND, "there is no such method");
}

static void handle_line(struct byte_buffer *line)
{
    if (line->length > MAX_MESSAGE_BYTES) {
        send_error(NULL, INVALID_REQUEST, "the message is above 32 MiB");
    } else if (line->length && strspn(line->bytes, " \t\r") < line->length) {
        json_error_t problem;
        json_t *message =
            json_loadb(line->bytes, line->length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
        if (message)
            handle(message);
        else
            send_error(NULL, PARSE_ERROR, problem.text);
        json_decref(message);
    }
    byte_buffer_clear(line);
}

static void *read_messages(void *unused)
{
    struct byte_buffer line = {0};
    char piece[64 << 10];
    for (ssize_t length; (length = read(STDIN_FILENO, piece, sizeof piece));) {
        if (length < 0 && errno != EAGAIN)
            break;
        if (length < 0)
            poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
        for (ssize_t done = 0; done < length;) {
            const char *newline = memchr(piece + done, '\n', length - done);
            ssize_t count = newline ? newline - (piece + done) : length - done;
            if (line.length <= MAX_MESSAGE_BYTES)
                byte_buffer_add(&line, piece + done, count);
            if (newline)
                handle_line(&line);
            done += count + 1;
        }
    }
    handle_line(&line);
    set_and_wake(&server.input_ended);
    return unused;
}

int32_t mcp_listen(json_t *tools, const char *instructions, thaw_error *error)
{
    server.tools = tools;
    server.instructions = instructions;
    server.waiting = allocated(json_array());
    server.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (server.wake < 0)
        return cli_fail_errno(error, "cannot make an eventfd");

    pthread_t reader;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    errno = pthread_create(&reader, NULL, read_messages, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return errno ? cli_fail_errno(error, "cannot start a thread") : THAW_OK;
}

static bool must_stop(void)
{
    if (!output_goes_on(&server.signals))
        cli.status = STATUS_SIGNALED + server.signals.abandoned;
    return server.signals.abandoned || server.output_broken;
}

json_t *mcp_next_call(void)
{
    for (;;) {
        pthread_mutex_lock(&server.lock);
        bool stopping = must_stop(), ended = server.input_ended;
        json_decref(server.current);
        server.current = stopping ? NULL : json_incref(json_array_get(server.waiting, 0));
        server.cancelled = false;
        json_array_remove(server.waiting, 0);
        pthread_mutex_unlock(&server.lock);
        if (server.current || stopping || ended)
            return json_object_get(server.current, "params");
        mcp_wait(-1, THAW_FOREVER);
    }
}

bool mcp_cancelled(void)
{
    pthread_mutex_lock(&server.lock);
    bool cancelled = must_stop() || server.cancelled;
    pthread_mutex_unlock(&server.lock);
    return cancelled;
}

void mcp_wait(int fd, int64_t timeout_ms)
{
    struct pollfd fds[] = {{.fd = fd, .events = POLLIN}, {.fd = server.wake, .events = POLLIN}};
    poll_or_signal(fds, 2, timeout_ms);
    eventfd_t count;
    eventfd_read(server.wake, &count);
}

void mcp_answer(json_t *content, bool is_error)
{
    if (mcp_cancelled())
        json_decref(content);
    else
        send_reply(json_object_get(server.current, "id"), "result",
                   json_pack("{s:o, s:b}", "content", content, "isError", is_error));
}
