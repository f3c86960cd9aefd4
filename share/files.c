#include "share/files.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "share/notices.h"
#include "share/syscalls.h"

#define WATCHED_EVENTS                                                                             \
    (IN_ATTRIB | IN_MODIFY | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_EXCL_UNLINK)
/* The user's other programs draw on the same allowance. */
#define WATCHES_MAX 32768
#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e
/* A guest that believes in large blocks makes fewer requests. */
#define PREFERRED_IO_SIZE (128 * KIB)
/* Files of other devices get numbers that no inode is likely to have. */
#define DEVICE_SHIFT 40
/* Beyond what the guest's inode numbers show of a device. */
#define MOUNT_SHIFT 32

static int64_t time_ns(const struct statx_timestamp *time)
{
    return share_time_ns(time->tv_sec, time->tv_nsec);
}

static uint64_t stamp_of(const struct statx *status)
{
    return share_stamp(time_ns(&status->stx_ctime), time_ns(&status->stx_mtime), status->stx_size,
                       status->stx_ino);
}

struct identity identity_of(const struct server *server, const struct statx *status)
{
    uint64_t device = makedev(status->stx_dev_major, status->stx_dev_minor);
    device = device == server->root_device ? 0 : device;
    /*
     * Such a share is a container's files. It may hold one folder in two mounts, of which only one
     * is writable, and its root is an overlayfs, where a file is born again at its first change.
     */
    if (server->is_passthrough)
        return (struct identity){device ^ status->stx_mnt_id << MOUNT_SHIFT, status->stx_ino, 0};
    return (struct identity){
        .device = device,
        .inode = status->stx_ino,
        .birth_ns = status->stx_mask & STATX_BTIME ? time_ns(&status->stx_btime) : 0,
    };
}

uint64_t inode_for_guest(const struct identity *identity)
{
    return identity->inode ^ identity->device << DEVICE_SHIFT;
}

int file_status(const struct server *server, const struct file *file, const char *name,
                struct statx *status)
{
    bool is_made_up = server->is_single_file && S_ISDIR(file->node->mode);
    if (is_made_up && !*name) {
        *status = (struct statx){.stx_mode = S_IFDIR | ACCESSPERMS, .stx_nlink = 2, .stx_ino = 1};
        return 0;
    }
    if (is_made_up && strcmp(name, SHARE_FILE_NAME) != 0)
        return ENOENT;
    int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT;
    unsigned wanted = STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID;
    if (statx(file->fd, is_made_up ? "" : name, flags, wanted, status) < 0)
        return errno;
    return 0;
}

void node_adopt_status(struct server *server, struct node *node, const struct statx *status)
{
    if ((status->stx_mode ^ node->mode) & S_IFMT)
        return;
    node->stamp = stamp_of(status);
    node->mode = status->stx_mode;
    node_changed(&server->nodes, node);
}

void file_adopt_status(struct server *server, struct file *file)
{
    if (file_status(server, file, "", &file->status) != 0)
        return;
    /* overlayfs gives a file with several links an inode of its own at its first change. */
    if (server->is_passthrough)
        node_set_identity(&server->nodes, file->node, identity_of(server, &file->status));
    node_adopt_status(server, file->node, &file->status);
}

bool node_compare(struct server *server, struct node *node, const struct statx *status)
{
    struct identity identity = identity_of(server, status);
    if ((status->stx_mode ^ node->mode) & S_IFMT)
        return false;
    if (!identities_equal(&identity, &node->identity)) {
        if (!server_follows_names(server) && node->id != FUSE_ROOT_ID)
            return false;
        node->identity = identity;
        node->stamp = 0;
        if (S_ISDIR(node->mode)) {
            /* The next poll watches the new directory, and looks at all that is in it. */
            node_set_watch(&server->nodes, node, -1);
            node->is_polled = true;
            server->next_poll = 0;
        }
    }
    if (stamp_of(status) != node->stamp) {
        if (status->stx_mode != node->mode)
            notice_refresh_by(server, 0);
        node_adopt_status(server, node, status);
        node->may_have_new_names = true;
        notice_node_changed(server, node);
    }
    return true;
}

