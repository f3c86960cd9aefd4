/* Finds the image that was asked for, by its tag and by this host's platform. */
#include <stdio.h>
#include <string.h>

#include "image/artifact.h"
#include "image/layout.h"

#define OCI_MARKER "oci-layout"
#define OCI_INDEX "index.json"
#define DOCKER_INDEX "manifest.json"
#define DOCUMENTS_MAX 256
#define LIST_SIZE 1024
#define WORD_SIZE 256

struct search {
    const struct layout *layout;
    struct chosen_image *image;
    uint32_t documents_read;
    char other_platforms[LIST_SIZE];
};

static void list_add(char list[LIST_SIZE], const char *word)
{
    size_t used = strlen(list);
    snprintf(list + used, LIST_SIZE - used, "%s%s", used ? ", " : "", word);
}

/* Takes a descriptor's platform or an image's configuration. What is not stated may suit. */
static bool suits_this_host(struct search *search, const json_t *platform)
{
    char word[WORD_SIZE];
    const char *system = text_at(platform, "os"), *architecture = text_at(platform, "architecture");
    if ((!*system || strcasecmp(system, "linux") == 0) &&
        (!*architecture || strcasecmp(architecture, OWN_ARCHITECTURE) == 0 ||
         strcasecmp(architecture, OWN_MACHINE) == 0))
        return true;
    snprintf(word, sizeof word, "%.100s/%.100s", system, architecture);
    /* Attestations are listed as images for "unknown". */
    if (strcmp(system, "unknown") != 0 && !strstr(search->other_platforms, word))
        list_add(search->other_platforms, word);
    return false;
}

/* Whether it runs on every CPU of its architecture. */
static bool is_baseline(const json_t *descriptor)
{
    const char *variant = text_at(json_object_get(descriptor, "platform"), "variant");
    return !*variant || strcmp(variant, "v1") == 0 || strcmp(variant, "v8") == 0;
}

static int32_t consider_image(struct search *search, const json_t *config_descriptor,
                              json_t *layers, thaw_error *error)
{
    json_auto_t *config = NULL;
    if (!config_descriptor)
        return fail(error, THAW_E_CORRUPT, "a manifest names no configuration");
    if (manifest_is_artifact(config_descriptor, layers))
        return THAW_OK;
    TRY(error_prefix(error,
                     layout_follow_and_read(search->layout, config_descriptor, &config, error),
                     "the configuration"));
    if (json_object_get(config, "rootfs") && suits_this_host(search, config))
        *search->image = (struct chosen_image){json_incref(config), json_incref(layers)};
    return THAW_OK;
}

static int32_t search_list(struct search *search, const json_t *entries, thaw_error *error);

static int32_t consider(struct search *search, const json_t *entry, thaw_error *error)
{
    json_auto_t *document = NULL;
    const json_t *platform = json_object_get(entry, "platform");
    if (entry_is_artifact(entry) || !suits_this_host(search, platform))
        return THAW_OK;
    if (++search->documents_read > DOCUMENTS_MAX)
        return fail(error, THAW_E_LIMIT, "it has more than %d manifests to search", DOCUMENTS_MAX);
    if (json_object_get(entry, "Config"))
        return consider_image(search, json_object_get(entry, "Config"),
                              json_object_get(entry, "Layers"), error);
    TRY(error_prefix(error, layout_follow_and_read(search->layout, entry, &document, error),
                     platform ? "its linux/" OWN_ARCHITECTURE " manifest" : "a manifest"));
    if (json_object_get(document, "manifests"))
        return search_list(search, json_object_get(document, "manifests"), error);
    return consider_image(search, json_object_get(document, "config"),
                          json_object_get(document, "layers"), error);
}

static int32_t search_list(struct search *search, const json_t *entries, thaw_error *error)
{
    for (int wants_baseline = true; wants_baseline >= false; wants_baseline--) {
        for (size_t i = 0; i < json_array_size(entries) && !search->image->config; i++) {
            if (is_baseline(json_array_get(entries, i)) == wants_baseline)
                TRY(consider(search, json_array_get(entries, i), error));
        }
    }
    return THAW_OK;
}

/* Leaves out what holds no image for any platform. A damaged entry stays, to be reported. */
static json_t *without_artifacts(const struct layout *layout, const json_t *entries)
{
    json_t *images = allocated(json_array());
    struct search search = {.layout = layout};
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        struct chosen_image image = {0};
        search.image = &image;
        search.other_platforms[0] = '\0';
        if (consider(&search, entry, NULL) != THAW_OK || image.config || *search.other_platforms)
            json_array_append(images, entry);
        json_decref(image.config);
        json_decref(image.layers);
    }
    return images;
}

