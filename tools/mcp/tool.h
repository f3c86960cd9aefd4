/* The tools that the model gets. Each acts on cli->sandbox, and takes no path of the host. */
#ifndef TOOLS_MCP_TOOL_H
#define TOOLS_MCP_TOOL_H

#include <limits.h>

#include "tools/common/command.h"
#include "tools/mcp/reply.h"

enum {
    MAX_PARAMETERS = 6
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

extern const struct tool command_tool, read_background_tool, stop_background_tool, python_tool,
    read_tool, write_tool, edit_tool, list_tool, search_tool, checkpoint_tool, rollback_tool,
    changes_tool;

static inline const char *text_argument(const json_t *arguments, const char *name)
{
    return json_string_value(json_object_get(arguments, name));
}

static inline bool switch_argument(const json_t *arguments, const char *name)
{
    return json_is_true(json_object_get(arguments, name));
}

/* ---- command_tool.c ---- */

/* Puts a command's output into the reply, until it ends or, in the background, has started. */
int32_t follow_command(thaw_process *process, const thaw_exec_options *options,
                       thaw_process_event *last, struct reply *reply, thaw_error *error);
void note_command_end(const thaw_process_event *ended, uint64_t limit_ms, struct reply *reply);

/* The start of what run_command was given, or else of the command's words. */
void describe_command(const thaw_process_info *info, struct buffer *text);

/* ---- file_tools.c ---- */

/* The file that the argument "path" names. */
int32_t find_file(struct invocation *cli, const json_t *arguments, char path[PATH_MAX],
                  thaw_error *error);
thaw_file_options options_with(uint32_t flags);

/* Reads on until `content` holds more than `limit` bytes, or the file ends. */
int32_t read_beyond(thaw_file *file, uint64_t *skip, uint64_t limit, struct buffer *content,
                    thaw_error *error);

/* ---- holding.c ---- */

/* Gives a named sandbox a holder for the session, so that other commands can use it meanwhile. */
int32_t hold_for_session(struct invocation *cli, thaw_error *error);
int32_t end_holding(struct invocation *cli, thaw_error *error);

/* Whether it was started before the session, and so is not the session's to save. */
bool is_held_by_others(const struct invocation *cli);

/* ---- checkpoint_tools.c ---- */

/* Call it before a tool changes the sandbox, so that `rollback` can always find the start. */
int32_t preserve_start(struct invocation *cli, thaw_error *error);
void remove_checkpoints(struct invocation *cli);

/* ---- deadline.c ---- */

/* The limit of a command or a cell, which the library enforces. 0 for none. */
uint64_t call_timeout_ms(struct invocation *cli, const json_t *arguments, bool in_background);

/* A wait that the model has asked for, cut to the operator's limit. */
uint64_t allowed_wait_ms(struct invocation *cli, const json_t *seconds);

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
