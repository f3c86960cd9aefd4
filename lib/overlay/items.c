/* The paths that an overlay's changes concern. */
#include <search.h>

#include "base/beneath.h"
#include "base/utf8.h"
#include "lib/overlay/overlay.h"
#include "wire/share.h"

#define ITEMS_MAX (1 << 20)
#define FIRST_CAPACITY 64
#define ASCII_DELETE 0x7f
#define FIRST_AFTER_CONTROLS 0xa0

static int compare_paths(const void *one, const void *other)
{
    return strcmp(((const struct item *)one)->path, ((const struct item *)other)->path);
}

struct item *item_find(const struct overlay *overlay, const char *path)
{
    struct item **place = tfind(&(struct item){.path = path}, &overlay->by_path, compare_paths);
    return place ? *place : NULL;
}

int32_t item_get(struct overlay *overlay, const char *path, struct item **item, thaw_error *error)
{
    *item = item_find(overlay, path);
    if (*item)
        return THAW_OK;
    if (overlay->count == ITEMS_MAX)
        return fail(error, THAW_E_LIMIT, "the overlay has changed more than %d paths", ITEMS_MAX);
    if (overlay->count == overlay->capacity) {
        size_t capacity = MAX(2 * overlay->capacity, FIRST_CAPACITY);
        struct item **items = reallocarray(overlay->items, capacity, sizeof(struct item *));
        if (!items)
            return fail_no_memory(error);
        overlay->items = items;
        overlay->capacity = capacity;
    }
    size_t size = strlen(path) + 1;
    AUTO_FREE struct item *made = calloc(1, sizeof *made + size);
    if (made)
        made->path = memcpy(made + 1, path, size);
    if (!made || !tsearch(made, &overlay->by_path, compare_paths))
        return fail_no_memory(error);
    *item = overlay->items[overlay->count++] = TAKE_POINTER(made);
    return THAW_OK;
}

static int compare_places(const void *one, const void *other)
{
    return compare_paths(*(struct item *const *)one, *(struct item *const *)other);
}

void items_sort(struct overlay *overlay)
{
    if (overlay->count > 0)
        qsort(overlay->items, overlay->count, sizeof(struct item *), compare_places);
}

static void free_item(void *item)
{
    free(((struct item *)item)->target);
    free(item);
}

void items_free(struct overlay *overlay)
{
    tdestroy(overlay->by_path, free_item);
    free(overlay->items);
}

int32_t item_read_host(const struct overlay *overlay, struct item *item, thaw_error *error)
{
    struct stat file;
    AUTO_CLOSE int fd = open_beneath(overlay->root, item->path, O_PATH | O_NOFOLLOW, 0);
    item->host = (struct version){0};
    item->is_beyond_link = fd < 0 && errno == ELOOP;
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
        return THAW_OK;
    if (fd < 0 || fstat(fd, &file) < 0)
        return fail_on_path(overlay, "look at", item, error);
    if (!is_file_or_link(file.st_mode) && !S_ISDIR(file.st_mode))
        return THAW_OK;
    item->host_changed_ns = share_time_ns(file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    item->host = (struct version){
        .mode = file.st_mode,
        .stamp = share_stamp_of(&file, file.st_ino),
        .length = (uint64_t)file.st_size,
    };
    return THAW_OK;
}

bool item_conflicts(const struct overlay *overlay, const struct item *item)
{
    if (!is_file_or_link(item->host.mode))
        return item->has_lost_base;
    if (item->has_base)
        return item->host.stamp != item->base_stamp;
    return item->host_changed_ns >= overlay->since_ns;
}

bool is_git_directory(const char *name)
{
    return strcasecmp(name, ".git") == 0;
}

static bool is_harmless(struct utf8_character character)
{
    uint32_t code = character.code;
    return character.is_valid && code != '"' && code != '\\' && code >= ' ' &&
           (code < ASCII_DELETE || code >= FIRST_AFTER_CONTROLS);
}

void add_quoted_path(struct buffer *text, const char *path)
{
    AUTO_BUFFER struct buffer escaped = {0};
    for (size_t left = strlen(path), step; left > 0; left -= step) {
        const char *next = path + strlen(path) - left;
        struct utf8_character character = utf8_decode(next, left);
        step = is_harmless(character) ? character.length : 1;
        if (is_harmless(character))
            buffer_add(&escaped, next, step);
        else
            buffer_print(&escaped, "\\%03o", (uint8_t)*next);
    }
    text->failed |= escaped.failed;
    buffer_print(text, escaped.length == strlen(path) ? "%s" : "\"%s\"", buffer_text(&escaped));
}

int32_t fail_on_path(const struct overlay *overlay, const char *action, const struct item *item,
                     thaw_error *error)
{
    int failure = errno;
    AUTO_BUFFER struct buffer quoted = {0};
    add_quoted_path(&quoted, item->path);
    errno = failure;
    return fail_errno(error, "cannot %s %.1000s in %s", action, buffer_text(&quoted),
                      overlay->host_folder);
}
