/* HTTP and Connect on libmicrohttpd, with a thread for each connection. */
#include "tools/server/request.h"

#define METHOD_MAX 16
#define RESPONSE_BLOCK_SIZE (64 << 10)
/* How long a connection may be silent, once it has shown a key or a token. */
#define CLIENT_SECONDS 900U
/* A client that is still sending misses an early answer, so this much is read and thrown away. */
#define DISCARD_MAX (16 * MIB)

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
    {SERVER_E_PORT, MHD_HTTP_BAD_GATEWAY, "unavailable"},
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

static const struct failure_kind *kind_of(const struct request *request)
{
    const struct failure_kind *kind = failure_kinds;
    while (kind->code != THAW_OK && kind->code != request->failure.code)
        kind++;
    return kind;
}

/* The library would speak of its handle and its holder, which a client knows nothing of. */
static const char *message_of(const struct request *request)
{
    if (request->failure.code == THAW_E_STOPPED && request->machine && request->machine->is_let_go)
        return "the sandbox was killed or reached its end of life, or it was paused";
    return request->failure.message;
}

static json_t *describe_failure_as_json(const struct request *request, unsigned *status)
{
    const struct failure_kind *kind = kind_of(request);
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
                     "message", json_from_text(message_of(request)));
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
    } else if (route->dialect == PORT) {
        *content_type = NULL;
        status = request->status;
    } else if (route->content_type) {
        *content_type = route->content_type;
    } else if (request->reply || route->dialect == GUEST_UNARY) {
        add_json_line(&request->output, json_incref(request->reply) ?: json_object());
        status = route->status ?: status;
    } else {
        *content_type = NULL;
        status = MHD_HTTP_NO_CONTENT;
    }
    return status;
}

static struct MHD_Response *create_response(struct request *request)
{
    if (request->upgrade)
        return MHD_create_response_for_upgrade(request->upgrade, request);
    if (!request->failure.code && request->route->produce)
        return MHD_create_response_from_callback(request->length, RESPONSE_BLOCK_SIZE,
                                                 read_response, request, NULL);
    return MHD_create_response_from_buffer(request->output.length, request->output.data,
                                           MHD_RESPMEM_PERSISTENT);
}

static void add_headers(const struct request *request, struct MHD_Response *response)
{
    const char *name = buffer_text(&request->headers), *end = name + request->headers.length;
    while (name < end && !request->failure.code) {
        const char *value = name + strlen(name) + 1;
        MHD_add_response_header(response, name, value);
        name = value + strlen(value) + 1;
    }
}

static enum MHD_Result respond(struct request *request)
{
    const char *content_type;
    unsigned status = request->status = write_response(request, &content_type);
    struct MHD_Response *response = allocated(create_response(request));
    if (content_type)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    add_headers(request, response);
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

/* Only here is the URL still encoded. */
void *http_on_url(void *unused, const char *url, struct MHD_Connection *connection)
{
    (void)unused;
    struct request *request = allocate(sizeof *request);
    request->connection = connection;
    request->url = allocated(strdup(url ?: ""));
    request->began_ms = clock_now_ms();
    request->length = MHD_SIZE_UNKNOWN;
    return request;
}

static int32_t admit(struct request *request, const char *method, const char *path, uint64_t length,
                     thaw_error *error)
{
    TRY(route_request(request, method, path, error));
    /* Decoded, it would silently cut a name short. */
    if (request->route->dialect != PORT && strstr(request->url, "%00"))
        return fail_invalid(error, "a path or a name must not hold a NUL character");
    return check_size(request, length, error);
}

static enum MHD_Result begin(struct request *request, const char *method, const char *path)
{
    thaw_error *error = &request->failure;
    uint64_t length = strtoull(request_header(request, "Content-Length") ?: "", NULL, 10);
    request->method = allocated(strdup(method));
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
    if (route->dialect != API && route->dialect != HEALTH && route->dialect != SIGNED)
        TRY(enter_sandbox(request, error));
    return route->handle(request, error);
}

/* Called with the headers, then with each piece of the body, and last with none. */
enum MHD_Result http_on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                const char *method, const char *version, const char *bytes,
                                size_t *length, void **slot)
{
    (void)unused, (void)connection, (void)version;
    struct request *request = *slot;
    if (!request->method)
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

/* The route's pattern stands for the path, which could hold anything. */
static void log_request(const struct request *request)
{
    const struct route *route = request->route;
    json_t *method = json_from_bytes(request->method, MIN(strlen(request->method), METHOD_MAX));
    const char *sandbox =
        request->record ? request->record->id : text_of(request->reply, "sandboxID");
    json_t *fields =
        json_pack("{s:o, s:s?, s:i, s:I, s:s*}", "method", method, "route",
                  route ? route->path : NULL, "status", request->status, "ms",
                  (json_int_t)(clock_now_ms() - request->began_ms), "sandbox", sandbox);
    if (request->port)
        json_object_set_new(fields, "port", json_integer(request->port));
    if (request->failure.code)
        json_object_set_new(fields, "error", json_string(kind_of(request)->connect_code));
    log_event("request", fields);
}

void http_on_end(void *unused, struct MHD_Connection *connection, void **slot,
                 enum MHD_RequestTerminationCode reason)
{
    (void)unused, (void)connection, (void)reason;
    struct request *request = *slot;
    if (!request)
        return;
    if (request->method)
        log_request(request);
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
    free(request->workdir);
    free(request->url);
    free(request->method);
    buffer_free(&request->headers);
    free(request);
    *slot = NULL;
}
