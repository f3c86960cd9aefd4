/* Tells a path from a registry reference and from a stored name. */
#include "lib/image_source.h"

#include <string.h>

#define STORED_PREFIX "thaw:"
#define REGISTRY_PREFIX "docker://"

static const char *const local_prefixes[] = {"oci:", "oci-archive:", "docker-archive:", NULL};
static const char *const skopeo_prefixes[] = {
    REGISTRY_PREFIX, "docker-daemon:", "containers-storage:", "dir:", NULL};

/* What follows the prefix that `text` has, or NULL. */
static const char *after_prefix(const char *text, const char *const *prefixes)
{
    for (; *prefixes; prefixes++) {
        if (strncmp(text, *prefixes, strlen(*prefixes)) == 0)
            return text + strlen(*prefixes);
    }
    return NULL;
}

static bool may_exist(const char *path)
{
    return access(path, F_OK) == 0 || errno == EACCES;
}

/* "PATH" or "PATH:TAG", where either may hold colons. */
static bool find_path(const char *text, struct image_source *source)
{
    path_format(source->place, "%s", text);
    while (!may_exist(source->place)) {
        char *colon = strrchr(source->place, ':');
        if (!colon)
            return false;
        *colon = '\0';
        source->tag = text + (colon - source->place) + 1;
    }
    source->kind = SOURCE_PATH;
    return true;
}

/* A mistyped path must not fetch a stranger's image, so this takes a tag, a digest or a host. */
static bool is_reference(const char *text)
{
    size_t first_part = strcspn(text, "/");
    bool has_host = text[first_part] == '/' && memchr(text, '.', first_part);
    bool is_file = strstr(text, ".tar") || strstr(text, ".tgz");
    return !strchr("./~-", text[0]) && !is_file && (has_host || strchr(text, ':'));
}

static bool is_stored(const thaw_store *store, const char *name)
{
    return store_check_new_name(store, name, NULL) == THAW_E_EXISTS;
}

static int32_t settle(struct image_source *source, uint32_t kind, const char *prefix,
                      const char *text)
{
    *source = (struct image_source){.kind = kind, .tag = ""};
    path_format(source->place, "%s%s", prefix, text);
    return THAW_OK;
}

int32_t image_source_parse(const thaw_store *store, const char *text, struct image_source *source,
                           thaw_error *error)
{
    if (!text || !*text)
        return fail(error, THAW_E_INVALID, "the source may not be empty");
    const char *name = after_prefix(text, (const char *const[]){STORED_PREFIX, NULL});
    const char *path = after_prefix(text, local_prefixes);
    source->tag = "";
    if (strcmp(text, "-") == 0)
        return settle(source, SOURCE_STDIN, "", "");
    if (name)
        return settle(source, SOURCE_STORED, "", name);
    if (after_prefix(text, skopeo_prefixes))
        return settle(source, SOURCE_SKOPEO, "", text);
    if (is_stored(store, text) && may_exist(text))
        return fail(error, THAW_E_INVALID,
                    "that is both a path and a stored name; write ./%s or " STORED_PREFIX "%s",
                    text, text);
    if (is_stored(store, text))
        return settle(source, SOURCE_STORED, "", text);
    if (find_path(path ? path : text, source))
        return THAW_OK;
    if (!path && is_reference(text))
        return settle(source, SOURCE_SKOPEO, REGISTRY_PREFIX, text);
    return fail(error, THAW_E_NOT_FOUND,
                "there is no such file or stored image; for a registry's, add a tag or start "
                "with " REGISTRY_PREFIX);
}
