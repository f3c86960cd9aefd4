/* Keeps the contents of both sides in one scratch file, so that neither changes under us. */
#include <sys/sendfile.h>

#include "base/beneath.h"
#include "base/io.h"
#include "lib/overlay/overlay.h"

#define CHUNK_SIZE (32 * KIB)

int32_t spool_open(struct overlay *overlay, thaw_error *error)
{
    path_t path;
    const char *folder = getenv("TMPDIR");
    folder = folder && folder[0] == '/' ? folder : "/tmp";
    if (!mkdtemp(path_format(path, "%s/thaw-overlay-XXXXXX", folder)))
        return fail_errno(error, "cannot make a folder in %s", folder);
    path_format(overlay->scratch, "%s", path);
    overlay->spool = open(path_format(path, "%s/spool", overlay->scratch),
                          O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return overlay->spool < 0 ? fail_errno(error, "cannot make %s", path) : THAW_OK;
}

int32_t spool_add(struct overlay *overlay, const void *data, size_t length, thaw_error *error)
{
    if (!range_fits(overlay->spool_length, length, overlay->spool_limit))
        return fail(error, THAW_E_LIMIT, "the changed files hold more than %llu GiB",
                    overlay->spool_limit / GIB);
    if (!io_write_at(overlay->spool, data, length, overlay->spool_length))
        return fail_errno(error, "cannot write in %s", overlay->scratch);
    overlay->spool_length += length;
    return THAW_OK;
}

int32_t spool_host_content(struct overlay *overlay, struct item *item, thaw_error *error)
{
    char chunk[CHUNK_SIZE];
    bool is_link = S_ISLNK(item->host.mode);
    int access = is_link ? O_PATH : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    AUTO_CLOSE int fd = open_beneath(overlay->root, item->path, access | O_NOFOLLOW, 0);
    item->host.offset = overlay->spool_length;
    ssize_t count;
    do {
        count = fd < 0    ? -1
                : is_link ? readlinkat(fd, "", chunk, sizeof chunk)
                          : read(fd, chunk, sizeof chunk);
        if (count < 0)
            return fail_on_path(overlay, "read", item, error);
        TRY(spool_add(overlay, chunk, (size_t)count, error));
    } while (count > 0 && !is_link);
    item->host.length = overlay->spool_length - item->host.offset;
    return THAW_OK;
}

bool spool_copy(const struct overlay *overlay, const struct version *version, int fd)
{
    off_t offset = (off_t)version->offset;
    for (uint64_t left = version->length; left > 0;) {
        ssize_t count = sendfile(fd, overlay->spool, &offset, left);
        if (count <= 0)
            return false;
        left -= (uint64_t)count;
    }
    return true;
}

bool spool_equal(const struct overlay *overlay, const struct version *one,
                 const struct version *other)
{
    char first[CHUNK_SIZE], second[CHUNK_SIZE];
    bool is_equal = one->length == other->length;
    for (uint64_t done = 0; is_equal && done < one->length; done += CHUNK_SIZE) {
        size_t count = MIN(one->length - done, CHUNK_SIZE);
        is_equal = io_read_at(overlay->spool, first, count, one->offset + done) &&
                   io_read_at(overlay->spool, second, count, other->offset + done) &&
                   memcmp(first, second, count) == 0;
    }
    return is_equal;
}

int open_parent_beneath(int root, const char *path, const char **name)
{
    path_t component;
    int directory = open_beneath(root, ".", O_PATH | O_DIRECTORY, 0);
    for (const char *slash; directory >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        AUTO_CLOSE int parent = directory;
        path_format(component, "%.*s", (int)(slash - path), path);
        bool exists = mkdirat(parent, component, ACCESSPERMS) == 0 || errno == EEXIST;
        directory = exists ? open_beneath(parent, component, O_PATH | O_DIRECTORY, 0) : -1;
    }
    *name = path;
    return directory;
}
