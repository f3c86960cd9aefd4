#include "holder/mount_list.h"

#include <stdlib.h>
#include <string.h>

static void copy_mount(void *context, const thaw_mount *mount)
{
    struct mount_list *list = context;
    if (list->count == THAW_MOUNTS_MAX)
        return;
    thaw_mount *copy = &list->mounts[list->count];
    *copy = (thaw_mount){sizeof *copy, mount->mode, strdup(mount->host_path),
                         strdup(mount->guest_path)};
    list->has_failed |= !copy->host_path || !copy->guest_path;
    list->pointers[list->count++] = copy;
}

int32_t mount_list_read(struct mount_list *list, thaw_sandbox *sandbox, thaw_error *error)
{
    TRY(thaw_mount_list(sandbox, copy_mount, list, error));
    return list->has_failed ? fail_no_memory(error) : THAW_OK;
}

void mount_list_clear(struct mount_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free((char *)list->mounts[i].host_path);
        free((char *)list->mounts[i].guest_path);
    }
    *list = (struct mount_list){0};
}
