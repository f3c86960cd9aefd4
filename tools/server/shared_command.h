/*
 * The guest gives a command one stream, but any number of requests may follow it or type into it.
 * They share one handle, which closes with the last of them. The command lives on.
 */
#ifndef TOOLS_SERVER_SHARED_COMMAND_H
#define TOOLS_SERVER_SHARED_COMMAND_H

#include "tools/server/request.h"

/* Each leaves a share as the request's state. */
int32_t share_new_command(struct request *request, const thaw_exec_options *options,
                          thaw_error *error);
int32_t share_running_command(struct request *request, uint32_t pid, bool listens,
                              thaw_error *error);

int32_t share_write(struct request *request, const struct buffer *input, thaw_error *error);
int32_t share_close_input(struct request *request, thaw_error *error);

#endif
