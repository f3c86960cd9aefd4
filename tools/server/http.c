/* HTTP and Connect on libmicrohttpd, with a thread for each connection. */
#include <netdb.h>
#include <unistd.h>

#include "tools/server/request.h"

#define CONNECTIONS_MAX 4096
#define CONNECTION_MEMORY (128 << 10)
#define THREAD_STACK_SIZE MIB
#define RESPONSE_BLOCK_SIZE (64 << 10)
/* How long a connection may be silent, before and after it has shown a key or a token. */
#define STRANGER_SECONDS 20U
#define CLIENT_SECONDS 900U
/* A client that is still sending misses an early answer, so this much is read and thrown away. */
#define DISCARD_MAX (16 * MIB)

static struct MHD_Daemon *listener;

static const struct failure_kind {
    int32_t code;
    unsigned status;
    const char *connect_code;
} failure_kinds[] = {
    {THAW_E_INVALID, MHD_HTTP_BAD_REQUEST, "invalid_argument"},
    {THAW_E_NOT_FOUND, MHD_HTTP_NOT_FOUND, "not_found"},
    {THAW_E_EXISTS, MHD_HTTP_CONFLICT, "already_exists"},
    {THAW_E_PERMISSION, MHD_HTTP_FORBIDDEN, "permission_denied"},
    {THAW_E_NO_SPACE, MHD_HTTP_INSUFFICIENT_STORAGE, "resource_exhausted"},
    {THAW_E_TIMEOUT, MHD_HTTP_GATEWAY_TIMEOUT, "deadline_exceeded"},
    {THAW_E_UNSUPPORTED, MHD_HTTP_NOT_IMPLEMENTED, "unimplemented"},
    {THAW_E_LIMIT, MHD_HTTP_CONTENT_TOO_LARGE, "resource_exhausted"},
    {THAW_E_STOPPED, MHD_HTTP_BAD_GATEWAY, "unavailable"},
    {THAW_E_MONITOR, MHD_HTTP_BAD_GATEWAY, "unavailable"},
    {THAW_E_DISCONNECTED, MHD_HTTP_BAD_GATEWAY, "unavailable"},
    {SERVER_E_NO_SANDBOX, MHD_HTTP_BAD_GATEWAY, "unavailable"},
    {SERVER_E_UNAUTHORIZED, MHD_HTTP_UNAUTHORIZED, "unauthenticated"},
    {SERVER_E_FULL, MHD_HTTP_TOO_MANY_REQUESTS, "resource_exhausted"},
    {SERVER_E_CLOSING, MHD_HTTP_SERVICE_UNAVAILABLE, "unavailable"},
    {THAW_OK, MHD_HTTP_INTERNAL_SERVER_ERROR, "internal"},
};

/* Only the client's own silence counts: going through 0 restarts the library's timer. */
static void restart_timeout(struct request *request)
{
    if (!request->is_authorized)
        return;
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, CLIENT_SECONDS);
}

static enum dialect dialect_of(const struct request *request)
{
    return !request->route || request->route->dialect == API_LOCKED ? API : request->route->dialect;
}

static json_t *describe_failure_as_json(const struct request *request, unsigned *status)
{
    const struct failure_kind *kind = failure_kinds;
    while (kind->code != THAW_OK && kind->code != request->failure.code)
        kind++;
    enum dialect dialect = dialect_of(request);
    *status = kind->status;
    /* From a sandbox 502 means that it is gone, but from the API, that the SDK should retry. */
    if (dialect == API && *status == MHD_HTTP_BAD_GATEWAY)
        *status =
            kind->code == SERVER_E_NO_SANDBOX ? MHD_HTTP_NOT_FOUND : MHD_HTTP_INTERNAL_SERVER_ERROR;
    if (*status == MHD_HTTP_INTERNAL_SERVER_ERROR && dialect == API)
        server_notice("a request failed: %s", request->failure.message);
    bool is_connect = dialect == GUEST_UNARY || dialect == GUEST_STREAMS;
    return json_pack("{s:o, s:o}", "code",
                     is_connect ? json_string(kind->connect_code) : json_integer(*status),
                     "message", json_from_text(request->failure.message));
}

