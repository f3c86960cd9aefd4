/* What the options of an open mean for a sandbox that is running already. */
#ifndef HOLDER_JOIN_H
#define HOLDER_JOIN_H

#include "lib/sandbox/sandbox.h"

/* Replaces its network and its mounts if they are given, and refuses what only a start can set. */
int32_t join_apply_options(thaw_sandbox *sandbox, const thaw_sandbox_options *options,
                           deadline_t deadline, thaw_error *error);

/* A copy of a sandbox's mounts. All zeros is an empty one. */
struct mount_list {
    thaw_mount mounts[THAW_MOUNTS_MAX];
    const thaw_mount *pointers[THAW_MOUNTS_MAX + 1];
    size_t count;
    bool has_failed;
};

int32_t mount_list_read(struct mount_list *list, thaw_sandbox *sandbox, thaw_error *error);
void mount_list_clear(struct mount_list *list);

#endif
