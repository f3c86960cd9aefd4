/*
 * MCP's JSON-RPC on stdio. A thread of its own reads, and answers all but tool calls, so that
 * pings and cancellations get through while the sandbox starts or works.
 */
#ifndef TOOLS_MCP_PROTOCOL_H
#define TOOLS_MCP_PROTOCOL_H

#include <jansson.h>
#include <stdbool.h>

#include "thaw.h"

/* `tools` is the array that tools/list gives. */
int32_t mcp_listen(json_t *tools, const char *instructions, thaw_error *error);

/* Waits for a call of a known tool, and gives its params. NULL at the end of input or a signal. */
json_t *mcp_next_call(void);

/* The signal that has stopped the server, or 0. */
int mcp_stop_signal(void);

/* Whether the call has been cancelled, by the client or by a signal. */
bool mcp_cancelled(void);

/* Waits for poll `events`, until `timeout_ms` has passed or the call may have been cancelled. */
void mcp_wait(int fd, short events, int64_t timeout_ms);

/* Ends the call, and takes over `content`. */
void mcp_answer(json_t *content, bool is_error);

#endif
