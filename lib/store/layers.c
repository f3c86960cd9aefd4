#include "lib/store/layers.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/string_list.h"
#include "base/utf8.h"

#define WORD_FORM "0123456789abcdef-01234567"
#define WORD_LENGTH (sizeof WORD_FORM - 1)
#define SPACES " \t\r\n"

/* Gets each layer that a state file names, unopened, and the directory where it should be. */
struct layer_visitor {
    void (*visit)(struct layer_visitor *visitor, int directory, struct layer layer);
};

/* Whatever is unreadable, or is removed meanwhile, just has no layers to offer. */
static void visit_directory(const char *path, struct layer_visitor *visitor)
{
    static const char *const files[] = {STATE_FILE, ORIGIN_FILE};
    AUTO_CLOSE int directory = open(path, O_DIRECTORY | O_CLOEXEC);
    for (size_t file = 0; directory >= 0 && file < COUNT_OF(files); file++) {
        struct manifest manifest = {0};
        bool is_readable = snapshot_peek(directory, files[file], &manifest, NULL) == THAW_OK;
        for (uint32_t i = 0; is_readable && i < manifest.volume_count; i++) {
            for (uint32_t j = 0; j < manifest.volumes[i].layer_count; j++)
                visitor->visit(visitor, directory, manifest.volumes[i].layers[j]);
        }
        manifest_close(&manifest);
    }
}

static void visit_name(const thaw_store *store, const char *name, struct layer_visitor *visitor)
{
    path_t path;
    visit_directory(path_format(path, "%s/names/%s", store->path, name), visitor);
}

static void visit_templates(const thaw_store *store, const char *name,
                            struct layer_visitor *visitor)
{
    path_t folder;
    path_t path;
    path_format(folder, "%s/templates/%s", store->path, name);
    AUTO_STRINGS char **keys = list_directory(AT_FDCWD, folder);
    for (size_t i = 0; keys && keys[i]; i++)
        visit_directory(path_format(path, "%s/%s", folder, keys[i]), visitor);
}

static int32_t visit_store(const thaw_store *store, struct layer_visitor *visitor,
                           thaw_error *error)
{
    AUTO_STRINGS char **names = NULL;
    TRY(store_list_names(store, &names, error));
    for (size_t i = 0; names[i]; i++) {
        visit_name(store, names[i], visitor);
        visit_templates(store, names[i], visitor);
    }
    return THAW_OK;
}

/* The descriptor needs closing either way. */
static bool open_if_sound(int directory, struct layer *layer)
{
    return snapshot_open_layer(directory, layer, NULL) == THAW_OK &&
           !layer_is_marked_damaged(layer);
}

struct word {
    char text[WORD_LENGTH + 1];
};

static struct word word_for(const struct layer *layer, const struct layer_note *note)
{
    struct word word;
    snprintf(word.text, sizeof word.text, "%016" PRIx64 "-%08" PRIx32, layer->id, note->table_crc);
    return word;
}

struct lister {
    struct layer_visitor visitor;
    struct buffer words; /* an array of them */
};

static void list_layer(struct layer_visitor *visitor, int directory, struct layer layer)
{
    struct layer_note note;
    if (open_if_sound(directory, &layer) && layer_describe(&layer, &note, NULL) == THAW_OK) {
        struct word word = word_for(&layer, &note);
        buffer_add(&CONTAINER_OF(visitor, struct lister, visitor)->words, &word, sizeof word);
    }
    close_fd(&layer.fd);
}

static int by_text(const void *one, const void *other)
{
    return strcmp(one, other);
}

/* Sorted, and each only once. NULL when memory runs out. */
static char *as_lines(struct buffer *found)
{
    struct word *words = (struct word *)found->data;
    size_t count = found->length / sizeof *words;
    struct buffer text = {.failed = found->failed};
    if (count > 0)
        qsort(words, count, sizeof *words, by_text);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || by_text(&words[i - 1], &words[i]) != 0)
            buffer_print(&text, "%s\n", words[i].text);
    }
    return buffer_take_text(&text);
}

static int32_t visit_chosen(thaw_store *store, const char *const *names,
                            struct layer_visitor *visitor, thaw_error *error)
{
    for (size_t i = 0; names[i]; i++) {
        AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
        if (strcmp(names[i], DEFAULT_IMAGE) == 0) {
            visit_templates(store, names[i], visitor); /* which is where that image is kept */
            continue;
        }
        TRY(entry_find(store, names[i], &entry, error));
        visit_name(store, names[i], visitor);
    }
    return THAW_OK;
}

int32_t thaw_store_layers(thaw_store *store, const char *const *names, char **list,
                          thaw_error *error)
{
    struct lister lister = {.visitor.visit = list_layer};
    int32_t status = names ? visit_chosen(store, names, &lister.visitor, error)
                           : visit_store(store, &lister.visitor, error);
    if (status == THAW_OK && !(*list = as_lines(&lister.words)))
        status = fail_no_memory(error);
    buffer_free(&lister.words);
    return status;
}

static bool is_word(const char *text, size_t length)
{
    for (size_t i = 0; i < MIN(length, WORD_LENGTH); i++) {
        if (WORD_FORM[i] == '-' ? text[i] != '-' : !isxdigit((unsigned char)text[i]))
            return false;
    }
    return length == WORD_LENGTH;
}

int32_t layers_choose(struct stream_layers *list, const char *except, thaw_error *error)
{
    struct word words[STREAM_LAYERS_MAX];
    for (uint32_t i = 0; i < list->count; i++) {
        words[i] = word_for(list->items[i].layer, &list->items[i].note);
        list->items[i].note.flags |= LAYER_IS_SENT;
    }
    const char *rest = except ? except + utf8_bom_length(except, strlen(except)) : "";
    for (; *(rest += strspn(rest, SPACES)); rest += WORD_LENGTH) {
        if (!is_word(rest, strcspn(rest, SPACES))) {
            char shown[2 * WORD_LENGTH];
            snprintf(shown, sizeof shown, "%.*s", (int)strcspn(rest, "\r\n"), rest);
            return fail_invalid(error,
                                "the list of layers has '%s', which 'thaw layers' never says",
                                text_make_one_line(shown));
        }
        for (uint32_t i = 0; i < list->count; i++) {
            if (strncasecmp(rest, words[i].text, WORD_LENGTH) == 0)
                list->items[i].note.flags &= ~(uint32_t)LAYER_IS_SENT;
        }
    }
    return THAW_OK;
}

struct borrower {
    struct layer_visitor visitor;
    struct stream_layers *list;
    struct layer_directory *layers;
};

static void borrow_layer(struct layer_visitor *visitor, int directory, struct layer layer)
{
    struct borrower *borrower = CONTAINER_OF(visitor, struct borrower, visitor);
    for (uint32_t i = 0; i < borrower->list->count; i++) {
        struct stream_layer *wanted = &borrower->list->items[i];
        if (wanted->layer->id != layer.id || wanted->layer->fd >= 0)
            continue;
        if (open_if_sound(directory, &layer) && stream_layer_is(wanted, &layer) &&
            borrower->layers->adopt(borrower->layers, &layer))
            wanted->layer->fd = take_fd(&layer.fd);
        close_fd(&layer.fd);
    }
}

int32_t layers_borrow(const thaw_store *store, struct stream_layers *list,
                      struct layer_directory *layers, thaw_error *error)
{
    struct borrower borrower = {{borrow_layer}, list, layers};
    return list->count > 0 ? visit_store(store, &borrower.visitor, error) : THAW_OK;
}
