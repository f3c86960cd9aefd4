/* Tells a path from a registry reference and from a stored name. */
#include "lib/images/source.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"

#define REGISTRY_PREFIX "docker://"
#define DAEMON_PREFIX "docker-daemon:"
#define TAR_MAGIC_OFFSET 257
#define MAGIC_MAX 8

static const char *const local_prefixes[] = {"oci:", "oci-archive:", "docker-archive:", NULL};
static const char *const skopeo_prefixes[] = {REGISTRY_PREFIX, DAEMON_PREFIX,
                                              "containers-storage:", "dir:", NULL};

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

/* As in "app.tar", "app.tar.gz" and "app.tgz:1", but not "app.target". */
static bool has_archive_suffix(const char *text)
{
    static const char *const suffixes[] = {".tar", ".tgz", ".txz", ".tbz2", ".tzst"};
    for (const char *dot = text; (dot = strchr(dot, '.')); dot++) {
        size_t length = 1 + strcspn(dot + 1, ".:");
        for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
            if (length == strlen(suffixes[i]) && strncasecmp(dot, suffixes[i], length) == 0)
                return true;
        }
    }
    return false;
}

/* A mistyped path must not fetch a stranger's image, so this takes a tag, a digest or a host. */
static bool is_reference(const char *text)
{
    size_t first_part = strcspn(text, "/");
    bool has_host = (text[first_part] == '/' && memchr(text, '.', first_part)) ||
                    after_prefix(text, (const char *const[]){"localhost/", NULL});
    return !strchr("./~-", text[0]) && !has_archive_suffix(text) && (has_host || strchr(text, ':'));
}

static bool starts_like_archive(int fd)
{
    static const struct {
        uint64_t offset;
        const char *bytes;
    } magics[] = {{TAR_MAGIC_OFFSET, "ustar"},
                  {0, "\x1f\x8b"},
                  {0, "\x28\xb5\x2f\xfd"},
                  {0, "\3757zXZ"},
                  {0, "BZh"}};
    for (size_t i = 0; i < COUNT_OF(magics); i++) {
        char found[MAGIC_MAX];
        size_t length = strlen(magics[i].bytes);
        if (io_read_at(fd, found, length, magics[i].offset) &&
            memcmp(found, magics[i].bytes, length) == 0)
            return true;
    }
    return false;
}

/* False for a folder or a program that merely has an image's name, as "nginx" for "nginx:1.27". */
static bool may_have_tags(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !(S_ISDIR(status.st_mode) || S_ISREG(status.st_mode)))
        return true;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return true;
    return S_ISDIR(status.st_mode) ? image_directory_is_layout(fd) : starts_like_archive(fd);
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

/* In NAME:TAG@DIGEST the digest decides, and skopeo refuses to have both. */
static void drop_tag_before_digest(char *reference)
{
    char *name = (char *)after_prefix(reference,
                                      (const char *const[]){REGISTRY_PREFIX, DAEMON_PREFIX, NULL});
    char *digest = name ? strchr(name, '@') : NULL;
    char *tag = digest ? memrchr(name, ':', digest - name) : NULL;
    if (tag && !memchr(tag, '/', digest - tag))
        memmove(tag, digest, strlen(digest) + 1);
}

static int32_t settle_on_skopeo(struct image_source *source, const char *prefix, const char *text)
{
    settle(source, SOURCE_SKOPEO, prefix, text);
    drop_tag_before_digest(source->place);
    return THAW_OK;
}

int32_t image_source_parse(const thaw_store *store, const char *text, struct image_source *source,
                           thaw_error *error)
{
    if (!text || !*text)
        return fail_invalid(error, "the source may not be empty");
    const char *name = after_prefix(text, (const char *const[]){STORED_PREFIX, NULL});
    const char *path = after_prefix(text, local_prefixes);
    source->tag = "";
    if (strcmp(text, "-") == 0)
        return settle(source, SOURCE_STDIN, "", "");
    if (name)
        return settle(source, SOURCE_STORED, "", name);
    if (after_prefix(text, skopeo_prefixes))
        return settle_on_skopeo(source, "", text);
    if (is_stored(store, text) && may_exist(text))
        return fail_invalid(
            error, "that is both a path and a stored name; write ./%s or " STORED_PREFIX "%s", text,
            text);
    if (is_stored(store, text))
        return settle(source, SOURCE_STORED, "", text);
    if (after_prefix(text, (const char *const[]){"http://", "https://", NULL}))
        return fail_invalid(
            error, "it is a URL; write a registry's image as HOST/NAME:TAG, or download the "
                   "archive first");
    bool may_pull = !path && is_reference(text);
    if (find_path(path ? path : text, source) &&
        (!may_pull || !*source->tag || may_have_tags(source->place)))
        return THAW_OK;
    if (may_pull)
        return settle_on_skopeo(source, REGISTRY_PREFIX, text);
    return fail(error, THAW_E_NOT_FOUND,
                "there is no such file or stored image; for a registry's, add a tag or start "
                "with " REGISTRY_PREFIX);
}
