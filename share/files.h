/*
 * The only ways from a node to a file of the host. None follows a link or leaves the share. Those
 * that return an int return 0 or an errno value.
 */
#ifndef SHARE_FILES_H
#define SHARE_FILES_H

#include <fcntl.h>
#include <sys/stat.h>

#include "share/server.h"

/* An open node. With O_PATH the descriptor may also be one that is open for more. */
struct file {
    struct node *node;
    int fd;
    struct statx status;
};

static inline void file_close(struct file *file)
{
    close_fd(&file->fd);
}

#define AUTO_FILE __attribute__((cleanup(file_close)))
#define FILE_NONE ((struct file){.fd = -1})

/*
 * `access` is O_PATH, O_RDONLY, O_WRONLY or O_RDWR. A file that is no longer the node's gives
 * ESTALE, and the guest is told if it has changed.
 */
int file_open(struct server *server, struct node *node, int access, struct file *file);
int file_open_directory(struct server *server, struct node *node, int access, struct file *file);

/* Of a name in an open directory, or with "" of the open file itself. */
int file_status(const struct server *server, const struct file *file, const char *name,
                struct statx *status);
int file_change_mode(struct server *server, const struct file *file, mode_t mode);

/* After a change that the guest made itself, and so need not be told of. */
void file_adopt_status(struct server *server, struct file *file);
void node_adopt_status(struct server *server, struct node *node, const struct statx *status);

/* Whether `status` is of the node's file. If so, the guest is told of any change to it. */
bool node_compare(struct server *server, struct node *node, const struct statx *status);

struct identity identity_of(const struct server *server, const struct statx *status);

/* Has changes in a directory reported, or else polled for. */
void directory_watch(struct server *server, struct node *node);

/* Gives a known node one more name, which must be free. A directory loses its old one. */
void node_add_name(struct server *server, struct node *parent, const char *name, struct node *node);

/* For a reply: the attributes, and the entry of a name, which counts as a lookup. */
struct fuse_attr_out node_describe(struct server *server, struct node *node,
                                   const struct statx *status);
int directory_look_up(struct server *server, const struct file *directory, const char *name,
                      struct fuse_entry_out *entry);

/* How long the guest may cache anything, in seconds. */
#define CACHE_LIFETIME (365ULL * 24 * 60 * 60)

/* The inode number that the guest sees. */
uint64_t inode_for_guest(const struct identity *identity);

#endif
