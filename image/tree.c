#include "image/tree.h"

#include <limits.h>
#include <search.h>
#include <string.h>

#define DEPTH_MAX 1024
#define LINKS_FOLLOWED_MAX 40
#define NODES_MAX (8U << 20)
#define IMPLIED_DIRECTORY_MODE (S_IFDIR | 0755)

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARKER ".wh..wh..opq"

struct allocation {
    struct allocation *older;
    uint64_t data[];
};

void *tree_keep(struct tree *tree, const void *data, size_t length)
{
    struct allocation *allocation = allocated(malloc(sizeof *allocation + length));
    allocation->older = tree->allocations;
    tree->allocations = allocation;
    return length ? memcpy(allocation->data, data, length) : allocation->data;
}

const char *tree_keep_text(struct tree *tree, const char *text)
{
    return tree_keep(tree, text, strlen(text) + 1);
}

static struct node *new_node(struct tree *tree)
{
    struct node blank = {.is.mode = IMPLIED_DIRECTORY_MODE, .older = tree->newest};
    tree->node_count++;
    return tree->newest = tree_keep(tree, &blank, sizeof blank);
}

int32_t tree_new_node(struct tree *tree, struct node **node, thaw_error *error)
{
    if (tree->node_count == NODES_MAX)
        return fail(error, THAW_E_LIMIT, "an image may hold %u files at most", NODES_MAX);
    *node = new_node(tree);
    return THAW_OK;
}

void tree_open(struct tree *tree)
{
    *tree = (struct tree){0};
    tree->root = new_node(tree);
    tree->root->parent = tree->root;
}

static void leave_alone(void *name)
{
    (void)name;
}

void tree_close(struct tree *tree)
{
    for (struct node *node = tree->newest; node; node = node->older)
        tdestroy(node->names, leave_alone);
    for (struct allocation *next = tree->allocations, *older; next; next = older) {
        older = next->older;
        free(next);
    }
    *tree = (struct tree){0};
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(((const struct name *)one)->text, ((const struct name *)other)->text);
}

static struct name *find_name(const struct node *directory, const char *text)
{
    struct name **found = tfind(&(struct name){.text = text}, &directory->names, compare_names);
    return found ? *found : NULL;
}

static int32_t set_name(struct tree *tree, struct node *directory, const char *text,
                        struct node *node, thaw_error *error)
{
    if (strlen(text) > NAME_MAX)
        return fail(error, THAW_E_LIMIT, "a name is longer than %d bytes", NAME_MAX);
    if (directory->depth == DEPTH_MAX)
        return fail(error, THAW_E_LIMIT, "directories are nested more than %d deep", DEPTH_MAX);
    struct name *name = find_name(directory, text);
    if (!name) {
        name = tree_keep(tree, &(struct name){.text = tree_keep_text(tree, text)}, sizeof *name);
        allocated(tsearch(name, &directory->names, compare_names));
        directory->name_count++;
    }
    name->layer = tree->layer;
    if (name->node && S_ISDIR(name->node->is.mode) && S_ISDIR(node->is.mode)) {
        name->node->is = node->is;
        return THAW_OK;
    }
    name->node = node;
    node->parent = directory;
    node->depth = directory->depth + 1;
    return THAW_OK;
}

struct walk {
    struct tree *tree;
    bool makes_directories;
    uint32_t links_followed;
    struct node *at;
};

static int32_t walk_along(struct walk *walk, const char *path, thaw_error *error);

static int32_t walk_one_step(struct walk *walk, const char *text, thaw_error *error)
{
    if (!S_ISDIR(walk->at->is.mode))
        return fail(error, THAW_E_CORRUPT, "a part of its path is not a directory");
    if (strcmp(text, ".") == 0 || strcmp(text, "..") == 0) {
        walk->at = text[1] ? walk->at->parent : walk->at;
        return THAW_OK;
    }
    struct name *name = find_name(walk->at, text);
    if (!name && !walk->makes_directories)
        return THAW_E_NOT_FOUND;
    if (!name) {
        struct node *parent = walk->at;
        TRY(tree_new_node(walk->tree, &walk->at, error));
        return set_name(walk->tree, parent, text, walk->at, error);
    }
    if (S_ISLNK(name->node->is.mode)) {
        if (++walk->links_followed > LINKS_FOLLOWED_MAX)
            return fail(error, THAW_E_CORRUPT, "its path has a loop of symbolic links");
        return walk_along(walk, name->node->target, error);
    }
    if (walk->makes_directories)
        name->layer = walk->tree->layer;
    walk->at = name->node;
    return THAW_OK;
}

