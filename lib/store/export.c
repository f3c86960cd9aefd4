/* Moves stored state out to a file or a stream, and back in. */
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "lib/store/layers.h"
#include "snapshot/export.h"

/* A nameless file leaves nothing behind, however the process ends. NFS, for one, has none. */
static int create_draft(const char *draft, bool *has_name)
{
    path_t folder;
    unlink(draft);
    int fd = open(dirname(path_format(folder, "%s", draft)), O_TMPFILE | O_WRONLY | O_CLOEXEC,
                  S_IRUSR | S_IWUSR);
    *has_name = fd < 0;
    return *has_name ? open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR) : fd;
}

static int32_t write_export(const struct manifest *manifest, const char *path, thaw_error *error)
{
    path_t draft;
    bool has_name;
    AUTO_CLOSE int fd = create_draft(path_format(draft, "%s.%d.part", path, gettid()), &has_name);
    if (fd < 0)
        return fail_errno(error, "cannot write %s", path);
    int32_t status = export_write(manifest, fd, error);
    /* A link cannot replace a file, so the last step is a rename either way. */
    if (status == THAW_OK &&
        (fsync(fd) != 0 || (!has_name && !link_open_file(fd, AT_FDCWD, draft)) ||
         rename(draft, path) != 0))
        status = fail_errno(error, "cannot write %s", path);
    if (status != THAW_OK)
        unlink(draft);
    return status;
}

static int32_t reduce_to_image(struct manifest *manifest, thaw_error *error)
{
    if (manifest->volume_count <= FIRST_DISK_VOLUME)
        return fail_invalid(error, "it has no disk");
    volume_close(&manifest->volumes[MEMORY_VOLUME]);
    manifest->cpus = 0;
    return THAW_OK;
}

static int32_t export_name(thaw_store *store, const char *name, const char *path, bool with_memory,
                           int64_t timeout_ms, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *snapshot = NULL;
    struct stat status;
    if (!path || !*path || (stat(path, &status) == 0 && !S_ISREG(status.st_mode)))
        return fail_invalid(error, "an export must go to a regular file");
    TRY((with_memory ? store_load : store_load_disks)(store, name, deadline_after_ms(timeout_ms),
                                                      &snapshot, error));
    /* Nobody else has this snapshot, so it can be edited in place. */
    struct manifest *manifest = &snapshot->manifest;
    if (!settings_filter(&manifest->metadata, ON_EXPORT))
        return fail_no_memory(error);
    if (!with_memory)
        TRY(error_prefix(error, reduce_to_image(manifest, error), "cannot export '%s'", name));
    store_progress(store, "exporting '%s'", name);
    int32_t written = write_export(manifest, path, error);
    return written == THAW_E_CORRUPT ? error_prefix(error, written, "cannot export '%s'", name)
                                     : written;
}

int32_t thaw_store_export(thaw_store *store, const char *name, const char *path, int64_t timeout_ms,
                          thaw_error *error)
{
    return export_name(store, name, path, true, timeout_ms, error);
}

int32_t thaw_store_export_disks(thaw_store *store, const char *name, const char *path,
                                int64_t timeout_ms, thaw_error *error)
{
    return export_name(store, name, path, false, timeout_ms, error);
}

int32_t thaw_store_send(thaw_store *store, const char *name, const char *except, uint32_t flags,
                        thaw_write_fn write, void *context, int64_t timeout_ms, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *snapshot = NULL;
    struct stream_layers list;
    if (!write || (flags & ~(uint32_t)(THAW_SEND_STATE_ONLY | THAW_SEND_UNCOMPRESSED)))
        return fail_invalid(error, "sending needs a function to write to, and known flags");
    TRY(store_load(store, name, deadline_after_ms(timeout_ms), &snapshot, error));
    struct manifest *manifest = &snapshot->manifest;
    if (!settings_filter(&manifest->metadata, ON_EXPORT))
        return fail_no_memory(error);
    TRY(stream_plan(&list, manifest, error));
    if (!(flags & THAW_SEND_STATE_ONLY))
        TRY(layers_choose(&list, except, error));
    struct byte_stream to = {.write = write, .context = context};
    int32_t status =
        export_write_stream(manifest, &list, to, !(flags & THAW_SEND_UNCOMPRESSED), error);
    return error_prefix(error, status, "cannot send '%s'", name);
}

/* A file, or else a stream. */
struct arrival {
    const char *path;
    struct byte_stream stream;
    bool is_isolated;
};

static int32_t read_file(const char *path, struct manifest *manifest,
                         struct layer_directory *layers, thaw_error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail_errno(error, "cannot open it");
    return export_read(manifest, fd, layers, error);
}

static int32_t read_stream(const thaw_store *store, const struct arrival *arrival,
                           struct manifest *manifest, struct layer_directory *layers,
                           thaw_error *error)
{
    AUTO_CLOSE_EXPORT struct export_reader reader = {0};
    TRY(export_open(&reader, arrival->stream, manifest, error));
    TRY(arrival->is_isolated ? export_isolate(&reader, error)
                             : layers_borrow(store, &reader.list, layers, error));
    return export_read_rest(&reader, layers, error);
}

static int32_t read_arrival(const thaw_store *store, const struct arrival *arrival,
                            struct layer_directory *layers, struct snapshot *snapshot,
                            thaw_error *error)
{
    struct manifest *manifest = &snapshot->manifest;
    TRY(arrival->path ? read_file(arrival->path, manifest, layers, error)
                      : read_stream(store, arrival, manifest, layers, error));
    if (manifest_lacks_memory(manifest))
        return fail(error, THAW_E_CORRUPT, "it holds memory, but no machine");
    if (!settings_filter(&manifest->metadata, ON_EXPORT))
        return fail_no_memory(error);
    return snapshot_seal(snapshot, error);
}

static int32_t store_arrival(thaw_store *store, const struct arrival *arrival, const char *name,
                             thaw_error *error)
{
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    AUTO_RELEASE struct snapshot *snapshot = snapshot_new();
    if (!snapshot)
        return fail_no_memory(error);
    TRY(store_check_new_name(store, name, error));
    TRY(staging_open(store, &staging, error));
    int32_t status = read_arrival(store, arrival, &staging.layers.base, snapshot, error);
    if (status != THAW_OK)
        return arrival->path ? error_prefix(error, status, "cannot import %s", arrival->path)
                             : error_prefix(error, status, "cannot receive '%s'", name);
    return staging_publish(store, &staging, snapshot, name, NULL, error);
}

int32_t thaw_store_import(thaw_store *store, const char *path, const char *name, thaw_error *error)
{
    if (!path)
        return fail_invalid(error, "an import needs a file");
    return store_arrival(store, &(struct arrival){.path = path}, name, error);
}

int32_t thaw_store_receive(thaw_store *store, const char *name, uint32_t flags, thaw_read_fn read,
                           void *context, thaw_error *error)
{
    if (!read || (flags & ~(uint32_t)THAW_RECEIVE_ISOLATED))
        return fail_invalid(error, "receiving needs a function to read from, and known flags");
    struct arrival arrival = {.stream = {.read = read, .context = context},
                              .is_isolated = flags & THAW_RECEIVE_ISOLATED};
    return store_arrival(store, &arrival, name, error);
}
