#include "share/nodes.h"

#include <search.h>
#include <sys/inotify.h>

#include "base/memory.h"

#define UNLINKED_FILES_MAX 900

static int compare_identities(const void *one, const void *other)
{
    return memcmp(&((const struct node *)one)->identity, &((const struct node *)other)->identity,
                  sizeof(struct identity));
}

static int compare_watches(const void *one, const void *other)
{
    return ((const struct node *)one)->watch - ((const struct node *)other)->watch;
}

static int compare_names(const void *one, const void *other)
{
    const struct name *first = one, *second = other;
    if (first->parent != second->parent)
        return first->parent->id < second->parent->id ? -1 : 1;
    return strcmp(first->text, second->text);
}

static void *found(void *const *place)
{
    return place ? *place : NULL;
}

bool identities_equal(const struct identity *one, const struct identity *other)
{
    return memcmp(one, other, sizeof *one) == 0;
}

void node_changed(struct nodes *nodes, const struct node *node)
{
    nodes->changed_pages[node->id / NODES_PER_PAGE] = true;
}

struct node *node_by_id(const struct nodes *nodes, uint64_t id)
{
    return id < nodes->capacity ? nodes->by_id[id] : NULL;
}

static uint64_t free_id(struct nodes *nodes)
{
    nodes->lowest_free_id = MAX(nodes->lowest_free_id, FUSE_ROOT_ID);
    while (node_by_id(nodes, nodes->lowest_free_id))
        nodes->lowest_free_id++;
    return nodes->lowest_free_id;
}

struct node *node_new(struct nodes *nodes, uint64_t id, uint32_t mode)
{
    id = id ?: free_id(nodes);
    if (id >= NODES_MAX || node_by_id(nodes, id))
        return NULL;
    if (id >= nodes->capacity) {
        uint64_t capacity = MIN(round_up(2 * id, NODES_PER_PAGE), NODES_MAX);
        nodes->by_id = allocated(reallocarray(nodes->by_id, capacity, sizeof(struct node *)));
        while (nodes->capacity < capacity)
            nodes->by_id[nodes->capacity++] = NULL;
    }
    struct node *node = allocated(malloc(sizeof *node));
    *node = (struct node){.id = id, .mode = mode, .unlinked_file = -1, .watch = -1};
    nodes->by_id[id] = node;
    nodes->nameless_count++;
    node_changed(nodes, node);
    return node;
}

void node_index(struct nodes *nodes, struct node *node)
{
    node->is_indexed = !node_by_identity(nodes, &node->identity);
    allocated(tsearch(node, &nodes->by_identity, compare_identities));
}

void node_set_identity(struct nodes *nodes, struct node *node, struct identity identity)
{
    if (identities_equal(&identity, &node->identity))
        return;
    if (node->is_indexed)
        tdelete(node, &nodes->by_identity, compare_identities);
    node->identity = identity;
    node_index(nodes, node);
}

struct node *node_by_identity(const struct nodes *nodes, const struct identity *identity)
{
    struct node key = {.identity = *identity};
    return found(tfind(&key, &nodes->by_identity, compare_identities));
}

struct node *node_by_watch(const struct nodes *nodes, int watch)
{
    struct node key = {.watch = watch};
    return found(tfind(&key, &nodes->by_watch, compare_watches));
}

bool node_set_watch(struct nodes *nodes, struct node *node, int watch)
{
    if (node->watch == watch)
        return true;
    if (node->watch >= 0) {
        tdelete(node, &nodes->by_watch, compare_watches);
        inotify_rm_watch(nodes->inotify, node->watch);
        nodes->watch_count--;
    }
    node->watch = node_by_watch(nodes, watch) ? -1 : watch;
    if (node->watch >= 0) {
        allocated(tsearch(node, &nodes->by_watch, compare_watches));
        nodes->watch_count++;
    }
    return node->watch == watch;
}

static void close_unlinked(struct nodes *nodes, struct node *node)
{
    nodes->unlinked_count -= node->unlinked_file >= 0;
    close_fd(&node->unlinked_file);
}