static int32_t walk_along(struct walk *walk, const char *path, thaw_error *error)
{
    AUTO_FREE char *copy = allocated(strdup(path));
    char *rest = NULL;
    if (path[0] == '/')
        walk->at = walk->tree->root;
    for (char *part = strtok_r(copy, "/", &rest); part; part = strtok_r(NULL, "/", &rest))
        TRY(walk_one_step(walk, part, error));
    return THAW_OK;
}

static int32_t find_directory(struct tree *tree, const char *path, bool make,
                              struct node **directory, thaw_error *error)
{
    struct walk walk = {.tree = tree, .makes_directories = make, .at = tree->root};
    TRY(walk_along(&walk, path, error));
    TRY(walk_one_step(&walk, ".", error));
    *directory = walk.at;
    return THAW_OK;
}

/*
 * Splits an entry's path into its directory, which the caller frees, and its last name, which is
 * empty for the root. As in other unpackers, ".." is taken as text and stops at the root.
 */
static char *split_path(const char *path, const char **last)
{
    char *clean = allocated(calloc(1, strlen(path) + sizeof "//"));
    size_t used = 0;
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == strlen("..") && strncmp(path, "..", length) == 0) {
            while (used > 0 && clean[--used] != '/')
                continue;
        } else if (length > 1 || (length == 1 && path[0] != '.')) {
            clean[used++] = '/';
            memcpy(clean + used, path, length);
            used += length;
        }
    }
    clean[used] = '\0';
    char *slash = strrchr(clean, '/');
    *last = slash ? slash + 1 : clean;
    if (slash)
        *slash = '\0';
    return clean;
}

int32_t tree_put(struct tree *tree, const char *path, struct node *node, thaw_error *error)
{
    const char *last;
    struct node *directory;
    AUTO_FREE char *parent = split_path(path, &last);
    if (*last) {
        TRY(find_directory(tree, parent, true, &directory, error));
        return set_name(tree, directory, last, node, error);
    }
    if (!S_ISDIR(node->is.mode))
        return fail(error, THAW_E_CORRUPT, "the root must be a directory");
    tree->root->is = node->is;
    return THAW_OK;
}

int32_t tree_make_directory(struct tree *tree, const char *path, thaw_error *error)
{
    struct node *directory;
    return find_directory(tree, path, true, &directory, error);
}

struct node *tree_find(struct tree *tree, const char *path, bool follow_last_link)
{
    const char *last;
    AUTO_FREE char *parent = split_path(path, &last);
    struct walk walk = {.tree = tree};
    if (find_directory(tree, parent, false, &walk.at, NULL) != THAW_OK)
        return NULL;
    if (follow_last_link || !*last)
        return walk_along(&walk, last, NULL) == THAW_OK ? walk.at : NULL;
    const struct name *name = find_name(walk.at, last);
    return name ? name->node : NULL;
}

static void append_name(const void *item, VISIT visit, void *cursor)
{
    struct name ***next = cursor;
    if (visit == postorder || visit == leaf)
        *(*next)++ = *(struct name *const *)item;
}

struct name **tree_list(const struct node *directory)
{
    struct name **names = allocated(calloc(directory->name_count + 1, sizeof *names));
    struct name **next = names;
    twalk_r(directory->names, append_name, &next);
    return names;
}

static void hide_content(struct tree *tree, struct node *directory);

/* What the present layer has made stays, so a whiteout's place in its layer does not matter. */
static void hide(struct tree *tree, struct node *directory, const struct name *name)
{
    if (name->layer == tree->layer) {
        hide_content(tree, name->node);
        return;
    }
    tdelete(name, &directory->names, compare_names);
    directory->name_count--;
}

static void hide_content(struct tree *tree, struct node *directory)
{
    AUTO_FREE struct name **names = tree_list(directory);
    for (size_t i = 0; names[i]; i++)
        hide(tree, directory, names[i]);
}

bool tree_apply_whiteout(struct tree *tree, const char *path)
{
    const char *last;
    struct node *directory;
    AUTO_FREE char *parent = split_path(path, &last);
    if (!starts_with(last, WHITEOUT_PREFIX))
        return false;
    if (find_directory(tree, parent, false, &directory, NULL) != THAW_OK)
        return true;
    const struct name *name = find_name(directory, last + strlen(WHITEOUT_PREFIX));
    if (strcmp(last, OPAQUE_MARKER) == 0)
        hide_content(tree, directory);
    else if (name)
        hide(tree, directory, name);
    return true;
}
