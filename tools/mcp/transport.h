/* MCP's transport on stdio: one JSON value on each line. */
#ifndef TOOLS_MCP_TRANSPORT_H
#define TOOLS_MCP_TRANSPORT_H

#include <jansson.h>
#include <stdbool.h>

#include "tools/common/json_rpc.h"

struct rpc_error {
    int code;
    const char *message;
};

/*
 * With a `problem`, the line could not be read, and `message` is only its outline, or NULL. The
 * client still waits for an answer with its id.
 */
typedef void message_handler(json_t *message, const struct rpc_error *problem);

/* Returns at the end of stdin. */
void transport_read(message_handler *handle);

/* For any thread. False if stdout is broken. */
bool transport_write(const json_t *message);

#endif
