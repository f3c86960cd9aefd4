/* Measures the store's room on disk, and frees what can be made again. */
#include <fcntl.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/store/cache.h"

/* One of the names of a file. */
struct link {
    ino_t inode;
    nlink_t names;
    uint64_t bytes;
};

struct measure {
    uint64_t used_bytes;
    uint64_t own_bytes; /* of the files that have no name elsewhere */
};

static int by_inode(const void *one, const void *other)
{
    ino_t first = ((const struct link *)one)->inode, second = ((const struct link *)other)->inode;
    return (first > second) - (first < second);
}

/* What vanishes meanwhile, or never was there, takes no room. */
static bool gather_links(char *const *folders, struct buffer *links)
{
    FTS *walk = fts_open(folders, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV, NULL);
    for (const FTSENT *file; walk && (file = fts_read(walk));) {
        if (file->fts_info != FTS_F && file->fts_info != FTS_D)
            continue;
        const struct stat *status = file->fts_statp;
        struct link link = {status->st_ino, file->fts_info == FTS_D ? 1 : status->st_nlink,
                            allocated_bytes(status)};
        buffer_add(links, &link, sizeof link);
    }
    return walk && fts_close(walk) == 0 && !links->failed;
}

static int32_t measure_folders(char *const *folders, struct measure *measure, thaw_error *error)
{
    AUTO_BUFFER struct buffer gathered = {0};
    *measure = (struct measure){0};
    if (folders && !gather_links(folders, &gathered))
        return fail_system(error, "cannot measure the store");
    struct link *links = (struct link *)gathered.data;
    size_t count = gathered.length / sizeof *links;
    if (count > 0)
        qsort(links, count, sizeof *links, by_inode);
    for (size_t first = 0, next = 0; first < count; first = next) {
        while (next < count && links[next].inode == links[first].inode)
            next++;
        measure->used_bytes += links[first].bytes;
        if (next - first >= links[first].names)
            measure->own_bytes += links[first].bytes;
    }
    return THAW_OK;
}

static bool add_templates_of(const thaw_store *store, const char *name, char ***paths)
{
    path_t folder;
    path_t path;
    path_format(folder, "%s/templates/%s", store->path, name);
    AUTO_STRINGS char **keys = list_directory(AT_FDCWD, folder);
    for (size_t i = 0; keys && keys[i]; i++) {
        /* A lock has its template's key and a suffix, and somebody may be holding it. */
        bool is_template = starts_with(keys[i], TEMPLATE_KIND "-") && !strchr(keys[i], '.');
        if (is_template && !strings_add(paths, path_format(path, "%s/%s", folder, keys[i])))
            return false;
    }
    return true;
}

/* The folders of the templates of `name`, or with NULL of all. */
static int32_t list_templates(const thaw_store *store, const char *name, char ***paths,
                              thaw_error *error)
{
    path_t folder;
    AUTO_STRINGS char **names =
        list_directory(AT_FDCWD, path_format(folder, "%s/templates", store->path));
    for (size_t i = 0; names && names[i]; i++) {
        if ((!name || strcmp(name, names[i]) == 0) && !add_templates_of(store, names[i], paths))
            return fail_no_memory(error);
    }
    return THAW_OK;
}

static int32_t measure_name(const thaw_store *store, const char *name, struct measure *measure,
                            thaw_error *error)
{
    path_t own;
    path_t templates;
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    if (!name)
        return measure_folders((char *[]){store->path, NULL}, measure, error);
    if (strcmp(name, DEFAULT_IMAGE) != 0)
        TRY(entry_find(store, name, &entry, error));
    char *folders[] = {path_format(own, "%s/names/%s", store->path, name),
                       path_format(templates, "%s/templates/%s", store->path, name), NULL};
    return measure_folders(folders, measure, error);
}

int32_t thaw_store_space(thaw_store *store, const char *name, thaw_space *space, thaw_error *error)
{
    AUTO_STRINGS char **templates = NULL;
    struct measure all;
    struct measure of_templates;
    TRY(measure_name(store, name, &all, error));
    TRY(list_templates(store, name, &templates, error));
    TRY(measure_folders(templates, &of_templates, error));
    thaw_space measured = {
        .size = sizeof measured,
        .templates = (uint32_t)strings_count(CONST_STRINGS(templates)),
        .used_bytes = all.used_bytes,
        .own_bytes = all.own_bytes,
        .prunable_bytes = of_templates.own_bytes,
    };
    return API_WRITE(space, &measured, error);
}

int32_t thaw_store_prune(thaw_store *store, thaw_error *error)
{
    AUTO_STRINGS char **templates = NULL;
    staging_collect_leftovers(store);
    TRY(list_templates(store, NULL, &templates, error));
    for (size_t i = 0; templates && templates[i]; i++)
        TRY(store_discard(store, templates[i], error));
    return THAW_OK;
}
