/* The lines that pass between an MCP client and a server in a sandbox, for `thaw wrap`. */
#ifndef TOOLS_CLI_WRAP_MESSAGES_H
#define TOOLS_CLI_WRAP_MESSAGES_H

#include "tools/common/json_text.h"

#define WRAP_MESSAGE_MAX (64 << 20)

struct wrap_line {
    struct buffer text; /* stops growing once it is over the limit */
    struct json_outline outline;
};

/* Fill in the first five, and zero the rest. */
struct wrap_messages {
    struct buffer *to_server;
    struct buffer *to_client;
    struct buffer *to_log; /* what belongs on stderr */
    /* Is called before the call is added to `to_server`. `arguments` is JSON, or NULL. */
    void (*on_tool_call)(void *context, const char *tool, const char *arguments);
    void *context;

    struct wrap_line from_client;
    struct wrap_line from_server;
    json_t *unanswered; /* the ids of the client's requests, as keys */
};

/* These take the next bytes of a side. A `length` of 0 is its end. */
void wrap_from_client(struct wrap_messages *messages, const char *data, size_t length);
void wrap_from_server(struct wrap_messages *messages, const char *data, size_t length);

bool wrap_awaits_answer(const struct wrap_messages *messages);
void wrap_messages_clear(struct wrap_messages *messages);

#endif