/* A FIFO that has taken a file's place must not hold the server up. */
static int open_node(const struct server *server, const struct node *node, int access)
{
    path_t path;
    if (server->is_single_file)
        return fcntl(server->root, F_DUPFD_CLOEXEC, 0);
    if (node->unlinked_file >= 0)
        return fcntl(node->unlinked_file, F_DUPFD_CLOEXEC, 0);
    errno = node_path(node, path);
    if (errno)
        return -1;
    int flags = access | O_NOFOLLOW | (S_ISDIR(node->mode) ? O_DIRECTORY : 0);
    int fd = open_beneath(server->root, path,
                          access == O_PATH ? flags : flags | O_NONBLOCK | O_NOCTTY, 0);
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
        errno = ESTALE;
    return fd;
}

static int open_and_compare(struct server *server, struct node *node, struct file *file)
{
    *file = (struct file){.node = node, .fd = open_node(server, node, O_PATH)};
    int failure = file->fd < 0 ? errno : file_status(server, file, "", &file->status);
    return failure ?: node_compare(server, node, &file->status) ? 0 : ESTALE;
}

/* A program may write to a read-only file that it has made, for as long as it has it open. */
static int open_despite_mode(struct server *server, struct file *file, int access)
{
    mode_t mode = file->status.stx_mode & ALLPERMS;
    if (access == O_RDONLY || (mode & (S_IWUSR | S_ISUID | S_ISGID)) ||
        file_change_mode(server, file, mode | S_IWUSR) != 0) {
        errno = EACCES;
        return -1;
    }
    int fd = open_node(server, file->node, access);
    int failure = errno;
    file_change_mode(server, file, mode);
    file_adopt_status(server, file);
    errno = failure;
    return fd;
}

int file_open(struct server *server, struct node *node, int access, struct file *file)
{
    /* Only what has proved to be a regular file or a directory is really opened. */
    int failure = open_and_compare(server, node, file);
    if (failure || access == O_PATH)
        return failure;
    if (!S_ISREG(node->mode) && !S_ISDIR(node->mode))
        return EINVAL;
    AUTO_CLOSE int fd = open_node(server, node, access);
    if (fd < 0 && errno == EACCES)
        fd = open_despite_mode(server, file, access);
    if (fd < 0)
        return errno;
    if (!are_same_file(fd, file->fd))
        return ESTALE;
    close_fd(&file->fd);
    file->fd = take_fd(&fd);
    return 0;
}

int file_open_directory(struct server *server, struct node *node, int access, struct file *file)
{
    return S_ISDIR(node->mode) ? file_open(server, node, access, file) : ENOTDIR;
}

/* Before Linux 6.6, no one call sets the mode behind an O_PATH descriptor. */
int file_change_mode(struct server *server, const struct file *file, mode_t mode)
{
    path_t path;
    if (fchmod(file->fd, mode) == 0)
        return 0;
    if (errno != EBADF)
        return errno;
    if (syscall(SYS_fchmodat2, file->fd, "", mode, AT_EMPTY_PATH) == 0)
        return 0;
    if (!server->has_own_root)
        return chmod(path_format(path, "/proc/self/fd/%d", file->fd), mode) == 0 ? 0 : errno;
    return node_path(file->node, path) ?: fchmodat(server->root, path, mode, 0) == 0 ? 0 : errno;
}

/* On any other file system, inotify misses what another machine changes. */
static bool reports_all_changes(int directory)
{
    static const uint32_t local[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,      ZFS_MAGIC,
        BCACHEFS_MAGIC,   TMPFS_MAGIC,     SQUASHFS_MAGIC,    OVERLAYFS_SUPER_MAGIC,
    };
    struct statfs system;
    if (fstatfs(directory, &system) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(local); i++) {
        if ((uint32_t)system.f_type == local[i])
            return true;
    }
    return false;
}

void directory_watch(struct server *server, struct node *node)
{
    AUTO_CLOSE int fd = open_node(server, node, O_PATH);
    int watch = -1;
    /* inotify takes only a path. */
    if (server->nodes.watch_count < WATCHES_MAX && fchdir(fd) == 0)
        watch = inotify_add_watch(server->nodes.inotify, ".", WATCHED_EVENTS);
    node->is_polled =
        !node_set_watch(&server->nodes, node, watch) || watch < 0 || !reports_all_changes(fd);
    if (node->is_polled && server->next_poll == DEADLINE_NEVER)
        server->next_poll = 0;
}

