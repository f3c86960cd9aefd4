/* One HTTP request. It runs on its connection's own thread, so a handler may block. */
#ifndef TOOLS_SERVER_REQUEST_H
#define TOOLS_SERVER_REQUEST_H

#include <microhttpd.h>

#include "tools/server/fleet.h"

struct request;

typedef int32_t handler(struct request *request, thaw_error *error);
typedef int32_t receiver(struct request *request, const char *bytes, size_t length,
                         thaw_error *error);

enum dialect {
    API,           /* JSON, with the key */
    API_LOCKED,    /* likewise, with the lock of the sandbox that the path names */
    HEALTH,        /* open, unless it asks about a sandbox */
    GUEST,         /* JSON or bytes, with a sandbox's token */
    GUEST_UNARY,   /* Connect, likewise */
    GUEST_STREAMS, /* Connect, with frames both ways */
    SIGNED,        /* checks a signature in its own URL */
    PORT,          /* any HTTP, for a server in a sandbox */
};

struct route {
    const char *method;
    const char *path; /* each '*' stands for one segment */
    enum dialect dialect;
    handler *handle; /* once the whole body is there */
    unsigned status; /* of a success; default 200, or 204 with no reply */
    /* For a streamed response, after `handle`: waits, and adds to `output` or sets `is_finished`.
     */
    handler *produce;
    receiver *receive; /* takes the body in pieces, in place of `body` */
    const char *content_type;
};

struct request {
    struct MHD_Connection *connection;
    const struct route *route;
    char *url;    /* as it came, with its query */
    char *method; /* NULL until the headers have come */
    double began_ms;
    bool is_authorized;
    char *segment; /* what the last '*' stands for */
    uint16_t port; /* in the sandbox */
    char *target;  /* the id of the sandbox whose token came */
    uint64_t received;
    struct buffer input;
    json_t *body;
    char *user; /* NULL for the image's own */
    bool has_e2b_user;
    char *workdir; /* that its template has set, or NULL */

    /* Kept until the request ends. */
    struct record *record;
    struct machine *machine;
    thaw_sandbox *sandbox; /* the machine's */

    /* A handler's own. */
    void *state;
    void (*release)(struct request *request);

    json_t *reply;
    struct buffer headers; /* of the response: each name and each value ends with a NUL */
    unsigned status;       /* as it was sent; a handler of a PORT sets it */
    uint64_t length;       /* of a streamed response; default MHD_SIZE_UNKNOWN */
    MHD_UpgradeHandler upgrade;
    struct buffer output;
    size_t sent;
    bool is_finished;
    thaw_error failure;
};

/* ---- http.c: libmicrohttpd's callbacks ---- */

void *http_on_url(void *unused, const char *url, struct MHD_Connection *connection);
enum MHD_Result http_on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                const char *method, const char *version, const char *bytes,
                                size_t *length, void **slot);
void http_on_end(void *unused, struct MHD_Connection *connection, void **slot,
                 enum MHD_RequestTerminationCode reason);

/* ---- listener.c ---- */

/* Sets server.port, if that was 0. */
int32_t http_start(thaw_error *error);
void http_stop(void);

/* ---- request.c ---- */

/* NULL if it is missing or empty. */
const char *request_header(const struct request *request, const char *name);
const char *request_query(const struct request *request, const char *name);

void request_add_header(struct request *request, const char *name, const char *value);

/* Connect's deadline, or `otherwise`. */
int64_t request_timeout_ms(const struct request *request, int64_t otherwise);

/* How often a quiet Connect stream should say something. */
int64_t request_keepalive_ms(const struct request *request);

/* Waits for either descriptor, which may be -1. Fails on the timeout, and if the client leaves. */
int32_t request_wait(struct request *request, int first, int second, int64_t timeout_ms,
                     thaw_error *error);

/* ---- routes.c ---- */

/* Finds the route and checks the key or the token. */
int32_t route_request(struct request *request, const char *method, const char *path,
                      thaw_error *error);

/* ---- guest.c ---- */

/* Sets `record`, `machine`, `sandbox` and `user`, after waking the sandbox if need be. */
int32_t enter_sandbox(struct request *request, thaw_error *error);

/* For a stream that has long been silent, and has no deadline. Fails if guest-init is stuck. */
int32_t check_guest_answers(struct request *request, thaw_error *error);

/* Cleans `path`, and starts it at the user's home if it is relative or begins with '~'. */
int32_t resolve_path(struct request *request, const char *path, char **resolved, thaw_error *error);
char *join_path(const char *directory, const char *name);

/* As E2B's agent does, file calls have root's rights, and give what they make to the user. */
thaw_file_options file_options(const struct request *request, uint32_t flags);

/* ---- filesystem.c ---- */

/* The entry for `path`, as the SDKs know it. */
int32_t describe_path(const struct request *request, const char *path, json_t **entry,
                      thaw_error *error);

/* Follows links. */
int32_t check_is_directory(const struct request *request, const char *path,
                           const thaw_file_options *options, thaw_error *error);

/* ---- contexts.c ---- */

/* Sets the context and the language. `id` may be NULL, and `workdir` stays so for a default one. */
int32_t find_context(const struct request *request, const char *id, thaw_eval_options *options,
                     char **workdir, thaw_error *error);

/* ---- websockets.c ---- */

/* Takes `guest`, and joins it to the client once the response is out. `early` is sent first. */
void websocket_accept(struct request *request, int guest, const struct buffer *early);
void websockets_await_end(void);

/* ---- listing.c ---- */

/* What a client needs to use the sandbox. */
json_t *describe_access(const struct record *record);

/* Replies with one page of the members of `items`, in the order of their keys. */
int32_t reply_with_page(struct request *request, json_t *items, bool ascending, thaw_error *error);

/* ---- The handlers ---- */

handler report_health, report_metrics;
handler create_sandbox, connect_sandbox, kill_sandbox, pause_sandbox, fork_sandbox, set_timeout,
    set_retention, set_network;
handler describe_sandbox, list_sandboxes;
handler create_snapshot, list_snapshots, delete_snapshot;
handler start_command, join_command, relay_command, list_commands, send_input, finish_input_stream,
    close_input, send_signal, resize_terminal;
handler stat_path, make_directory, move_path, remove_path, list_files;
handler start_watch, relay_watch, create_watcher, read_watcher, remove_watcher;
handler start_download, relay_download, finish_upload;
handler start_cell, relay_cell;
handler create_context, list_contexts, remove_context, restart_context;
handler report_usage, ask_port, relay_port;
handler request_build, start_build, report_build, find_template, offer_upload, finish_build_upload;
receiver receive_upload, receive_input_stream, receive_for_port, receive_build_upload;

#endif
