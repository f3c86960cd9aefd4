/* The public calls on a joined handle, each of which its holder carries out. */
#include <poll.h>
#include <sys/socket.h>

#include "base/io.h"
#include "lib/host/api.h"
#include "lib/joined/joined.h"

int32_t joined_ask_for(struct joined *joined, enum holder_type type, const char *name,
                       int64_t timeout_ms, thaw_error *error)
{
    struct holder_message request = {.type = type, .name = name};
    return joined_ask(joined, request, timeout_ms, error);
}

int32_t joined_set_label(struct joined *joined, const char *key, const char *value,
                         thaw_error *error)
{
    struct holder_message request = {.type = HOLDER_LABEL, .name = key, .text = value};
    return joined_ask(joined, request, JOINED_ANSWER_MS, error);
}

int32_t joined_console(struct joined *joined, char **text, uint64_t *length, thaw_error *error)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_message request = {.type = HOLDER_CONSOLE};
    TRY(joined_call(joined, &call, request, JOINED_ANSWER_MS, error));
    *text = calloc(1, call.reply.bytes.length + 1);
    if (!*text)
        return fail_no_memory(error);
    holder_call_copy(&call, *text, call.reply.bytes.length);
    if (length)
        *length = call.reply.bytes.length;
    return THAW_OK;
}

int32_t joined_usage(struct joined *joined, thaw_usage *usage, thaw_error *error)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_message request = {.type = HOLDER_USAGE};
    thaw_usage found = {0};
    TRY(joined_call(joined, &call, request, JOINED_ANSWER_MS, error));
    holder_call_copy(&call, &found, sizeof found);
    return API_WRITE(usage, &found, error);
}

int32_t joined_network_set(struct joined *joined, const thaw_network_options *options,
                           int64_t timeout_ms, thaw_error *error)
{
    thaw_sandbox_options wrapper = {.size = sizeof wrapper, .network = options};
    struct holder_message request = {.type = HOLDER_NETWORK_SET, .options = &wrapper};
    TRY(joined_check_portable(options, NULL, error));
    return joined_ask(joined, request, timeout_ms, error);
}

int32_t joined_network_port(struct joined *joined, uint32_t guest_port, uint32_t *host_port,
                            thaw_error *error)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_message request = {.type = HOLDER_NETWORK_PORT, .number = guest_port};
    TRY(joined_call(joined, &call, request, JOINED_ANSWER_MS, error));
    *host_port = (uint32_t)call.reply.number;
    return THAW_OK;
}

int32_t joined_network_denials(struct joined *joined, int64_t timeout_ms, char **text,
                               thaw_error *error)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_message request = {.type = HOLDER_NETWORK_DENIALS};
    /* As on a sandbox of the caller's own, one that has ended has denied nothing new. */
    int32_t status = joined_call(joined, &call, request, timeout_ms, error);
    if (status != THAW_OK && joined_check(joined, NULL) == THAW_OK)
        return status;
    *text = strdup(status == THAW_OK && call.reply.text ? call.reply.text : "");
    return *text ? THAW_OK : fail_no_memory(error);
}

int32_t joined_mount_add(struct joined *joined, const thaw_mount *mount, int64_t timeout_ms,
                         thaw_error *error)
{
    thaw_sandbox_options wrapper = {.size = sizeof wrapper,
                                    .mounts = (const thaw_mount *const[]){mount, NULL}};
    struct holder_message request = {.type = HOLDER_MOUNT_ADD, .options = &wrapper};
    return joined_ask(joined, request, timeout_ms, error);
}

int32_t joined_mount_list(struct joined *joined, thaw_mount_fn visit, void *context,
                          thaw_error *error)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_message request = {.type = HOLDER_MOUNT_LIST};
    TRY(joined_call(joined, &call, request, JOINED_ANSWER_MS, error));
    const thaw_mount *const *mounts = call.reply.options ? call.reply.options->mounts : NULL;
    for (; mounts && *mounts; mounts++)
        visit(context, *mounts);
    return THAW_OK;
}

int32_t joined_log_tool_call(struct joined *joined, const char *tool, const char *arguments,
                             thaw_error *error)
{
    struct holder_message request = {.type = HOLDER_LOG_TOOL_CALL, .name = tool, .text = arguments};
    return joined->has_log ? joined_ask(joined, request, JOINED_ANSWER_MS, error) : THAW_OK;
}

int32_t joined_claim_port(struct joined *joined, uint32_t port, int *claim, thaw_error *error)
{
    AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
    struct holder_message request = {.type = HOLDER_LISTEN, .number = port};
    TRY(joined_call(joined, &call, request, JOINED_ANSWER_MS, error));
    *claim = take_fd(&call.socket);
    return THAW_OK;
}

/* Waits for the holder's end to close, so that the port can be claimed again at once. */
void joined_release_port(int *claim)
{
    shutdown(*claim, SHUT_WR);
    io_wait(*claim, POLLIN, deadline_after_ms(JOINED_ANSWER_MS));
    close_fd(claim);
}
