#include "image/unpack.h"

#include <limits.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "image/stream.h"

struct unpacker {
    struct job *job;
    struct tree *tree;
    struct archive *archive;
    const struct stream *stream;              /* NULL for a directory */
    struct archive_entry_linkresolver *links; /* NULL for an archive */
    bool is_layer;
};

static int32_t fail_reading(const struct unpacker *unpacker, thaw_error *error)
{
    if (unpacker->stream)
        return stream_fail(unpacker->stream, error);
    const char *cause = archive_error_string(unpacker->archive);
    errno = archive_errno(unpacker->archive);
    return fail_errno(error, "%s", cause ? cause : "cannot read it");
}

static int32_t spool_content(struct unpacker *unpacker, struct node *node, thaw_error *error)
{
    struct job *job = unpacker->job;
    TRY(job_charge(job, node->size, error));
    node->offset = job->spool_end;
    job->spool_end += node->size;
    /* A file may end in a hole. */
    if (ftruncate(job->fds[IMAGE_SPOOL_FD], (off_t)job->spool_end) != 0)
        return fail_errno(error, "cannot write to the store");
    for (;;) {
        const void *data;
        size_t length;
        la_int64_t offset;
        int result = archive_read_data_block(unpacker->archive, &data, &length, &offset);
        if (result == ARCHIVE_EOF)
            return THAW_OK;
        if (result != ARCHIVE_OK)
            return fail_reading(unpacker, error);
        if (length > 0 && stream_is_padding(data))
            return fail(error, THAW_E_CORRUPT, "the archive is truncated");
        if (!range_fits((uint64_t)offset, length, node->size))
            return fail(error, THAW_E_CORRUPT, "it holds more than its stated size");
        if (!io_write_at(job->fds[IMAGE_SPOOL_FD], data, length, node->offset + (uint64_t)offset))
            return fail_errno(error, "cannot write to the store");
        job_tick(job, job->unpacked_bytes - node->size + (uint64_t)offset);
    }
}

static int32_t read_properties(struct unpacker *unpacker, struct archive_entry *entry,
                               struct properties *is, thaw_error *error)
{
    uint64_t uid = (uint64_t)archive_entry_uid(entry), gid = (uint64_t)archive_entry_gid(entry);
    if (uid >= UINT32_MAX || gid >= UINT32_MAX)
        return fail(error, THAW_E_CORRUPT, "its owner or group is out of range");
    *is = (struct properties){
        .mode = archive_entry_mode(entry) & (S_IFMT | ALLPERMS),
        .uid = (uint32_t)uid,
        .gid = (uint32_t)gid,
        .modified = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) % NS_PER_SECOND},
        .attributes = attributes_of(unpacker->job, unpacker->tree, entry),
    };
    return THAW_OK;
}

static int32_t read_node(struct unpacker *unpacker, struct archive_entry *entry, struct node *node,
                         thaw_error *error)
{
    const char *target = archive_entry_symlink(entry);
    TRY(read_properties(unpacker, entry, &node->is, error));
    switch (node->is.mode & S_IFMT) {
    case S_IFREG:
        node->size = (uint64_t)archive_entry_size(entry);
        return node->size ? spool_content(unpacker, node, error) : THAW_OK;
    case S_IFLNK:
        if (!target || !*target || strlen(target) >= PATH_MAX)
            return fail(error, THAW_E_CORRUPT, "the link's target is empty or too long");
        node->target = tree_keep_text(unpacker->tree, target);
        node->is.mode |= ACCESSPERMS;
        return THAW_OK;
    case S_IFCHR:
    case S_IFBLK:
        node->device = archive_entry_rdev(entry);
        return THAW_OK;
    case S_IFDIR:
    case S_IFIFO:
    case S_IFSOCK:
        return THAW_OK;
    default:
        return fail(error, THAW_E_CORRUPT, "it is of no known type");
    }
}

static int32_t add_entry(struct unpacker *unpacker, struct archive_entry *entry, const char *path,
                         thaw_error *error)
{
    struct node *node;
    const char *original = archive_entry_hardlink(entry);
    TRY(job_charge(unpacker->job, IMAGE_BLOCK, error));
    if (strlen(path) >= PATH_MAX)
        return fail(error, THAW_E_LIMIT, "the path is longer than %d bytes", PATH_MAX - 1);
    if (unpacker->is_layer && tree_apply_whiteout(unpacker->tree, path))
        return THAW_OK;
    if (original) {
        node = tree_find(unpacker->tree, original, false);
        if (!node || S_ISDIR(node->is.mode))
            return fail(error, THAW_E_CORRUPT,
                        "it is a hard link to '%.200s', which is not a file in the image",
                        original);
    } else {
        TRY(tree_new_node(unpacker->tree, &node, error));
        TRY(read_node(unpacker, entry, node, error));
    }
    uint32_t node_count = unpacker->tree->node_count;
    TRY(tree_put(unpacker->tree, path, node, error));
    uint32_t implied_directories = unpacker->tree->node_count - node_count;
    return job_charge(unpacker->job, implied_directories * IMAGE_BLOCK, error);
}

/* In the C locale libarchive warns of a name that is not ASCII, and keeps its bytes, as we want. */
static bool is_about_a_character_set(struct archive *archive)
{
    const char *warning = archive_error_string(archive);
    return warning && strstr(warning, "current locale");
}

static int32_t add_entries(struct unpacker *unpacker, thaw_error *error)
{
    for (;;) {
        struct archive_entry *entry, *spare;
        int result = archive_read_next_header(unpacker->archive, &entry);
        if (result == ARCHIVE_EOF)
            return THAW_OK;
        if (result != ARCHIVE_OK &&
            !(result == ARCHIVE_WARN && is_about_a_character_set(unpacker->archive)))
            return fail_reading(unpacker, error);
        if (unpacker->links) {
            archive_read_disk_descend(unpacker->archive);
            archive_entry_linkify(unpacker->links, &entry, &spare);
        }
        const char *path = archive_entry_pathname(entry);
        if (!path)
            return fail(error, THAW_E_CORRUPT, "an entry has no name");
        TRY(error_prefix(error, add_entry(unpacker, entry, path, error), "%.300s", path));
        job_tick(unpacker->job, unpacker->job->unpacked_bytes);
    }
}

int32_t unpack_archive(struct job *job, struct tree *tree, struct blob blob,
                       const char *layer_digest, thaw_error *error)
{
    __attribute__((cleanup(stream_close))) struct stream stream;
    TRY(stream_open(&stream, job, blob, layer_digest, error));
    struct unpacker unpacker = {job, tree, stream.tar, &stream, .is_layer = layer_digest != NULL};
    tree->layer++;
    TRY(add_entries(&unpacker, error));
    return stream_finish(&stream, error);
}

int32_t unpack_working_directory(struct job *job, struct tree *tree, thaw_error *error)
{
    struct unpacker unpacker = {job, tree, allocated(archive_read_disk_new()),
                                .links = allocated(archive_entry_linkresolver_new())};
    archive_entry_linkresolver_set_strategy(unpacker.links, ARCHIVE_FORMAT_TAR);
    archive_read_disk_set_symlink_physical(unpacker.archive);
    archive_read_disk_set_behavior(unpacker.archive, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
                                                         ARCHIVE_READDISK_NO_FFLAGS);
    int32_t status = archive_read_disk_open(unpacker.archive, ".") == ARCHIVE_OK
                         ? add_entries(&unpacker, error)
                         : fail_reading(&unpacker, error);
    archive_entry_linkresolver_free(unpacker.links);
    archive_read_free(unpacker.archive);
    return status;
}
