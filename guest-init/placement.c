#include "guest-init/placement.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "guest-init/directories.h"
#include "guest-init/overlay.h"
#include "guest-init/setting.h"
#include "guest-init/user.h"

#define MOUNT_FLAGS (MS_NOSUID | MS_NODEV | MS_NOATIME)
#define OPTIONS_SIZE 512
#define ORDINARY_USER "user"
#define GIT_SETTINGS_FILE "/etc/gitconfig"
#define GIT_SETTINGS_READ_MAX (16 * KIB)
#define GIT_SETTINGS_MARK "# Added by thaw for shared folders"

static const char git_settings[] =
    "\n" GIT_SETTINGS_MARK ", whose files have other owners than on the host.\n"
    "[safe]\n\tdirectory = *\n"
    "[core]\n\tcheckStat = minimal\n";

struct placement placement_for(const struct guest_frame *request)
{
    uint64_t flags = guest_number(request, TAG_FLAGS);
    struct placement placement = {
        .path = guest_text(request, TAG_PATH),
        .user = guest_text(request, TAG_USER),
        .is_overlay = flags & GUEST_MOUNT_OVERLAY,
        .is_file = flags & GUEST_MOUNT_FILE,
        .is_passthrough = guest_number(request, TAG_PASSTHROUGH),
        .fuse = -1,
    };
    if (placement.is_overlay)
        placement.hello.overlay_since_ns = (int64_t)guest_number(request, TAG_TIME_NS);
    snprintf(placement.staging, sizeof placement.staging, STAGING_PREFIX "%d", getpid());
    return placement;
}

static void choose_owner(struct placement *placement)
{
    struct user owner;
    bool is_found = user_find(placement->user, &owner);
    /* overlayfs checks permissions, which root passes whoever the owner is. */
    if (placement->is_overlay && (!is_found || owner.uid == 0))
        is_found = user_find(ORDINARY_USER, &owner);
    placement->hello.uid = is_found ? owner.uid : 0;
    placement->hello.gid = is_found ? owner.gid : 0;
}

static unsigned long flags_for(bool is_writable)
{
    return MOUNT_FLAGS | (is_writable ? 0 : MS_RDONLY);
}

bool placement_begin(struct placement *placement, bool is_writable)
{
    char options[OPTIONS_SIZE];
    umask(0);
    if (!placement->is_passthrough)
        choose_owner(placement);
    placement->action = "make the overlay's folder in " SHARE_GUEST_FOLDER;
    if (placement->is_overlay && !overlay_prepare(placement->path, &placement->hello))
        return false;
    placement->action = "mount it with FUSE";
    placement->is_writable = is_writable;
    placement->fuse = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    /* Without default_permissions, every user may do what the host allows its caller. */
    snprintf(options, sizeof options, "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other%s",
             placement->fuse, S_IFDIR, placement->is_passthrough ? ",default_permissions" : "");
    unsigned long flags = flags_for(is_writable) & ~(placement->is_passthrough ? MS_NOSUID : 0UL);
    return placement->fuse >= 0 && mkdir(placement->staging, S_IRWXU) == 0 &&
           mount(SHARE_MOUNT_SOURCE, placement->staging, "fuse.thaw", flags, options) == 0;
}

static bool is_on_root_disk(const struct stat *file)
{
    struct stat root;
    return stat("/", &root) == 0 && root.st_dev == file->st_dev;
}

/* Git would refuse a repository of another user, and read every file whose owner is not as noted.
 */
static void tell_git(void)
{
    static char present[GIT_SETTINGS_READ_MAX];
    struct stat file;
    if (stat("/etc", &file) < 0 || !is_on_root_disk(&file))
        return;
    AUTO_CLOSE int fd = open(GIT_SETTINGS_FILE, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK, 0644);
    if (fstat(fd, &file) == 0 && is_on_root_disk(&file) &&
        read(fd, present, sizeof present - 1) >= 0 && !strstr(present, GIT_SETTINGS_MARK))
        dprintf(fd, "%s", git_settings);
}

