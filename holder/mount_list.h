/* A copy of a sandbox's mounts, in the form that a reply carries. */
#ifndef HOLDER_MOUNT_LIST_H
#define HOLDER_MOUNT_LIST_H

#include "base/error.h"
#include "base/util.h"

/* All zeros is an empty one. */
struct mount_list {
    thaw_mount mounts[THAW_MOUNTS_MAX];
    const thaw_mount *pointers[THAW_MOUNTS_MAX + 1];
    size_t count;
    bool has_failed;
};

int32_t mount_list_read(struct mount_list *list, thaw_sandbox *sandbox, thaw_error *error);
void mount_list_clear(struct mount_list *list);

#endif
