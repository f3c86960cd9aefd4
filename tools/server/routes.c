/* Every route, and who may use it. */
#include "tools/server/request.h"

#define PROCESS "/process.Process/"
#define FILES "/filesystem.Filesystem/"
#define BEARER "Bearer "
/* Where E2B has its own two services in a sandbox. The server stands in for them. */
#define AGENT_PORT 49983
#define INTERPRETER_PORT 49999

/* A route names only the members that it needs. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const struct route routes[] = {
    {"GET", "/health", HEALTH, report_health},
    {"GET", "/metrics", API, report_metrics, .content_type = "text/plain; version=0.0.4"},

    {"POST", "/sandboxes", API, create_sandbox, MHD_HTTP_CREATED},
    {"POST", "/v2/sandboxes", API, create_sandbox, MHD_HTTP_CREATED},
    {"GET", "/v2/sandboxes", API, list_sandboxes},
    {"GET", "/sandboxes/*", API, describe_sandbox},
    {"DELETE", "/sandboxes/*", API, kill_sandbox},
    {"POST", "/sandboxes/*/connect", API_LOCKED, connect_sandbox},
    {"POST", "/v2/sandboxes/*/connect", API_LOCKED, connect_sandbox},
    {"POST", "/sandboxes/*/pause", API_LOCKED, pause_sandbox},
    {"POST", "/sandboxes/*/timeout", API_LOCKED, set_timeout},
    {"PUT", "/sandboxes/*/paused-retention", API_LOCKED, set_retention},
    {"PUT", "/sandboxes/*/network", API_LOCKED, set_network},
    {"POST", "/sandboxes/*/fork", API_LOCKED, fork_sandbox, MHD_HTTP_CREATED},
    {"POST", "/sandboxes/*/snapshots", API_LOCKED, create_snapshot, MHD_HTTP_CREATED},
    {"GET", "/sandboxes/*/metrics", API_LOCKED, report_usage},
    {"GET", "/snapshots", API, list_snapshots},
    {"DELETE", "/templates/*", API, delete_snapshot},

    {"POST", "/v3/templates", API, request_build, MHD_HTTP_ACCEPTED},
    {"GET", "/templates/aliases/*", API, find_template},
    {"GET", "/templates/*/files/*", API, offer_upload, MHD_HTTP_CREATED},
    {"PUT", "/template-files/*", SIGNED, finish_build_upload, .receive = receive_build_upload},
    {"POST", "/v2/templates/*/builds/*", API, start_build, MHD_HTTP_ACCEPTED},
    {"GET", "/templates/*/builds/*/status", API, report_build},

    {"POST", PROCESS "Start", GUEST_STREAMS, start_command, .produce = relay_command},
    {"POST", PROCESS "Connect", GUEST_STREAMS, join_command, .produce = relay_command},
    {"POST", PROCESS "List", GUEST_UNARY, list_commands},
    {"POST", PROCESS "SendInput", GUEST_UNARY, send_input},
    {"POST", PROCESS "StreamInput", GUEST_STREAMS, finish_input_stream,
     .receive = receive_input_stream},
    {"POST", PROCESS "CloseStdin", GUEST_UNARY, close_input},
    {"POST", PROCESS "SendSignal", GUEST_UNARY, send_signal},
    {"POST", PROCESS "Update", GUEST_UNARY, resize_terminal},

    {"POST", FILES "Stat", GUEST_UNARY, stat_path},
    {"POST", FILES "MakeDir", GUEST_UNARY, make_directory},
    {"POST", FILES "Move", GUEST_UNARY, move_path},
    {"POST", FILES "Remove", GUEST_UNARY, remove_path},
    {"POST", FILES "ListDir", GUEST_UNARY, list_files},
    {"POST", FILES "WatchDir", GUEST_STREAMS, start_watch, .produce = relay_watch},
    {"POST", FILES "CreateWatcher", GUEST_UNARY, create_watcher},
    {"POST", FILES "GetWatcherEvents", GUEST_UNARY, read_watcher},
    {"POST", FILES "RemoveWatcher", GUEST_UNARY, remove_watcher},
    {"GET", "/files", GUEST, start_download, .produce = relay_download,
     .content_type = "application/octet-stream"},
    {"POST", "/files", GUEST, finish_upload, .receive = receive_upload},

    {"POST", "/execute", GUEST, start_cell, .produce = relay_cell,
     .content_type = "application/x-ndjson"},
    {"POST", "/contexts", GUEST, create_context},
    {"GET", "/contexts", GUEST, list_contexts},
    {"DELETE", "/contexts/*", GUEST, remove_context},
    {"POST", "/contexts/*/restart", GUEST, restart_context},
    {0},
};

static const struct route port_route = {
    .path = "*", PORT, ask_port, .produce = relay_port, .receive = receive_for_port};

static bool matches(const char *pattern, const char *path, char **segment)
{
    size_t prefix = strcspn(pattern, "*");
    if (!pattern[prefix])
        return strcmp(pattern, path) == 0;
    if (strncmp(pattern, path, prefix) != 0)
        return false;
    size_t length = strcspn(path + prefix, "/");
    if (length == 0 || !matches(pattern + prefix + 1, path + prefix + length, segment))
        return false;
    if (!*segment)
        *segment = allocated(strndup(path + prefix, length));
    return true;
}

