/* The files that the guest's kernel knows by number, and the names that lead to them. */
#ifndef SHARE_NODES_H
#define SHARE_NODES_H

#include <sys/queue.h>

#include "base/files.h"
#include "wire/share.h"

#define NODES_PER_PAGE 256
#define NODES_MAX ((uint64_t)SHARE_PAGES_MAX * NODES_PER_PAGE)
/* Hard links to one file that are followed at a time. */
#define NODE_NAMES_MAX 8

struct identity {
    uint64_t device; /* 0 for the root's, whose number may differ after a reboot */
    uint64_t inode;
    int64_t birth_ns; /* as inode numbers are used again */
};

struct name {
    struct node *parent;
    struct node *node;
    const char *text;
    LIST_ENTRY(name) of_parent;
    LIST_ENTRY(name) of_node;
};

struct node {
    uint64_t id;
    uint64_t lookups; /* that the guest has yet to forget */
    struct identity identity;
    uint32_t mode;
    uint64_t stamp;      /* of the version that the guest may have cached */
    uint64_t seen_stamp; /* of the last version that it was shown */
    LIST_HEAD(, name) names;
    int unlinked_file; /* keeps it usable after the guest has removed it, or -1 */
    bool is_indexed;
    bool is_invalidated; /* and the guest has not asked about it since */

    /* Of a directory. */
    LIST_HEAD(, name) children;
    int watch; /* inotify's, or -1 */
    bool is_polled;
    bool may_have_new_names;
};

struct nodes {
    struct node **by_id;
    uint64_t capacity;
    uint64_t lowest_free_id;
    void *by_identity; /* these three are trees of tsearch */
    void *by_name;
    void *by_watch;
    int inotify; /* or -1 */
    size_t watch_count;
    size_t unlinked_count;
    size_t nameless_count; /* the root included */
    bool changed_pages[SHARE_PAGES_MAX];
};

void nodes_close(struct nodes *nodes);

/* With the `id` 0, it gets a free one. NULL if the table is full, or the id is taken. */
struct node *node_new(struct nodes *nodes, uint64_t id, uint32_t mode);
struct node *node_by_id(const struct nodes *nodes, uint64_t id);
void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups);

/* Says that the next checkpoint has to include it. */
void node_changed(struct nodes *nodes, const struct node *node);

/* An identity leads to one node at most, which is the first that was indexed. */
void node_index(struct nodes *nodes, struct node *node);
void node_set_identity(struct nodes *nodes, struct node *node, struct identity identity);
struct node *node_by_identity(const struct nodes *nodes, const struct identity *identity);
bool identities_equal(const struct identity *one, const struct identity *other);

/* Gives up its watch for another, or for -1. False if another node has that one. */
bool node_set_watch(struct nodes *nodes, struct node *node, int watch);
struct node *node_by_watch(const struct nodes *nodes, int watch);

/* Takes `fd`, but closes it if too many are kept. */
void node_keep_unlinked(struct nodes *nodes, struct node *node, int fd);

/* From the root of the share, which is ".". Returns 0, ESTALE or ENAMETOOLONG. */
int node_path(const struct node *node, path_t path);

/* One component, and neither "." nor "..". */
bool name_is_plain(const char *text);

struct name *name_find(const struct nodes *nodes, struct node *parent, const char *text);
size_t name_count(const struct node *node);

/* The name must be free. Nodes outlast the loss of a name, and end only when they are forgotten. */
void name_add(struct nodes *nodes, struct node *parent, const char *text, struct node *node);
void name_remove(struct nodes *nodes, struct name *name);

#endif
