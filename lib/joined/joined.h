/* A handle to a sandbox that another process holds. The public calls turn to these for one. */
#ifndef LIB_JOINED_JOINED_H
#define LIB_JOINED_JOINED_H

#include "lib/guest/guest.h"
#include "lib/store/store.h"

struct joined {
    struct guest guest;
    thaw_store *store;
    struct holder_link link;
    pid_t owner;
    struct settings settings; /* only the defaults of commands */
    bool has_log;
    atomic_bool has_left;

    pthread_mutex_t lock;
    struct buffer streams; /* the descriptors of those to guest-init, which end when it leaves */
};

/* ---- joined.c ---- */

/* NULL if the sandbox is this process's own. */
struct joined *joined_of(const thaw_sandbox *sandbox);

/* Takes `link` on success. `options` are checked ones for an open. */
int32_t joined_new(thaw_store *store, struct holder_link *link, const thaw_sandbox_options *options,
                   deadline_t deadline, thaw_sandbox **sandbox, thaw_error *error);

/* Ends the session and its streams. The sandbox runs on. */
void joined_leave(struct joined *joined);

/* THAW_OK while the session lasts. The second is for after a stream broke, and asks the holder. */
int32_t joined_check(struct joined *joined, thaw_error *error);
int32_t joined_check_after_break(struct joined *joined, thaw_error *error);

/* As holder_link_socket, holder_call and holder_ask. */
int32_t joined_socket(struct joined *joined, enum holder_socket_use use, uint32_t port, int *fd,
                      thaw_error *error);
int32_t joined_call(struct joined *joined, struct holder_call *call, struct holder_message request,
                    int64_t timeout_ms, thaw_error *error);
int32_t joined_ask(struct joined *joined, struct holder_message request, int64_t timeout_ms,
                   thaw_error *error);

/* For the calls that have no timeout of their own. A sandbox may have to wake first. */
#define JOINED_ANSWER_MS 60000

/* ---- calls.c: as the public calls ---- */

/* For those whose only argument is a name, or that have none. */
int32_t joined_ask_for(struct joined *joined, enum holder_type type, const char *name,
                       int64_t timeout_ms, thaw_error *error);
int32_t joined_set_label(struct joined *joined, const char *key, const char *value,
                         thaw_error *error);
int32_t joined_console(struct joined *joined, char **text, uint64_t *length, thaw_error *error);
int32_t joined_usage(struct joined *joined, thaw_usage *usage, thaw_error *error);
int32_t joined_network_set(struct joined *joined, const thaw_network_options *options,
                           int64_t timeout_ms, thaw_error *error);
int32_t joined_network_port(struct joined *joined, uint32_t guest_port, uint32_t *host_port,
                            thaw_error *error);
int32_t joined_network_denials(struct joined *joined, int64_t timeout_ms, char **text,
                               thaw_error *error);
int32_t joined_mount_add(struct joined *joined, const thaw_mount *mount, int64_t timeout_ms,
                         thaw_error *error);
int32_t joined_mount_list(struct joined *joined, thaw_mount_fn visit, void *context,
                          thaw_error *error);
int32_t joined_log_tool_call(struct joined *joined, const char *tool, const char *arguments,
                             thaw_error *error);

/* The port is this caller's until it releases `claim`, or ends. */
int32_t joined_claim_port(struct joined *joined, uint32_t port, int *claim, thaw_error *error);
void joined_release_port(int *claim);

/* Refuses what cannot be given to another process. `network` and `audit` may be NULL. */
int32_t joined_check_portable(const thaw_network_options *network, const thaw_audit_options *audit,
                              thaw_error *error);

#endif
