/* Joins a command in the guest to our own stdio, terminal and signals. */
#ifndef TOOLS_CLI_RELAY_H
#define TOOLS_CLI_RELAY_H

#include "base/buffer.h"
#include "tools/common/command.h"

/* How long the guest gets to answer a small request. */
#define GUEST_TIMEOUT_MS 60000

/*
 * Relays until the command ends or, if `flags` (THAW_EXEC_) say that it is a background one, until
 * the user detaches. `pid` is 0 if it has yet to start. Closes `process`, and sets cli->status.
 */
int32_t relay_process(struct invocation *cli, thaw_process *process, uint32_t pid, uint32_t flags,
                      thaw_error *error);

/* Stands between our stdin and stdout and a server's. */
struct relay_filter {
    /* These get the next bytes, or a `length` of 0 at the end, and add to the three queues. */
    void (*take_input)(struct relay_filter *filter, const char *data, size_t length);
    void (*take_output)(struct relay_filter *filter, const char *data, size_t length);
    struct buffer to_process;
    struct buffer to_stdout;
    struct buffer to_stderr;
    bool awaits_output; /* so the server may stay, although its input has ended */
};

/*
 * Like relay_process, for a server that has yet to start. It is ended if it outlasts its input for
 * some seconds, or if nobody reads stdout any more. Frees the filter's queues.
 */
int32_t relay_server(struct invocation *cli, thaw_process *process, struct relay_filter *filter,
                     thaw_error *error);

/* Sets cli->status, and says why the command ended if its status alone does not. */
void report_command_end(struct invocation *cli, const thaw_process_event *ended);

/* Leaves both alone if there is no terminal. */
void get_terminal_size(uint32_t *rows, uint32_t *columns);

#endif
