/*
 * One share then serves the root and every volume. Its mounts lie in the keeper's own namespace, so
 * they end with that, and the host's kernel keeps a read-only one so whatever the guest does.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "tools/runtime/plan.h"

static bool set_read_only(const char *path, unsigned flags)
{
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_RDONLY};
    return syscall(SYS_mount_setattr, AT_FDCWD, path, flags, &attributes, sizeof attributes) == 0;
}

static bool add_to_tree(const char *tree, const struct source *source)
{
    path_t point;
    struct stat file;
    path_format(point, "%s/%s", tree, source->name);
    return stat(source->path, &file) == 0 &&
           (S_ISDIR(file.st_mode) ? mkdir(point, S_IRWXU) : mknod(point, S_IFREG, 0)) == 0 &&
           mount(source->path, point, NULL, MS_BIND | (source->is_recursive ? MS_REC : 0), NULL) ==
               0 &&
           (!source->is_read_only || set_read_only(point, AT_RECURSIVE));
}

int32_t tree_build(const struct plan *plan, const char *path, thaw_error *error)
{
    /* Unbindable, or a volume that holds this folder would bring the other sources along. */
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        mkdir(path, S_IRWXU) < 0 || mount(PROGRAM, path, "tmpfs", 0, "mode=755") < 0 ||
        mount(NULL, path, NULL, MS_UNBINDABLE, NULL) < 0)
        return fail_errno(error, "cannot make a mount namespace for the container's files");
    for (size_t i = 0; i < plan->source_count; i++) {
        if (!add_to_tree(path, &plan->sources[i]))
            return fail_errno(error, "cannot share %s", plan->sources[i].path);
    }
    if (mount(NULL, path, NULL, MS_PRIVATE, NULL) < 0 || !set_read_only(path, 0))
        return fail_errno(error, "cannot protect %s", path);
    return THAW_OK;
}
