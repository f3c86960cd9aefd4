/* The tools that the model gets. Each acts on cli.sandbox, and takes no path of the host. */
#ifndef TOOLS_MCP_TOOL_H
#define TOOLS_MCP_TOOL_H

#include "tools/cli/cli.h"
#include "tools/mcp/reply.h"

enum {
    MAX_PARAMETERS = 5
};

enum parameter_type {
    PARAMETER_TEXT, /* holds no NUL */
    PARAMETER_CONTENT,
    PARAMETER_NUMBER, /* is not negative */
    PARAMETER_SWITCH,
};

/* The schema and the checks both come from this. */
struct parameter {
    const char *name;
    enum parameter_type type;
    bool required;
    const char *description;
};

struct tool {
    const char *name;
    const char *description;
    struct parameter parameters[MAX_PARAMETERS];
    bool read_only;
    int32_t (*run)(const json_t *arguments, struct reply *reply, thaw_error *error);
};

extern const struct tool command_tool, python_tool, read_tool, write_tool, list_tool,
    checkpoint_tool, rollback_tool;

static inline const char *text_argument(const json_t *arguments, const char *name)
{
    return json_string_value(json_object_get(arguments, name));
}

/* Starts or resumes cli.sandbox, as the operator's flags say. */
int32_t open_mcp_sandbox(thaw_error *error);

void remove_checkpoints(void);

#endif
