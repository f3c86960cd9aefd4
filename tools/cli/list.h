/* How the commands that report on the store describe a name. */
#ifndef TOOLS_CLI_LIST_H
#define TOOLS_CLI_LIST_H

#include "tools/common/command.h"

/* The word for a THAW_KIND_. */
const char *kind_name(uint32_t kind);

/* What `thaw ls --json` says of it. */
json_t *describe_entry(struct invocation *cli, const thaw_entry *entry);

/* The width of a column that has the heading NAME and fits every name. */
int32_t measure_names(struct invocation *cli, int *width, thaw_error *error);

#endif
