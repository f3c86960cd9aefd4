/* The table of files that the lab's kernel knows of, and how long it may cache each. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "dev/lab/share/share.h"

enum {
    BUCKETS = 16384,
    DEVICE_SHIFT = 48
};

/*
 * A file without a lease loses its cached pages when it is closed. With the shortest one, which the
 * kernel rounds up to a tick, it keeps them for as long as its size and time stay the same.
 */
static const struct timespec no_lease, one_tick = {.tv_nsec = 1}, briefly = {.tv_sec = 1};
static const struct timespec for_good = {.tv_sec = 24L * 60 * 60};

static const struct share_policy *policy;
static struct node *buckets[BUCKETS], *root;
static int crowded_fd;
static uid_t caller;

struct fd_path path_of_fd(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

static bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return length > 0 && strncmp(path, folder, length) == 0 &&
           (path[length] == '/' || path[length] == '\0');
}

static struct timespec lease_for(const char *path)
{
    if (is_within(path, policy->store))
        return fnmatch("*.layer", path, 0) == 0 ? one_tick : no_lease;
    if (policy->is_kept)
        return one_tick;
    return is_within(path, policy->read_only) ? for_good : briefly;
}

static void apply_policy(struct node *node)
{
    char path[PATH_MAX] = "";
    if (readlink(path_of_fd(node->fd).text, path, sizeof path - 1) < 0)
        return;
    node->lease = lease_for(path);
    for (char **folder = policy->revealed; node->is_directory && *folder; folder++)
        node->is_revealed |= is_within(*folder, path);
}

bool node_is_constant(const struct node *node)
{
    return node->lease.tv_sec == for_good.tv_sec;
}

static bool has_name(const struct node *node)
{
    struct stat status;
    return fstat(node->fd, &status) != 0 || status.st_nlink > 0;
}

/* The kernel meets ESTALE on these, and then looks their names up again. */
static void give_up_idle_files(bool only_removed)
{
    for (size_t i = 0; i < BUCKETS; i++) {
        for (struct node **place = &buckets[i]; *place;) {
            struct node *node = *place;
            if (node->is_directory || node->opens > 0 || (only_removed && has_name(node))) {
                place = &node->next;
                continue;
            }
            close(node->fd);
            node->fd = -1;
            *place = node->next;
        }
    }
}

void nodes_release_removed(void)
{
    give_up_idle_files(true);
}

static struct node *find_or_add(int fd, const struct stat *status)
{
    struct node **bucket = &buckets[status->st_ino % BUCKETS];
    for (struct node *node = *bucket; node; node = node->next) {
        if (node->inode == status->st_ino && node->device == status->st_dev) {
            close(fd);
            return node;
        }
    }
    if (fd >= crowded_fd)
        give_up_idle_files(false);
    struct node *node = malloc(sizeof *node);
    if (!node)
        err(EXIT_FAILURE, "malloc");
    *node = (struct node){
        .next = *bucket,
        .fd = fd,
        .device = status->st_dev,
        .inode = status->st_ino,
        .is_directory = S_ISDIR(status->st_mode),
    };
    apply_policy(node);
    return *bucket = node;
}

void nodes_start(const struct share_policy *wanted)
{
    policy = wanted;
    caller = geteuid();
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    crowded_fd = (int)(limit.rlim_max - limit.rlim_max / 8);

    struct stat status;
    int fd = open("/", O_PATH);
    if (fd < 0 || fstat(fd, &status) != 0)
        err(EXIT_FAILURE, "/");
    root = find_or_add(fd, &status);
}

struct node *node_from_id(uint64_t id)
{
    return id <= FUSE_ROOT_ID ? root : (struct node *)id; // NOLINT(performance-no-int-to-ptr)
}

int node_describe(const struct node *node, struct fuse_attr *attributes)
{
    struct stat status;
    if (fstat(node->fd, &status) != 0)
        return -errno;
    /* All of the host's file systems are one in the lab, where inode numbers must not clash. */
    uint64_t device_bits = (uint64_t)(status.st_dev ^ root->device) << DEVICE_SHIFT;
    *attributes = (struct fuse_attr){
        .ino = status.st_ino ^ device_bits,
        .size = status.st_size,
        .blocks = status.st_blocks,
        .atime = status.st_atim.tv_sec,
        .atimensec = status.st_atim.tv_nsec,
        .mtime = status.st_mtim.tv_sec,
        .mtimensec = status.st_mtim.tv_nsec,
        .ctime = status.st_ctim.tv_sec,
        .ctimensec = status.st_ctim.tv_nsec,
        .mode = status.st_mode | (node->is_revealed ? S_IROTH | S_IXOTH : 0),
        .nlink = status.st_nlink,
        .uid = status.st_uid == caller && caller != 0 ? policy->user : status.st_uid,
        .gid = status.st_gid,
        .rdev = status.st_rdev,
        .blksize = status.st_blksize,
    };
    return 0;
}

int node_enter(int fd, struct fuse_entry_out *entry)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return -errno;
    struct node *node = find_or_add(fd, &status);
    node->lookups++;
    *entry = (struct fuse_entry_out){
        .nodeid = (uintptr_t)node,
        .entry_valid = node->lease.tv_sec,
        .entry_valid_nsec = node->lease.tv_nsec,
        .attr_valid = node->lease.tv_sec,
        .attr_valid_nsec = node->lease.tv_nsec,
    };
    return node_describe(node, &entry->attr);
}

void node_forget(struct node *node, uint64_t lookups)
{
    node->lookups -= lookups;
    if (node->lookups > 0 || node == root)
        return;
    if (node->fd >= 0) {
        struct node **place = &buckets[node->inode % BUCKETS];
        while (*place != node)
            place = &(*place)->next;
        *place = node->next;
        close(node->fd);
    }
    free(node);
}
