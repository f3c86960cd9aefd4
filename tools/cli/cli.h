/* What the parts of the `thaw` program share. */
#ifndef TOOLS_CLI_CLI_H
#define TOOLS_CLI_CLI_H

#include "tools/common/command.h"

/* ---- commands.c ---- */

/* Ends with NULL. */
extern const struct command *const commands[];

/* ---- suggestion.c ---- */

/* The command that a mistyped word is nearest to, or NULL if none is near. */
const char *suggest_command(const char *word);

/* ---- help.c ---- */

void print_overview(void);

/* ---- fallback.c ---- */

/* Runs the whole command again in a lab if that is where it belongs, and sets the exit status. */
int32_t move_to_lab(struct invocation *cli, char **argv, bool *has_moved, thaw_error *error);

/* ---- lab.c ---- */

/* Runs `argv` in a new lab that meets the command's needs, and sets the exit status. */
int32_t enter_lab(struct invocation *cli, char *const argv[], thaw_error *error);

/* The same in one that outlasts the command. The store's started sandboxes share one. */
int32_t enter_kept_lab(struct invocation *cli, bool is_shared, char *const argv[],
                       thaw_error *error);
bool has_shared_lab(const struct invocation *cli);

#endif