/* An entry's names, the fullest first, or NULL past the last. */
static const char *name_of(const json_t *entry, size_t index)
{
    static const char *const keys[] = {"io.containerd.image.name",
                                       "org.opencontainers.image.ref.name"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *name = text_at(json_object_get(entry, "annotations"), keys[i]);
        if (*name && index-- == 0)
            return name;
    }
    return json_string_value(json_array_get(json_object_get(entry, "RepoTags"), index));
}

/* Unless it must be exact, "app:1" and "1" both stand for "example.com/app:1". */
static bool has_tag(const json_t *entry, const char *tag, bool exactly)
{
    const char *name;
    for (size_t i = 0; (name = name_of(entry, i)); i++) {
        size_t start = strlen(name) - MIN(strlen(name), strlen(tag));
        if (strcmp(name + start, tag) == 0 &&
            (start == 0 || (!exactly && strchr("/:", name[start - 1]))))
            return true;
    }
    return !*tag || strcmp(tag, text_at(entry, "digest")) == 0;
}

static json_t *select_by_tag(const json_t *entries, const char *tag)
{
    json_t *selected = allocated(json_array());
    for (int exactly = true; exactly >= false && json_array_size(selected) == 0; exactly--) {
        for (size_t i = 0; i < json_array_size(entries); i++) {
            if (has_tag(json_array_get(entries, i), tag, exactly))
                json_array_append(selected, json_array_get(entries, i));
        }
    }
    return selected;
}

/* Entries of one name, or of none, are one image for several platforms. */
static bool are_one_image(const json_t *entries)
{
    const json_t *first = json_array_get(entries, 0);
    for (size_t i = 1; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *name = name_of(entry, 0), *first_name = name_of(first, 0);
        bool is_same_blob =
            json_equal(json_object_get(entry, "digest"), json_object_get(first, "digest"));
        bool is_same_name = name && first_name ? strcmp(name, first_name) == 0 : name == first_name;
        if (!is_same_blob && !(is_same_name && json_object_get(entry, "platform")))
            return false;
    }
    return true;
}

static int32_t check_selection(const json_t *entries, const json_t *selected, const char *tag,
                               thaw_error *error)
{
    char names[LIST_SIZE] = "";
    if (json_array_size(entries) == 0)
        return fail(error, THAW_E_NOT_FOUND, "it holds no image with a root file system");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *name = name_of(entry, 0) ?: text_at(entry, "digest");
        list_add(names, *name ? name : "one with no tag");
    }
    if (json_array_size(selected) == 0)
        return fail(error, THAW_E_NOT_FOUND, "it has no image tagged '%s', only: %s", tag, names);
    if (!are_one_image(selected))
        return fail_invalid(error, "it holds several images, so add :TAG for one of: %s", names);
    return THAW_OK;
}

static bool has_file(const struct layout *layout, const char *path)
{
    struct blob blob;
    return layout_open(layout, path, &blob, NULL) == THAW_OK && close(blob.fd) == 0;
}

/* Newer versions of Docker write both kinds of index, and some leave OCI's empty. */
static int32_t read_entries(const struct layout *layout, json_t **entries, thaw_error *error)
{
    json_auto_t *index = NULL;
    bool has_docker_index = has_file(layout, DOCKER_INDEX);
    if (has_file(layout, OCI_MARKER) || !has_docker_index)
        TRY(layout_read(layout, OCI_INDEX, &index, error));
    json_t *manifests = json_object_get(index, "manifests");
    if (json_array_size(manifests) == 0 && has_docker_index)
        return layout_read(layout, DOCKER_INDEX, entries, error);
    *entries = json_incref(manifests);
    return THAW_OK;
}

bool layout_holds_images(const struct layout *layout)
{
    json_auto_t *entries = NULL;
    if (has_file(layout, OCI_MARKER))
        return true;
    /* A root file system may have a manifest.json of its own. */
    if (layout_read(layout, DOCKER_INDEX, &entries, NULL) == THAW_OK)
        return json_object_get(json_array_get(entries, 0), "Config") != NULL;
    return has_file(layout, DOCKER_INDEX) && !tree_find(layout->archive, "bin", false);
}

int32_t layout_choose(const struct layout *layout, struct chosen_image *image, thaw_error *error)
{
    const char *tag = layout->job->request.tag;
    json_auto_t *listed = NULL;
    TRY(read_entries(layout, &listed, error));
    json_auto_t *entries = without_artifacts(layout, listed);
    json_auto_t *selected = select_by_tag(entries, tag);
    TRY(check_selection(entries, selected, tag, error));

    struct search search = {.layout = layout, .image = image};
    TRY(search_list(&search, selected, error));
    if (image->config)
        return THAW_OK;
    if (!*search.other_platforms)
        return fail(error, THAW_E_NOT_FOUND, "it holds no image with a root file system");
    return fail(error, THAW_E_INCOMPATIBLE, "it is for %s, and this host runs linux/%s",
                search.other_platforms, OWN_ARCHITECTURE);
}