/* inotify reports a change to a file that is mounted here only where that file really lies. */
static void poll_if_mounted(struct server *server, struct node *parent, const struct statx *status)
{
    if (server->is_single_file || !S_ISREG(status->stx_mode) ||
        !(status->stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return;
    parent->is_polled = true;
    if (server->next_poll == DEADLINE_NEVER)
        server->next_poll = 0;
}

void node_add_name(struct server *server, struct node *parent, const char *name, struct node *node)
{
    if (name_count(node) >= (S_ISDIR(node->mode) ? 1 : NODE_NAMES_MAX))
        notice_name_gone(server, LIST_FIRST(&node->names));
    name_add(&server->nodes, parent, name, node);
}

struct fuse_attr_out node_describe(struct server *server, struct node *node,
                                   const struct statx *status)
{
    node->is_invalidated = false;
    if (node->seen_stamp != node->stamp &&
        time_ns(&status->stx_ctime) >= server->guest.overlay_since_ns)
        notice_version(server, SHARE_SEEN, node, node->stamp);
    node->seen_stamp = node->stamp;
    struct fuse_attr attributes = {
        .ino = inode_for_guest(&node->identity),
        .size = status->stx_size,
        .blocks = status->stx_blocks,
        .atime = (uint64_t)status->stx_atime.tv_sec,
        .mtime = (uint64_t)status->stx_mtime.tv_sec,
        .ctime = (uint64_t)status->stx_ctime.tv_sec,
        .atimensec = status->stx_atime.tv_nsec,
        .mtimensec = status->stx_mtime.tv_nsec,
        .ctimensec = status->stx_ctime.tv_nsec,
        .mode = status->stx_mode,
        .nlink = status->stx_nlink,
        .uid = server->is_passthrough ? status->stx_uid : server->guest.uid,
        .gid = server->is_passthrough ? status->stx_gid : server->guest.gid,
        .blksize = PREFERRED_IO_SIZE,
    };
    return (struct fuse_attr_out){.attr_valid = CACHE_LIFETIME, .attr = attributes};
}

static struct node *make_node(struct server *server, const struct statx *status)
{
    struct node *node = node_new(&server->nodes, 0, status->stx_mode);
    if (!node)
        return NULL;
    node->identity = identity_of(server, status);
    node_adopt_status(server, node, status);
    if (!server_follows_names(server))
        node_index(&server->nodes, node);
    return node;
}

static struct node *find_or_make_node(struct server *server, struct node *parent, const char *text,
                                      const struct statx *status)
{
    struct name *name = name_find(&server->nodes, parent, text);
    if (name && node_compare(server, name->node, status))
        return name->node;
    if (name) {
        notice_refresh_by(server, 0);
        name_remove(&server->nodes, name);
    }
    struct identity identity = identity_of(server, status);
    struct node *node = node_by_identity(&server->nodes, &identity);
    if (!node || !node_compare(server, node, status))
        node = make_node(server, status);
    if (node)
        node_add_name(server, parent, text, node);
    return node;
}

int directory_look_up(struct server *server, const struct file *directory, const char *name,
                      struct fuse_entry_out *entry)
{
    struct statx status, later;
    int failure = file_status(server, directory, name, &status);
    if (failure)
        return failure;
    struct node *node = find_or_make_node(server, directory->node, name, &status);
    if (!node)
        return ENFILE;
    if (S_ISDIR(node->mode) && node->watch < 0 && !node->is_polled) {
        directory_watch(server, node);
        /* It may have changed just before that. */
        if (file_status(server, directory, name, &later) == 0 && node_compare(server, node, &later))
            status = later;
    }
    poll_if_mounted(server, directory->node, &status);
    node->lookups++;
    node_changed(&server->nodes, node);
    *entry = (struct fuse_entry_out){.nodeid = node->id,
                                     .entry_valid = CACHE_LIFETIME,
                                     .attr_valid = CACHE_LIFETIME,
                                     .attr = node_describe(server, node, &status).attr};
    return 0;
}
