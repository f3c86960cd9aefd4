/*
 * The container's mounts. While they are made, the root is the container's and the working
 * directory is the guest's root. So an absolute path or link stays within the container, and a
 * relative path reaches a source.
 */
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "guest-init/container/steps.h"
#include "guest-init/directories.h"
#include "wire/guest.h"

#define ROOT CONTAINER_SHARE "/" CONTAINER_ROOT_NAME
#define RESTRICTIONS (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define LINKS_MAX 8
#define FILE_MODE 0644

bool filesystem_begin(void)
{
    umask(0);
    return (mount(ROOT, ROOT, NULL, MS_BIND, NULL) == 0 && chdir("/") == 0 && chroot(ROOT) == 0) ||
           step_failed("cannot enter the container's root");
}

/* Where a link leads nowhere, as /etc/resolv.conf may, its target is made. */
static bool make_path(const char *path, mode_t type, int links_left)
{
    char copy[PATH_MAX], target[PATH_MAX] = "", joined[2 * PATH_MAX];
    struct stat status;
    if (stat(path, &status) == 0)
        return true;
    if (errno != ENOENT || links_left == 0)
        return false;
    snprintf(copy, sizeof copy, "%s", path);
    const char *parent = dirname(copy);
    if (readlink(path, target, sizeof target - 1) > 0) {
        snprintf(joined, sizeof joined, "%s/%s", target[0] == '/' ? "" : parent, target);
        return make_path(joined, type, links_left - 1);
    }
    return make_path(parent, S_IFDIR, links_left) &&
           (type == S_IFDIR ? mkdir(path, DIRECTORY_MODE) : mknod(path, type | FILE_MODE, 0)) == 0;
}

bool make_directory(const char *const *arguments)
{
    return make_path(arguments[0], S_IFDIR, LINKS_MAX) ||
           step_failed("cannot make the directory %s", arguments[0]);
}

bool mount_new(const char *const *arguments)
{
    const char *type = arguments[0], *path = arguments[1], *options = arguments[3];
    const char *name = arguments[4];
    struct stat hidden;
    bool keeps_mode =
        strcmp(type, "tmpfs") == 0 && !strstr(options, "mode=") && stat(path, &hidden) == 0;
    if (!make_directory(&path))
        return false;
    return (mount(*name ? name : type, path, type, step_number(arguments[2]), options) == 0 &&
            (!keeps_mode || chmod(path, hidden.st_mode & ~S_IFMT) == 0)) ||
           step_failed("cannot mount %s on %s with the options '%s'", type, path, options);
}

bool mount_with_copy(const char *const *arguments)
{
    const char *path = arguments[1];
    AUTO_CLOSE int hidden = open(path, O_DIRECTORY | O_CLOEXEC);
    if (!mount_new(arguments))
        return false;
    AUTO_CLOSE int mounted = open(path, O_DIRECTORY | O_CLOEXEC);
    return hidden < 0 || copy_content(hidden, mounted) ||
           step_failed("cannot copy what %s holds into its tmpfs", path);
}

/* Keeps the restrictions that it has. statvfs gives them with the numbers of mount's flags. */
static bool restrict_mount(const char *path, unsigned long flags)
{
    struct statvfs status;
    return statvfs(path, &status) == 0 &&
           mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | flags | (status.f_flag & RESTRICTIONS),
                 NULL) == 0;
}

static bool bind(const char *source, const char *path, unsigned long flags)
{
    struct stat status;
    return (stat(source, &status) == 0 &&
            make_path(path, S_ISDIR(status.st_mode) ? S_IFDIR : S_IFREG, LINKS_MAX) &&
            mount(source, path, NULL, MS_BIND, NULL) == 0 &&
            (!flags || restrict_mount(path, flags))) ||
           step_failed("cannot mount %s", path);
}

bool mount_bind(const char *const *arguments)
{
    return bind(arguments[0], arguments[1], step_number(arguments[2]));
}

bool bind_console(const char *const *arguments)
{
    char source[sizeof "dev/pts/" + NUMBER_SIZE];
    struct stat terminal = {0};
    fstat(STDIN_FILENO, &terminal);
    snprintf(source, sizeof source, "dev/pts/%u", minor(terminal.st_rdev));
    return bind(source, arguments[0], 0);
}

bool make_link(const char *const *arguments)
{
    return symlink(arguments[0], arguments[1]) == 0 || errno == EEXIST ||
           step_failed("cannot make the link %s", arguments[1]);
}

bool make_ca_bundle(const char *const *arguments)
{
    (void)arguments;
    AUTO_CLOSE int own = open(GUEST_CA_BUNDLE, O_RDONLY | O_CLOEXEC);
    if (own < 0)
        own = open(GUEST_RED_HAT_BUNDLE, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int gateway = open("." GUEST_CA_FILE, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int bundle =
        open(CONTAINER_CA_BUNDLE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, FILE_MODE);
    return (copy_bytes(gateway, bundle) && (own < 0 || copy_bytes(own, bundle))) ||
           step_failed("cannot write " CONTAINER_CA_BUNDLE);
}

bool mask_path(const char *const *arguments)
{
    const char *path = arguments[0];
    struct stat status;
    if (stat(path, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR || step_failed("cannot mask %s", path);
    return (S_ISDIR(status.st_mode) ? mount("tmpfs", path, "tmpfs", MS_RDONLY, NULL)
                                    : mount("dev/null", path, NULL, MS_BIND, NULL)) == 0 ||
           step_failed("cannot mask %s", path);
}

bool make_read_only(const char *const *arguments)
{
    const char *path = arguments[0];
    if (restrict_mount(path, MS_RDONLY) || errno == ENOENT)
        return true;
    /* It is no mount point yet. */
    return (mount(path, path, NULL, MS_BIND | MS_REC, NULL) == 0 &&
            restrict_mount(path, MS_RDONLY)) ||
           step_failed("cannot make %s read-only", path);
}

bool pivot_to_root(const char *const *arguments)
{
    (void)arguments;
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    return (chroot(".") == 0 && fchdir(root) == 0 && syscall(SYS_pivot_root, ".", ".") == 0 &&
            umount2(".", MNT_DETACH) == 0 && chdir("/") == 0) ||
           step_failed("cannot switch to the container's root");
}
