/* A file system in memory. Paths and symbolic links are resolved within it, as under chroot. */
#ifndef IMAGE_TREE_H
#define IMAGE_TREE_H

#include <sys/stat.h>

#include "image/job.h"

struct attribute {
    struct attribute *next;
    const char *name;
    const void *value;
    size_t length;
};

/* What a directory takes over from a later layer's entry. */
struct properties {
    mode_t mode;
    uint32_t uid;
    uint32_t gid;
    struct timespec modified;
    struct attribute *attributes;
};

struct node {
    struct properties is;
    uint64_t size;   /* of a regular file */
    uint64_t offset; /* of its content in the spool */
    const char *target;
    dev_t device;

    /* Of a directory. */
    void *names; /* for tsearch */
    size_t name_count;
    struct node *parent;
    uint32_t depth;

    /* For whoever writes the tree out. */
    uint32_t inode;
    uint32_t link_count;
    bool is_written;

    struct node *older;
};

struct name {
    const char *text;
    struct node *node;
    uint32_t layer; /* the last that made it, or made something under it */
};

struct tree {
    struct node *root;
    uint32_t layer; /* the one being applied */
    uint32_t node_count;
    struct node *newest;
    struct allocation *allocations;
};

void tree_open(struct tree *tree);
void tree_close(struct tree *tree);
#define AUTO_CLOSE_TREE __attribute__((cleanup(tree_close)))

/* These live as long as the tree. */
void *tree_keep(struct tree *tree, const void *data, size_t length);
const char *tree_keep_text(struct tree *tree, const char *text);
int32_t tree_new_node(struct tree *tree, struct node **node, thaw_error *error);

/* Gives `node` a name, in place of whatever had it. Two directories merge. */
int32_t tree_put(struct tree *tree, const char *path, struct node *node, thaw_error *error);

/* Makes a directory and its parents, unless they exist. */
int32_t tree_make_directory(struct tree *tree, const char *path, thaw_error *error);

/* NULL if there is none. */
struct node *tree_find(struct tree *tree, const char *path, bool follow_last_link);

/* If `path` is a whiteout, removes what it hides of earlier layers, and returns true. */
bool tree_apply_whiteout(struct tree *tree, const char *path);

/* A directory's names in order, up to a NULL. Free the array. */
struct name **tree_list(const struct node *directory);

#endif
