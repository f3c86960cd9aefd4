/* MCP's transport on stdio: one JSON value on each line. */
#ifndef TOOLS_MCP_TRANSPORT_H
#define TOOLS_MCP_TRANSPORT_H

#include <jansson.h>
#include <stdbool.h>

/* JSON-RPC's error codes. */
enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_SERVER_BUSY = -32000,
};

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
