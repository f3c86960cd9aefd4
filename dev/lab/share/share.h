/*
 * Serves the host's files to the lab over virtio-fs, with the caller's own rights.
 *
 * Neither QEMU's 9p server nor virtiofsd passes flock on to the host, so with them two labs would
 * not exclude each other from one store. This is no security boundary: the lab's kernel is trusted.
 */
#ifndef DEV_LAB_SHARE_SHARE_H
#define DEV_LAB_SHARE_SHARE_H

#include <linux/fuse.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum {
    QUEUE_SIZE = 1024,
    MAX_TRANSFER = 1024 * 1024
};

struct pieces {
    struct iovec *first;
    int count;
};

/* A file that the lab's kernel knows of. Its address is its FUSE node id. */
struct node {
    struct node *next; /* in its hash bucket */
    int fd;            /* O_PATH; -1 once given up to make room */
    dev_t device;
    ino_t inode;
    uint64_t lookups;
    unsigned opens;
    struct timespec lease; /* how long its name and attributes may be cached */
    bool is_directory;
    bool is_revealed;
};

struct share_policy {
    const char *store;     /* only its layers are cached, as other labs change it too */
    const char *read_only; /* cached for good, as /usr is */
    bool is_kept;          /* each command must see what was changed before it, anywhere */
    uid_t user;            /* seems to own the caller's files, unless the caller is root */
    char **revealed;       /* every user may list these folders and those above; ends in NULL */
};

/* vhost.c: answers QEMU on `socket` until that closes. */
void vhost_serve(int socket);

/* operations.c: returns the reply's length, or SHARE_LATER if the request has to be repeated. */
enum {
    SHARE_LATER = -1
};
ssize_t share_answer(struct pieces request, struct pieces reply);

/* nodes.c */
void nodes_start(const struct share_policy *wanted);
struct node *node_from_id(uint64_t id);
/* Takes the O_PATH descriptor `fd`, which may be a failed open's -1. Returns 0 or -errno. */
int node_enter(int fd, struct fuse_entry_out *entry);
void node_forget(struct node *node, uint64_t lookups);
int node_describe(const struct node *node, struct fuse_attr *attributes);
bool node_is_constant(const struct node *node);
/* Lets go of files that were removed outside the lab, so that their disk gets the room back. */
void nodes_release_removed(void);

struct fd_path {
    char text[sizeof "/proc/self/fd/2147483647"];
};
struct fd_path path_of_fd(int fd);

#endif
