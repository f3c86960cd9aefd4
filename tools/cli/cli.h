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

/* ---- fallback.c and lab.c. Each sets the exit status. ---- */

/* Runs the whole command again in the lab. */
int32_t rerun_in_lab(struct invocation *cli, char **argv, thaw_error *error);

/* Runs `argv` in a lab that meets the command's needs. */
int32_t enter_lab(struct invocation *cli, char *const argv[], thaw_error *error);

#endif
