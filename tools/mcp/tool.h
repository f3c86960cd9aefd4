/* The tools that the model gets. Each acts on cli->sandbox, and takes no path of the host. */
#ifndef TOOLS_MCP_TOOL_H
#define TOOLS_MCP_TOOL_H

#include <limits.h>

#include "tools/common/command.h"
#include "tools/mcp/reply.h"

enum {
    MAX_PARAMETERS = 5
};

/* The library then limits the guest's part of a save, while the host's disk may take any time. */
#define SAVE_TIMEOUT THAW_FOREVER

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

#define TIMEOUT_PARAMETER                                                                          \
    {                                                                                              \
        "timeout_seconds", PARAMETER_NUMBER, false,                                                \
            "Stop after this long. The operator sets a ceiling."                                   \
    }

struct tool {
    const char *name;
    const char *description;
    struct parameter parameters[MAX_PARAMETERS];
    bool read_only;
    int32_t (*run)(struct invocation *cli, const json_t *arguments, struct reply *reply,
                   thaw_error *error);
};

extern const struct tool command_tool, python_tool, read_tool, write_tool, list_tool,
    checkpoint_tool, rollback_tool, changes_tool;

static inline const char *text_argument(const json_t *arguments, const char *name)
{
    return json_string_value(json_object_get(arguments, name));
}

/* ---- checkpoint_tools.c ---- */

/* Call it before a tool changes the sandbox, so that `rollback` can always find the start. */
int32_t preserve_start(struct invocation *cli, thaw_error *error);
void remove_checkpoints(struct invocation *cli);

/* ---- deadline.c ---- */

/* The limit of a command or a cell, which the library enforces. 0 for none. */
uint64_t call_timeout_ms(struct invocation *cli, const json_t *arguments, bool in_background);

/* All other waits of one call share a deadline. */
void start_deadline(struct invocation *cli);
uint64_t time_left_ms(void); /* at least 1 */

/* Both fail once it has passed, or the call is cancelled. The wait may end early. */
int32_t check_deadline(thaw_error *error);
int32_t wait_for_guest(int fd, short events, thaw_error *error);

/* ---- mount_tools.c. Both go by the options, as the client asks before the sandbox is up. ---- */

/* Adds a sentence for each mount. */
void describe_mounts(const struct invocation *cli, struct buffer *text);
bool has_overlay(const struct invocation *cli);

/* ---- paths.c ---- */

/* Copies `given`, with the directory that a leading "~", "~USER" or "$HOME" stands for. */
int32_t expand_home(struct invocation *cli, const char *given, char path[PATH_MAX],
                    thaw_error *error);

/* Opening a FIFO waits for its other end, and an open cannot be cancelled. Follows links. */
int32_t refuse_fifo(struct invocation *cli, const char *path, thaw_error *error);

#endif
