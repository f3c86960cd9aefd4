/*
 * Copies a tree over the guest wire, in either direction. Each name is a GUEST_ENTRY. A file's
 * content, or a directory's entries, follow it up to a GUEST_END_OF_DATA.
 */
#ifndef WIRE_GUEST_TREE_H
#define WIRE_GUEST_TREE_H

#include <limits.h>

#include "wire/guest.h"

#define TREE_DEPTH_MAX 256

struct tree_copy {
    /* Both wait, and return false when the stream has failed. `send` empties its buffer. */
    bool (*send)(struct tree_copy *copy, struct buffer *frames);
    bool (*receive)(struct tree_copy *copy, struct guest_frame *frame);
    bool distrust;       /* the sender is a guest */
    uint64_t bytes_left; /* that the receiver takes */

    /* After a failure other than the stream's: errno, EPROTO for nonsense or E2BIG for too much. */
    int failure;
    char path[PATH_MAX]; /* where the copy is, or failed: "" at the top, and "/a/b" below it */
    unsigned depth;
};

bool tree_send(struct tree_copy *copy, const char *source);

/* `source` is the sender's path as the receiver knows it. Only its last name is used. */
bool tree_receive(struct tree_copy *copy, const char *source, const char *destination);

/* For the two above. */
bool tree_fail(struct tree_copy *copy, int number);
bool tree_enter(struct tree_copy *copy, const char *name);
void tree_leave(struct tree_copy *copy);

/* Whether it names something within a directory. It may be NULL. */
bool tree_is_plain_name(const char *name);

/*
 * Copies `path` without its final slashes, which would lead a removal through a link and into its
 * target. Returns NULL, or why the path must not be removed.
 */
const char *tree_path_to_remove(const char *path, char trimmed[PATH_MAX]);

/* Writes all of a frame's bytes to a file. */
bool guest_store(int fd, const struct guest_frame *data);

#endif
