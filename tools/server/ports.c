/* Passes a request on to a server in a sandbox, on a connection of its own, and its response back.
 */
#include <sys/socket.h>

#include "base/io.h"
#include "tools/server/http_reply.h"
#include "tools/server/request.h"

#define PIECE_SIZE (64 << 10)
#define PORT_MARK "${PORT}"

struct exchange {
    int guest;
    bool is_chunked; /* the request's body */
    bool is_refused; /* the server has stopped taking the body, and may have answered why */
    struct http_reply reply;
};

static void free_exchange(struct request *request)
{
    struct exchange *exchange = request->state;
    close_fd(&exchange->guest);
    buffer_free(&exchange->reply.input);
    free(exchange);
}

static void send_to_guest(struct exchange *exchange, const struct buffer *bytes)
{
    if (!exchange->is_refused)
        exchange->is_refused = !io_send_all(exchange->guest, bytes->data, bytes->length,
                                            deadline_after_ms(GUEST_TIMEOUT_MS));
}

static enum MHD_Result copy_header(void *head, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind;
    bool is_ours = strcasecmp(name, "Host") == 0 || strncasecmp(name, "E2b-", strlen("E2b-")) == 0;
    if (!is_ours && !http_is_hop_by_hop(name))
        buffer_print(head, "%s: %s\r\n", name, value ?: "");
    return MHD_YES;
}

/* Some development servers take only "localhost", so the client may ask for another host. */
static void add_host(const struct request *request, struct buffer *head)
{
    const char *host = request_header(request, "Host") ?: "localhost";
    pthread_mutex_lock(&fleet.lock);
    const char *mask =
        text_of(json_object_get(request->record->profile.network, "incoming"), "maskRequestHost");
    const char *mark = mask ? strstr(mask, PORT_MARK) : NULL;
    if (mark)
        buffer_print(head, "Host: %.*s%u%s\r\n", (int)(mark - mask), mask, request->port,
                     mark + strlen(PORT_MARK));
    else
        buffer_print(head, "Host: %s\r\n", mask ?: host);
    if (mask)
        buffer_print(head, "X-Forwarded-Host: %s\r\n", host);
    pthread_mutex_unlock(&fleet.lock);
}

static void send_head(struct request *request, struct exchange *exchange)
{
    AUTO_BUFFER struct buffer head = {0};
    const char *length = request_header(request, "Content-Length");
    exchange->is_chunked = request_header(request, "Transfer-Encoding");
    buffer_print(&head, "%s %s HTTP/1.1\r\n", request->method, request->url);
    add_host(request, &head);
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, copy_header, &head);
    if (!request_header(request, "X-Forwarded-Proto"))
        buffer_print(&head, "X-Forwarded-Proto: %s\r\n", http_scheme());
    if (exchange->is_chunked)
        buffer_add_text(&head, "Transfer-Encoding: chunked\r\n");
    else if (length)
        buffer_print(&head, "Content-Length: %s\r\n", length);
    buffer_print(&head, "Connection: %s\r\n\r\n",
                 request_header(request, "Upgrade") ? "Upgrade" : "close");
    send_to_guest(exchange, &head);
}

static int32_t begin_exchange(struct request *request, thaw_error *error)
{
    int32_t guest;
    if (request->state)
        return THAW_OK;
    TRY(enter_sandbox(request, error));
    int32_t status =
        thaw_tcp_connect(request->sandbox, request->port, GUEST_TIMEOUT_MS, &guest, error);
    if (status == THAW_E_NOT_FOUND)
        return fail(error, SERVER_E_PORT, "the sandbox is running, but port %u is not open",
                    request->port);
    TRY(status);
    struct exchange *exchange = request->state = allocate(sizeof *exchange);
    request->release = free_exchange;
    exchange->guest = guest;
    send_head(request, exchange);
    return THAW_OK;
}

int32_t receive_for_port(struct request *request, const char *bytes, size_t length,
                         thaw_error *error)
{
    AUTO_BUFFER struct buffer piece = {0};
    TRY(begin_exchange(request, error));
    struct exchange *exchange = request->state;
    if (exchange->is_chunked)
        buffer_print(&piece, "%zx\r\n", length);
    buffer_add(&piece, bytes, length);
    if (exchange->is_chunked)
        buffer_add_text(&piece, "\r\n");
    send_to_guest(exchange, &piece);
    return THAW_OK;
}

static int32_t fail_reply(const struct request *request, const char *what, thaw_error *error)
{
    return fail(error, SERVER_E_PORT, "the server on port %u %s", request->port, what);
}

/* Waits as long as the client does. `has_ended` is set at the end of the stream. */
static int32_t read_more(struct request *request, bool *has_ended, thaw_error *error)
{
    struct exchange *exchange = request->state;
    struct buffer *input = &exchange->reply.input;
    TRY(request_wait(request, exchange->guest, thaw_sandbox_fd(request->sandbox), THAW_FOREVER,
                     error));
    ssize_t count =
        recv(exchange->guest, buffer_reserve(input, PIECE_SIZE), PIECE_SIZE, MSG_DONTWAIT);
    input->length += count > 0 ? (size_t)count : 0;
    *has_ended = count == 0 || (count < 0 && errno != EAGAIN);
    return count > 0 ? THAW_OK : thaw_sandbox_check(request->sandbox, error);
}

int32_t ask_port(struct request *request, thaw_error *error)
{
    TRY(receive_for_port(request, "", 0, error));
    struct exchange *exchange = request->state;
    struct http_reply *reply = &exchange->reply;
    for (bool has_ended; reply->part == HTTP_REPLY_HEAD;) {
        TRY(read_more(request, &has_ended, error));
        if (has_ended)
            return fail_reply(request, "closed the connection without an answer", error);
        if (!http_reply_read_head(reply, &request->headers))
            return fail_reply(request, "does not speak HTTP/1", error);
    }
    request->status = reply->status;
    request->length = reply->length == HTTP_LENGTH_UNKNOWN ? MHD_SIZE_UNKNOWN : reply->length;
    if (reply->status == MHD_HTTP_NO_CONTENT || reply->status == MHD_HTTP_NOT_MODIFIED)
        request->length = reply->length = reply->left = 0;
    if (reply->status != MHD_HTTP_SWITCHING_PROTOCOLS)
        return THAW_OK;
    if (!request_header(request, "Upgrade"))
        return fail_reply(request, "switched protocols unasked", error);
    int guest = take_fd(&exchange->guest);
    AUTO_BUFFER struct buffer early = reply->input;
    reply->input = (struct buffer){0};
    request->release(request);
    websocket_accept(request, guest, &early);
    return THAW_OK;
}

int32_t relay_port(struct request *request, thaw_error *error)
{
    struct http_reply *reply = &((struct exchange *)request->state)->reply;
    if (!http_reply_read_body(reply, &request->output))
        return fail_reply(request, "sent a malformed body", error);
    request->is_finished = reply->part == HTTP_REPLY_DONE;
    if (request->is_finished || request->output.length > 0)
        return THAW_OK;
    TRY(read_more(request, &request->is_finished, error));
    bool ends_by_closing = reply->part == HTTP_REPLY_BODY && reply->length == HTTP_LENGTH_UNKNOWN;
    return request->is_finished && !ends_by_closing
               ? fail_reply(request, "cut its answer short", error)
               : THAW_OK;
}
