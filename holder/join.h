/* What the options of an open mean for a sandbox that is running already. */
#ifndef HOLDER_JOIN_H
#define HOLDER_JOIN_H

#include "lib/sandbox/sandbox.h"

/* Replaces its network and its mounts if they are given, and refuses what only a start can set. */
int32_t join_apply_options(thaw_sandbox *sandbox, const thaw_sandbox_options *options,
                           deadline_t deadline, thaw_error *error);

#endif