static bool make_mount_point(struct placement *placement)
{
    char parent[PATH_MAX], real[PATH_MAX];
    struct stat point;
    const char *path = placement->path;
    placement->action = "make the mount point";
    if (stat(path, &point) < 0) {
        bool is_made = make_parent_directories(path, parent) &&
                       (placement->is_file ? mknod(path, S_IFREG | 0644, 0)
                                           : mkdir(path, DIRECTORY_MODE)) == 0;
        if (!is_made || stat(path, &point) < 0)
            return false;
    }
    placement->action = placement->is_file ? "mount a file there" : "mount a folder there";
    errno = placement->is_file ? EISDIR : ENOTDIR;
    if (S_ISDIR(point.st_mode) == placement->is_file || !realpath(path, real))
        return false;
    placement->action = "mount it where that link leads";
    errno = EINVAL;
    return !share_path_is_reserved(real);
}

static void unstage(const struct placement *placement)
{
    while (umount2(placement->staging, MNT_DETACH) == 0)
        continue;
    rmdir(placement->staging);
}

static bool place(struct placement *placement)
{
    char name[PATH_MAX];
    struct stat root;
    placement->action = "reach the file server";
    if (stat(placement->staging, &root) < 0)
        return false;
    placement->connection = minor(root.st_dev);
    snprintf(name, sizeof name, "/sys/class/bdi/0:%u/read_ahead_kb", minor(root.st_dev));
    setting_write_number(AT_FDCWD, name, SHARE_DATA_MAX / KIB);
    if (!placement->is_passthrough)
        tell_git();
    if (!make_mount_point(placement))
        return false;
    placement->action = "mount it with overlayfs";
    if (placement->is_overlay &&
        !overlay_mount(placement->path, placement->staging, &root, MOUNT_FLAGS))
        return false;
    placement->action = "put it in its place";
    snprintf(name, sizeof name, "%s/%s", placement->staging,
             placement->is_file ? SHARE_FILE_NAME : "");
    if (mount(name, placement->path, NULL, MS_BIND, NULL) < 0)
        return false;
    unstage(placement);
    placement->is_placed = true;
    return true;
}

bool placement_finish(struct placement *placement, bool is_writable)
{
    if (!placement->is_placed)
        return place(placement);
    if (is_writable == placement->is_writable)
        return true;
    placement->action = "make it writable";
    if (mount(NULL, placement->path, NULL, MS_REMOUNT | flags_for(is_writable), NULL) == 0) {
        placement->is_writable = is_writable;
        return true;
    }
    /* A file is open for writing. The server refuses all the same. */
    return !is_writable;
}

/* A remount drops the names that overlayfs has cached and that are not in use. */
void placement_refresh(const struct placement *placement)
{
    if (placement->is_placed && placement->is_overlay)
        mount(NULL, placement->path, NULL, MS_REMOUNT | MOUNT_FLAGS, NULL);
}

/* By the table of mounts, since asking the file system would wait for its server. */
static bool lies_in_share(const char *path)
{
    char name[PATH_MAX];
    bool is_ours = false;
    AUTO_CLOSE int place = open(path, O_PATH);
    snprintf(name, sizeof name, "/proc/self/fdinfo/%d", place);
    uint64_t id = setting_read(AT_FDCWD, name, "mnt_id:");
    FILE *table = fopen("/proc/self/mountinfo", "r");
    AUTO_FREE char *line = NULL;
    for (size_t size = 0; table && getline(&line, &size, table) > 0;) {
        const char *type = strstr(line, " - ");
        if (type && strtoull(line, NULL, DECIMAL) == id)
            is_ours = strstr(type, " " SHARE_MOUNT_SOURCE " ");
    }
    if (table)
        fclose(table);
    return is_ours;
}

void placement_remove(const char *path)
{
    if (lies_in_share(path))
        umount2(path, MNT_DETACH);
}

/* Closing /dev/fuse is not enough while a thread of ours is blocked in a write to it. */
void placement_abandon(const struct placement *placement)
{
    char name[PATH_MAX];
    mkdir(placement->staging, S_IRWXU);
    snprintf(name, sizeof name, "%s/%u/abort", placement->staging, placement->connection);
    if (placement->is_placed && mount("fusectl", placement->staging, "fusectl", 0, NULL) == 0)
        setting_write(AT_FDCWD, name, "1");
    close(placement->fuse);
    unstage(placement);
}