static void end_frames(struct request *request)
{
    unsigned status;
    json_t *failure = request->failure.code ? describe_failure_as_json(request, &status) : NULL;
    add_frame(&request->output, FRAME_END, json_pack("{s:o*}", "error", failure));
    request->is_finished = true;
}

static ssize_t read_response(void *context, uint64_t position, char *buffer, size_t capacity)
{
    (void)position;
    struct request *request = context;
    struct buffer *output = &request->output;
    while (request->sent == output->length) {
        request->sent = output->length = 0;
        if (request->is_finished)
            return MHD_CONTENT_READER_END_OF_STREAM;
        request->failure.code = request->route->produce(request, &request->failure);
        restart_timeout(request);
        if (dialect_of(request) == GUEST_STREAMS && (request->is_finished || request->failure.code))
            end_frames(request);
        else if (request->failure.code)
            return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    size_t length = MIN(output->length - request->sent, capacity);
    memcpy(buffer, output->data + request->sent, length);
    request->sent += length;
    return (ssize_t)length;
}

/* Fills `output` with all that is not streamed, and returns the status. */
static unsigned write_response(struct request *request, const char **content_type)
{
    const struct route *route = request->route;
    unsigned status = MHD_HTTP_OK;
    *content_type = "application/json";
    if (dialect_of(request) == GUEST_STREAMS && request->is_authorized) {
        *content_type = "application/connect+json";
        if (request->failure.code || !route->produce)
            end_frames(request);
    } else if (request->failure.code) {
        add_json_line(&request->output, describe_failure_as_json(request, &status));
    } else if (route->content_type) {
        *content_type = route->content_type;
    } else if (request->reply || route->dialect == GUEST_UNARY) {
        add_json_line(&request->output, json_incref(request->reply) ?: json_object());
        status = route->status ?: status;
    } else {
        status = MHD_HTTP_NO_CONTENT;
    }
    return status;
}

static enum MHD_Result respond(struct request *request)
{
    const char *content_type;
    unsigned status = write_response(request, &content_type);
    struct MHD_Response *response =
        !request->failure.code && request->route->produce
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, RESPONSE_BLOCK_SIZE,
                                                read_response, request, NULL)
            : MHD_create_response_from_buffer(request->output.length, request->output.data,
                                              MHD_RESPMEM_PERSISTENT);
    allocated(response);
    if (status != MHD_HTTP_NO_CONTENT)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    if (request->next_token)
        MHD_add_response_header(response, "X-Next-Token", request->next_token);
    fleet.responses[status]++;
    enum MHD_Result result = MHD_queue_response(request->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static uint64_t body_limit(const struct request *request)
{
    if (!request->is_authorized)
        return 0;
    return request->route->receive ? server.max_upload_bytes : server.max_request_bytes;
}

static int32_t check_size(const struct request *request, uint64_t length, thaw_error *error)
{
    if (length <= body_limit(request))
        return THAW_OK;
    return fail(error, THAW_E_LIMIT, "this request may have at most %s (%s)",
                size_text(body_limit(request)).text,
                request->route->receive ? "--max-upload" : "--max-request");
}

/* Only here is the URL still encoded. Afterwards a NUL would silently cut a name short. */
static void *on_url(void *unused, const char *url, struct MHD_Connection *connection)
{
    (void)unused;
    struct request *request = allocate(sizeof *request);
    request->connection = connection;
    request->has_nul_in_url = url && strstr(url, "%00");
    return request;
}

static int32_t admit(struct request *request, const char *method, const char *path, uint64_t length,
                     thaw_error *error)
{
    TRY(route_request(request, method, path, error));
    if (request->has_nul_in_url)
        return fail_invalid(error, "a path or a name must not hold a NUL character");
    return check_size(request, length, error);
}

static enum MHD_Result begin(struct request *request, const char *method, const char *path)
{
    thaw_error *error = &request->failure;
    uint64_t length = strtoull(request_header(request, "Content-Length") ?: "", NULL, 10);
    request->has_begun = true;
    error->code = admit(request, method, path, length, error);
    restart_timeout(request);
    bool is_hopeless = length > body_limit(request) + DISCARD_MAX;
    bool awaits_consent = request_header(request, "Expect");
    return error->code && (is_hopeless || awaits_consent) ? respond(request) : MHD_YES;
}

static int32_t receive(struct request *request, const char *bytes, size_t length, thaw_error *error)
{
    TRY(check_size(request, request->received, error));
    if (request->route->receive)
        return request->route->receive(request, bytes, length, error);
    buffer_add(&request->input, bytes, length);
    return THAW_OK;
}

static int32_t parse_body(struct request *request, thaw_error *error)
{
    struct buffer *input = &request->input;
    size_t used = 0;
    if (request->route->dialect != GUEST_STREAMS)
        return parse_object(buffer_text(input), input->length, &request->body, error);
    TRY(take_frame(input, &used, server.max_request_bytes, &request->body, error));
    if (!request->body || used != input->length)
        return fail_invalid(error, "the request must be exactly one Connect frame");
    return THAW_OK;
}

static int32_t handle_locked(struct request *request, thaw_error *error)
{
    TRY(record_find(request->segment, &request->record, error));
    TRY(record_lock(request->record, error));
    int32_t status = request->route->handle(request, error);
    record_unlock(request->record);
    return status;
}

static int32_t handle(struct request *request, thaw_error *error)
{
    const struct route *route = request->route;
    if (!route->receive)
        TRY(parse_body(request, error));
    if (route->dialect == API_LOCKED)
        return handle_locked(request, error);
    if (route->dialect != API && route->dialect != HEALTH)
        TRY(enter_sandbox(request, error));
    return route->handle(request, error);
}

/* Called with the headers, then with each piece of the body, and last with none. */
static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *bytes,
                                  size_t *length, void **slot)
{
    (void)unused, (void)connection, (void)version;
    struct request *request = *slot;
    if (!request->has_begun)
        return begin(request, method, path);
    thaw_error *error = &request->failure;
    bool is_last = *length == 0;
    request->received += *length;
    if (!error->code)
        error->code = is_last ? handle(request, error) : receive(request, bytes, *length, error);
    *length = 0;
    restart_timeout(request);
    if (is_last)
        return respond(request);
    return request->received <= body_limit(request) + DISCARD_MAX ? MHD_YES : MHD_NO;
}

static void on_end(void *unused, struct MHD_Connection *connection, void **slot,
                   enum MHD_RequestTerminationCode reason)
{
    (void)unused, (void)connection, (void)reason;
    struct request *request = *slot;
    if (!request)
        return;
    if (request->release)
        request->release(request);
    if (request->machine)
        record_leave(request->record, request->machine);
    record_release(request->record);
    buffer_free(&request->input);
    buffer_free(&request->output);
    json_decref(request->body);
    json_decref(request->reply);
    free(request->segment);
    free(request->target);
    free(request->user);
    free(request->next_token);
    free(request);
    *slot = NULL;
}

static int32_t open_socket(int *fd, thaw_error *error)
{
    AUTO_FREE char *port = formatted("%d", server.port);
    struct addrinfo *address, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST};
    if (getaddrinfo(server.host, port, &hints, &address) != 0)
        return fail_invalid(error, "'%s' is not an IP address", server.host);
    *fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool listens = setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                   bind(*fd, address->ai_addr, address->ai_addrlen) == 0 &&
                   listen(*fd, CONNECTIONS_MAX) == 0 &&
                   getsockname(*fd, address->ai_addr, &address->ai_addrlen) == 0;
    /* IPv6 has its port in the same place. */
    server.port = ntohs(((struct sockaddr_in *)address->ai_addr)->sin_port);
    freeaddrinfo(address);
    return listens ? THAW_OK
                   : fail_system(error, "cannot listen on port %s of %s", port, server.host);
}

int32_t http_start(thaw_error *error)
{
    int fd;
    TRY(open_socket(&fd, error));
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, fd, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, STRANGER_SECONDS, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY, NULL},
        {MHD_OPTION_THREAD_STACK_SIZE, THREAD_STACK_SIZE, NULL},
        {MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)on_url, NULL},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_end, NULL},
        {MHD_OPTION_END, 0, NULL},
    };
    listener = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL, NULL,
        on_request, NULL, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    return listener ? THAW_OK : fail_system(error, "cannot start the HTTP server");
}

void http_stop(void)
{
    MHD_stop_daemon(listener);
}
