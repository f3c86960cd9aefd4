#include "image/layout.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/utf8.h"

#define DOCUMENT_MAX (16 * MIB)
#define SHA256_DIGITS 64
#define BLOB_PATH_SIZE 160

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static int open_in_archive(const struct layout *layout, const char *path, struct blob *blob)
{
    const struct node *node = tree_find(layout->archive, path, true);
    if (!node || !S_ISREG(node->is.mode)) {
        errno = ENOENT;
        return -1;
    }
    *blob = (struct blob){.offset = node->offset, .length = node->size};
    return dup(layout->job->fds[IMAGE_SPOOL_FD]);
}

int32_t layout_open(const struct layout *layout, const char *path, struct blob *blob,
                    thaw_error *error)
{
    struct blob found = {0};
    AUTO_CLOSE int fd =
        layout->archive ? open_in_archive(layout, path, &found) : layout->job->open_member(path);
    if (fd < 0 && errno == ENOENT)
        return fail(error, THAW_E_CORRUPT, "%.200s is missing", path);
    if (fd < 0 && errno == EXDEV)
        return fail(error, THAW_E_CORRUPT, "%.200s leads out of the layout", path);
    if (fd < 0 || (!layout->archive && !io_size(fd, &found.length)))
        return fail_errno(error, "cannot open %.200s", path);
    *blob = found;
    blob->fd = take_fd(&fd);
    return THAW_OK;
}

/* "blobs/sha256/HEX", "HEX.json" and "HEX.tar" name their digests, and "ID/layer.tar" does not. */
static int32_t follow_path(const struct layout *layout, const char *path, struct blob *blob,
                           thaw_error *error)
{
    char digest[BLOB_PATH_SIZE];
    const char *name = basename(path);
    TRY(layout_open(layout, path, blob, error));
    if (strspn(name, "0123456789abcdef") != SHA256_DIGITS)
        return THAW_OK;
    snprintf(digest, sizeof digest, "sha256:%.*s", SHA256_DIGITS, name);
    return blob_verify(layout->job, *blob, digest, error);
}

int32_t layout_follow(const struct layout *layout, const json_t *descriptor, struct blob *blob,
                      thaw_error *error)
{
    if (json_is_string(descriptor))
        return follow_path(layout, json_string_value(descriptor), blob, error);
    char path[BLOB_PATH_SIZE];
    const char *digest = text_at(descriptor, "digest");
    TRY(digest_check_form(digest, error));
    snprintf(path, sizeof path, "blobs/%s", digest);
    path[strcspn(path, ":")] = '/';
    TRY(layout_open(layout, path, blob, error));
    const json_t *stated_size = json_object_get(descriptor, "size");
    if (!json_is_integer(stated_size))
        return fail(error, THAW_E_CORRUPT, "its stated size is not a whole number");
    uint64_t size = (uint64_t)json_integer_value(stated_size);
    if (size != blob->length)
        return fail(error, THAW_E_CORRUPT, "%s has %" PRIu64 " bytes, but should have %" PRIu64,
                    path, blob->length, size);
    return blob_verify(layout->job, *blob, digest, error);
}

static int32_t parse(struct blob blob, json_t **document, thaw_error *error)
{
    if (blob.length > DOCUMENT_MAX)
        return fail(error, THAW_E_LIMIT, "it is larger than %llu MiB", DOCUMENT_MAX / MIB);
    AUTO_FREE char *text = allocated(calloc(1, blob.length + 1));
    if (!io_read_at(blob.fd, text, blob.length, blob.offset))
        return fail_errno(error, "cannot read it");
    size_t start = utf8_bom_length(text, blob.length);
    json_error_t problem;
    *document = json_loadb(text + start, blob.length - start, JSON_ALLOW_NUL, &problem);
    if (!*document)
        return fail(error, THAW_E_CORRUPT, "it is not JSON in UTF-8: line %d: %s", problem.line,
                    problem.text);
    return THAW_OK;
}

int32_t layout_read(const struct layout *layout, const char *path, json_t **document,
                    thaw_error *error)
{
    struct blob blob;
    TRY(layout_open(layout, path, &blob, error));
    int32_t status = parse(blob, document, error);
    close(blob.fd);
    return error_prefix(error, status, "%s", path);
}

int32_t layout_follow_and_read(const struct layout *layout, const json_t *descriptor,
                               json_t **document, thaw_error *error)
{
    struct blob blob = {.fd = -1};
    int32_t status = layout_follow(layout, descriptor, &blob, error);
    if (status == THAW_OK)
        status = parse(blob, document, error);
    close_fd(&blob.fd);
    return status;
}
