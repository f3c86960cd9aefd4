/* What `thaw ls` says of whether and how a sandbox runs. */
#ifndef TOOLS_CLI_HOLDER_H
#define TOOLS_CLI_HOLDER_H

#include "tools/common/command.h"

/* The end of its line, which may be nothing. */
void print_run_state(struct invocation *cli, const thaw_entry *entry);

/* Adds "state", and the holder's figures if there is one that answers. */
void record_run_state(struct invocation *cli, const thaw_entry *entry, json_t *record);

#endif
