#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <termios.h>

#include "base/util.h"
#include "guest-init/cgroup.h"
#include "guest-init/machine.h"

#define ROOT_DEVICE "/dev/vda"
#define NEW_ROOT "/root"

#define RESTRICTED (MS_NOSUID | MS_NODEV | MS_NOEXEC)

#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)
/* Of the block count's low half in the superblock, which is enough for 16 TiB. */
#define EXT4_BLOCK_COUNT_OFFSET 1028

static const struct mount_point {
    const char *type;
    const char *path;
    unsigned long flags;
    const char *options;
    bool essential;
} mount_points[] = {
    {"devtmpfs", "/dev", MS_NOSUID, NULL, true},
    {"proc", "/proc", RESTRICTED, NULL, true},
    {"sysfs", "/sys", RESTRICTED, NULL, true},
    {"cgroup2", CGROUP_MOUNT, RESTRICTED, NULL, true},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666", false},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, NULL, false},
    {"mqueue", "/dev/mqueue", RESTRICTED, NULL, false},
};

static const char *const links[][2] = {
    {"/proc/self/fd", "/dev/fd"},
    {"/proc/self/fd/0", "/dev/stdin"},
    {"/proc/self/fd/1", "/dev/stdout"},
    {"/proc/self/fd/2", "/dev/stderr"},
};

/* Open to every user, as udev's rules have them. A caller's own kernel may lack them. */
static const char *const public_devices[] = {"/dev/fuse", "/dev/net/tun"};

void boot_require(bool succeeded, const char *action, const char *object)
{
    if (succeeded)
        return;
    fprintf(stderr, "guest-init: cannot %s %s: %s\n", action, object, strerror(errno));
    tcdrain(STDERR_FILENO);
    /* Exiting would bury that line under a kernel panic. */
    reboot(RB_AUTOBOOT);
    _exit(1);
}

static void mount_one(const struct mount_point *point)
{
    mkdir(point->path, 0755);
    bool mounted = mount(point->type, point->path, point->type, point->flags, point->options) == 0;
    boot_require(mounted || !point->essential, "mount", point->path);
}

/* A failure leaves a smaller file system, which still works. */
static void grow_root(void)
{
    AUTO_CLOSE int device = open(ROOT_DEVICE, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int root = open("/", O_DIRECTORY | O_CLOEXEC);
    struct statfs info;
    uint32_t present;
    off_t size = lseek(device, 0, SEEK_END);
    if (size < 0 || fstatfs(root, &info) < 0 ||
        pread(device, &present, sizeof present, EXT4_BLOCK_COUNT_OFFSET) != sizeof present)
        return;
    uint64_t blocks = (uint64_t)size / (uint64_t)info.f_bsize;
    if (blocks > le32toh(present) && ioctl(root, EXT4_IOC_RESIZE_FS, &blocks) < 0)
        perror("guest-init: cannot grow the root file system");
}

void boot_mount_all(void)
{
    mount_one(&mount_points[0]);
    mkdir(NEW_ROOT, 0755);
    boot_require(mount(ROOT_DEVICE, NEW_ROOT, "ext4", MS_NOATIME, "discard") == 0, "mount",
                 ROOT_DEVICE " as ext4");
    /* An initramfs cannot be pivoted away from, so the disk is moved over it. */
    boot_require(chdir(NEW_ROOT) == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 &&
                     chroot(".") == 0,
                 "switch to", ROOT_DEVICE);
    for (size_t i = 0; i < COUNT_OF(mount_points); i++)
        mount_one(&mount_points[i]);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        boot_require(symlink(links[i][0], links[i][1]) == 0, "make", links[i][1]);
    for (size_t i = 0; i < COUNT_OF(public_devices); i++)
        chmod(public_devices[i], 0666);
    grow_root();
    /* Only now, since with this option growing would zero every new inode table at once. */
    mount(NULL, "/", NULL, MS_REMOUNT | MS_NOATIME, "noinit_itable");
    if (mkdir("/tmp", 0) == 0)
        chmod("/tmp", S_ISVTX | 0777);
}