void node_keep_unlinked(struct nodes *nodes, struct node *node, int fd)
{
    close_unlinked(nodes, node);
    if (nodes->unlinked_count == UNLINKED_FILES_MAX)
        close_fd(&fd);
    node->unlinked_file = fd;
    nodes->unlinked_count += fd >= 0;
}

/* Its children lose their names. The guest's kernel forgets them first, or knows them by others. */
static void node_free(struct nodes *nodes, struct node *node)
{
    struct name *next;
    for (struct name *name = LIST_FIRST(&node->names); name; name = next) {
        next = LIST_NEXT(name, of_node);
        name_remove(nodes, name);
    }
    for (struct name *name = LIST_FIRST(&node->children); name; name = next) {
        next = LIST_NEXT(name, of_parent);
        name_remove(nodes, name);
    }
    if (node->is_indexed)
        tdelete(node, &nodes->by_identity, compare_identities);
    node_set_watch(nodes, node, -1);
    close_unlinked(nodes, node);
    node_changed(nodes, node);
    nodes->nameless_count--;
    nodes->by_id[node->id] = NULL;
    nodes->lowest_free_id = MIN(nodes->lowest_free_id, node->id);
    free(node);
}

void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups)
{
    node->lookups -= MIN(lookups, node->lookups);
    node_changed(nodes, node);
    if (node->lookups == 0 && node->id != FUSE_ROOT_ID)
        node_free(nodes, node);
}

void nodes_close(struct nodes *nodes)
{
    close_fd(&nodes->inotify);
    for (uint64_t id = 0; id < nodes->capacity; id++) {
        if (nodes->by_id[id])
            node_free(nodes, nodes->by_id[id]);
    }
    free(nodes->by_id);
}

int node_path(const struct node *node, path_t path)
{
    /* Built from its end. The limit on its length also ends a loop of names. */
    char *start = path + PATH_MAX;
    for (char separator = '\0'; node->id != FUSE_ROOT_ID; separator = '/') {
        const struct name *name = LIST_FIRST(&node->names);
        if (!name)
            return ESTALE;
        size_t length = strlen(name->text);
        if (length >= (size_t)(start - path))
            return ENAMETOOLONG;
        *--start = separator;
        start -= length;
        memcpy(start, name->text, length);
        node = name->parent;
    }
    if (start == path + PATH_MAX)
        memcpy(path, ".", sizeof ".");
    else
        memmove(path, start, (size_t)(path + PATH_MAX - start));
    return 0;
}

bool name_is_plain(const char *text)
{
    return *text && !strchr(text, '/') && strcmp(text, ".") != 0 && strcmp(text, "..") != 0;
}

struct name *name_find(const struct nodes *nodes, struct node *parent, const char *text)
{
    struct name key = {.parent = parent, .text = text};
    return found(tfind(&key, &nodes->by_name, compare_names));
}

size_t name_count(const struct node *node)
{
    size_t count = 0;
    for (struct name *name = LIST_FIRST(&node->names); name; name = LIST_NEXT(name, of_node))
        count++;
    return count;
}

void name_add(struct nodes *nodes, struct node *parent, const char *text, struct node *node)
{
    size_t size = strlen(text) + 1;
    struct name *name = allocated(malloc(sizeof *name + size));
    *name = (struct name){.parent = parent, .node = node, .text = memcpy(name + 1, text, size)};
    allocated(tsearch(name, &nodes->by_name, compare_names));
    nodes->nameless_count -= LIST_EMPTY(&node->names);
    LIST_INSERT_HEAD(&parent->children, name, of_parent);
    LIST_INSERT_HEAD(&node->names, name, of_node);
    close_unlinked(nodes, node);
    node_changed(nodes, node);
}

void name_remove(struct nodes *nodes, struct name *name)
{
    tdelete(name, &nodes->by_name, compare_names);
    LIST_REMOVE(name, of_parent);
    LIST_REMOVE(name, of_node);
    nodes->nameless_count += LIST_EMPTY(&name->node->names);
    node_changed(nodes, name->node);
    free(name);
}