static int32_t check_key(const struct request *request, thaw_error *error)
{
    const char *offered = request_header(request, "X-API-Key");
    const char *authorization = request_header(request, "Authorization") ?: "";
    if (!offered && strncasecmp(authorization, BEARER, strlen(BEARER)) == 0)
        offered = authorization + strlen(BEARER);
    if (!is_key(offered))
        return fail(error, SERVER_E_UNAUTHORIZED, "the API key is missing or wrong");
    return THAW_OK;
}

/* A signed URL does not name its sandbox, so each one's token is tried. */
static void try_signature(void *context, const struct record *record)
{
    struct request *request = context;
    const char *expiry = request_query(request, "signature_expiration");
    AUTO_FREE char *text = formatted(
        "%s:%s:%s:%s%s%s", request_query(request, "path") ?: "",
        request->route->receive ? "write" : "read", request_query(request, "username") ?: "",
        sandbox_token(record->id).text, expiry ? ":" : "", expiry ?: "");
    if (secrets_match(request_query(request, "signature"), url_signature(text).text))
        request->target = allocated(strdup(record->id));
}

static int32_t check_signature(struct request *request, thaw_error *error)
{
    const char *expiry = request_query(request, "signature_expiration");
    if (expiry && strtoll(expiry, NULL, 10) < wall_ms() / MS_PER_SECOND)
        return fail(error, SERVER_E_UNAUTHORIZED, "signature is already expired");
    fleet_visit(try_signature, request);
    if (!request->target)
        return fail(error, SERVER_E_UNAUTHORIZED, "the signature fits no sandbox");
    return THAW_OK;
}

static int32_t check_token(struct request *request, const char *id, thaw_error *error)
{
    /* The SDKs send only the second with their calls about contexts. */
    const char *offered = request_header(request, "X-Access-Token")
                              ?: request_header(request, "E2B-Traffic-Access-Token");
    if (!id || !secrets_match(offered, sandbox_token(id).text))
        return fail(error, SERVER_E_UNAUTHORIZED, "the sandbox's token is missing or wrong");
    request->target = allocated(strdup(id));
    return THAW_OK;
}

/* A sandbox and a port are named by the host, as in "8000-ID.example.com", or by two headers. */
static const char *find_addressee(struct request *request, char in_host[ID_LENGTH + 1])
{
    if (parse_port_host(request_header(request, "Host") ?: "", &request->port, in_host))
        return in_host;
    const char *id = request_header(request, "E2b-Sandbox-Id");
    unsigned long port = strtoul(request_header(request, "E2b-Sandbox-Port") ?: "", NULL, 10);
    request->port = id && port <= UINT16_MAX ? (uint16_t)port : 0;
    return id;
}

static int32_t check_may_come_in(struct request *request, const char *id, thaw_error *error)
{
    struct record *record;
    TRY(record_find(id, &record, error));
    pthread_mutex_lock(&fleet.lock);
    const json_t *incoming = json_object_get(record->profile.network, "incoming");
    bool is_open = json_is_object(incoming);
    bool is_public = json_is_true(json_object_get(incoming, "allowPublicTraffic"));
    pthread_mutex_unlock(&fleet.lock);
    record_release(record);
    if (!is_open)
        return fail(error, THAW_E_PERMISSION, "this sandbox was made with its ports closed");
    if (!is_public && check_token(request, id, NULL) != THAW_OK)
        return fail(error, THAW_E_PERMISSION,
                    "this sandbox takes only requests with its E2B-Traffic-Access-Token");
    request->target = request->target ?: allocated(strdup(id));
    return THAW_OK;
}

static int32_t authorize(struct request *request, const char *id, bool is_in_host,
                         thaw_error *error)
{
    const struct route *route = request->route;
    if (route->dialect == PORT)
        return check_may_come_in(request, id, error);
    if (route->dialect == API || route->dialect == API_LOCKED)
        return check_key(request, error);
    if (route->dialect == SIGNED)
        return secrets_match(request_query(request, "signature"),
                             upload_signature(request->segment).text)
                   ? THAW_OK
                   : fail(error, SERVER_E_UNAUTHORIZED, "the signature is missing or wrong");
    if ((!id || is_in_host) && strcmp(route->path, "/files") == 0 &&
        request_query(request, "signature"))
        return check_signature(request, error);
    return check_token(request, id, error);
}

int32_t route_request(struct request *request, const char *method, const char *path,
                      thaw_error *error)
{
    char in_host[ID_LENGTH + 1];
    const char *id = find_addressee(request, in_host);
    if (request->port == AGENT_PORT || request->port == INTERPRETER_PORT)
        request->port = 0;
    const struct route *route = request->port ? &port_route : routes;
    while (route->method &&
           (strcmp(route->method, method) != 0 || !matches(route->path, path, &request->segment)))
        route++;
    if (!route->path) {
        TRY(id ? check_token(request, id, error) : check_key(request, error));
        return fail(error, THAW_E_UNSUPPORTED, "thaw does not support %s %s", method, path);
    }

    request->route = route;
    if (route->dialect == HEALTH && !id)
        return THAW_OK;
    TRY(authorize(request, id, id == in_host, error));
    request->is_authorized = true;
    return THAW_OK;
}
