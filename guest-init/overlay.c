#include "guest-init/overlay.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/xattr.h>

#include "guest-init/directories.h"
#include "guest-init/setting.h"

#define WORK "work"
#define SINCE "since"
#define FNV_OFFSET 0xcbf29ce484222325
#define FNV_PRIME 0x100000001b3

char *overlay_part(char path[PATH_MAX], const char *mount_path, const char *part)
{
    uint64_t hash = FNV_OFFSET;
    for (; *mount_path; mount_path++)
        hash = (hash ^ (uint8_t)*mount_path) * FNV_PRIME;
    snprintf(path, PATH_MAX, SHARE_GUEST_FOLDER "/%016" PRIx64 "/%s", hash, part);
    return path;
}

int64_t overlay_since_ns(const char *mount_path)
{
    char path[PATH_MAX];
    return (int64_t)setting_read(AT_FDCWD, overlay_part(path, mount_path, SINCE), "");
}

bool overlay_prepare(const char *mount_path, struct share_hello *hello)
{
    char path[PATH_MAX];
    int64_t kept_ns = overlay_since_ns(mount_path);
    if (kept_ns) {
        hello->overlay_since_ns = kept_ns;
        return true;
    }
    mkdir(SHARE_GUEST_FOLDER, S_IRWXU);
    mkdir(overlay_part(path, mount_path, ""), S_IRWXU);
    mkdir(overlay_part(path, mount_path, WORK), S_IRWXU);
    AUTO_CLOSE int fd = open(overlay_part(path, mount_path, SINCE), O_WRONLY | O_CREAT, S_IRUSR);
    return fd >= 0 && dprintf(fd, "%" PRId64 "\n", hello->overlay_since_ns) > 0;
}

bool overlay_mount(const char *mount_path, const char *lower, const struct stat *root,
                   unsigned long flags)
{
    char upper[PATH_MAX], work[PATH_MAX];
    overlay_part(upper, mount_path, OVERLAY_UPPER);
    if (mkdir(upper, root->st_mode & ~(mode_t)S_IFMT) == 0 &&
        chown(upper, root->st_uid, root->st_gid) < 0)
        return false;
    /* Redirects let a directory of the host be renamed, and xino keeps inode numbers steady. */
    char *options;
    if (asprintf(
            &options,
            "lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on,xino=on,index=off,metacopy=off",
            lower, upper, overlay_part(work, mount_path, WORK)) < 0)
        return false;
    bool is_mounted = mount(SHARE_MOUNT_SOURCE, lower, "overlay", flags, options) == 0;
    free(options);
    return is_mounted;
}

void overlay_discard(const char *mount_path)
{
    char path[PATH_MAX];
    remove_recursively(overlay_part(path, mount_path, ""));
}

bool overlay_hides_host(int directory)
{
    char opaque = 0;
    fgetxattr(directory, "trusted.overlay.opaque", &opaque, sizeof opaque);
    return opaque == 'y' || fgetxattr(directory, "trusted.overlay.redirect", NULL, 0) > 0;
}

bool overlay_is_whiteout(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == 0;
}

enum cover {
    UNCOVERED,
    HIDDEN,  /* by a removal, or by a change to a directory above it */
    CHANGED, /* the guest has a file of its own there */
};

static enum cover cover_of(const char *mount_path, const char *path)
{
    char upper[PATH_MAX], names[PATH_MAX];
    snprintf(names, sizeof names, "%s", path);
    AUTO_CLOSE int directory = open(overlay_part(upper, mount_path, OVERLAY_UPPER), O_DIRECTORY);
    enum cover cover = UNCOVERED;
    for (char *rest = names; rest;) {
        const char *name = strsep(&rest, "/");
        struct stat status;
        if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return cover;
        if (!S_ISDIR(status.st_mode))
            return rest || overlay_is_whiteout(&status) ? HIDDEN : CHANGED;
        int below = openat(directory, name, O_DIRECTORY);
        close(directory);
        directory = below;
        cover = overlay_hides_host(directory) ? HIDDEN : cover;
    }
    return HIDDEN;
}

bool overlay_append_to_journal(const char *mount_path, const struct buffer *frames)
{
    char path[PATH_MAX];
    AUTO_CLOSE int fd = open(overlay_part(path, mount_path, OVERLAY_JOURNAL),
                             O_WRONLY | O_CREAT | O_APPEND, S_IRUSR | S_IWUSR);
    off_t whole_length = lseek(fd, 0, SEEK_END);
    if (!frames->failed && write(fd, frames->data, frames->length) == (ssize_t)frames->length)
        return true;
    /* On a full disk, half a frame would spoil all that follow it. */
    if (ftruncate(fd, whole_length) == 0)
        errno = ENOSPC;
    return false;
}

void overlay_record_version(const char *mount_path, const char *path, uint64_t stamp)
{
    enum cover cover = cover_of(mount_path, path);
    if (cover != (stamp ? UNCOVERED : CHANGED))
        return;
    AUTO_BUFFER struct buffer record = {0};
    guest_begin(&record, GUEST_REPORT);
    guest_put_text(&record, TAG_PATH, path);
    guest_put_number(&record, TAG_STAMP, stamp);
    guest_put_number(&record, TAG_FLAGS, stamp ? 0 : GUEST_REPORT_LOST_BASE);
    overlay_append_to_journal(mount_path, &record);
}
