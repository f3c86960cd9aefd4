/*
 * One share then serves the root and every volume. Its mounts lie in the keeper's own namespace, so
 * they end with that, and the host's kernel keeps a read-only one so whatever the guest does.
 */
#include <fcntl.h>
#include <mntent.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "base/beneath.h"
#include "base/string_list.h"
#include "tools/runtime/plan.h"

#define MOUNT_TABLE "/proc/self/mounts"

/* proc, sysfs and their like have no blocks. Through them a guest could rule the host's kernel. */
static bool is_writable_storage(const char *path)
{
    struct statvfs system;
    struct stat file;
    return statvfs(path, &system) == 0 && system.f_blocks > 0 && !(system.f_flag & ST_RDONLY) &&
           stat(path, &file) == 0 && (S_ISDIR(file.st_mode) || S_ISREG(file.st_mode));
}

/* As the OCI has it, `ro` holds only for the top mount. One that another hides is no mount point.
 */
int32_t tree_find_writable(struct source *source, thaw_error *error)
{
    AUTO_FREE char *prefix = formatted("%s/", strcmp(source->path, "/") ? source->path : "");
    FILE *table = setmntent(MOUNT_TABLE, "re");
    if (!table)
        return fail_errno(error, "cannot read " MOUNT_TABLE);
    for (const struct mntent *entry; (entry = getmntent(table));) {
        struct statx point;
        if (starts_with(entry->mnt_dir, prefix) && entry->mnt_dir[strlen(prefix)] &&
            statx(AT_FDCWD, entry->mnt_dir, AT_NO_AUTOMOUNT, 0, &point) == 0 &&
            point.stx_attributes & STATX_ATTR_MOUNT_ROOT && is_writable_storage(entry->mnt_dir))
            allocated(strings_add(&source->writable, entry->mnt_dir + strlen(prefix)) ? source
                                                                                      : NULL);
    }
    endmntent(table);
    return THAW_OK;
}

static bool set_read_only(const char *path, unsigned flags)
{
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_RDONLY};
    return syscall(SYS_mount_setattr, AT_FDCWD, path, flags, &attributes, sizeof attributes) == 0;
}

static bool set_writable(const char *point, char *const *paths)
{
    struct mount_attr attributes = {.attr_clr = MOUNT_ATTR_RDONLY};
    AUTO_CLOSE int top = open(point, O_PATH | O_CLOEXEC);
    for (; paths && *paths; paths++) {
        AUTO_CLOSE int inner = open_beneath(top, *paths, O_PATH, 0);
        if (inner < 0 ||
            syscall(SYS_mount_setattr, inner, "", AT_EMPTY_PATH, &attributes, sizeof attributes))
            return false;
    }
    return true;
}

static bool add_to_tree(const char *tree, const struct source *source)
{
    path_t point;
    struct stat file;
    path_format(point, "%s/%s", tree, source->name);
    if (stat(source->path, &file) < 0 ||
        (S_ISDIR(file.st_mode) ? mkdir(point, S_IRWXU) : mknod(point, S_IFREG, 0)) < 0 ||
        mount(source->path, point, NULL, MS_BIND | (source->is_recursive ? MS_REC : 0), NULL) < 0)
        return false;
    return !source->is_read_only ||
           (set_read_only(point, AT_RECURSIVE) && set_writable(point, source->writable));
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
