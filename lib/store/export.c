/* Moves stored state out to a file, and back in. */
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "lib/store/store.h"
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

static int32_t read_export(const char *path, struct layer_directory *layers,
                           struct snapshot *snapshot, thaw_error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail_errno(error, "cannot open it");
    TRY(export_read(&snapshot->manifest, fd, layers, error));
    if (manifest_lacks_memory(&snapshot->manifest))
        return fail(error, THAW_E_CORRUPT, "it holds memory, but no machine");
    if (!settings_filter(&snapshot->manifest.metadata, ON_EXPORT))
        return fail_no_memory(error);
    return snapshot_seal(snapshot, error);
}

int32_t thaw_store_import(thaw_store *store, const char *path, const char *name, thaw_error *error)
{
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    AUTO_RELEASE struct snapshot *snapshot = snapshot_new();
    if (!snapshot)
        return fail_no_memory(error);
    if (!path)
        return fail_invalid(error, "an import needs a file");
    TRY(store_check_new_name(store, name, error));
    TRY(staging_open(store, &staging, error));
    TRY(error_prefix(error, read_export(path, &staging.layers.base, snapshot, error),
                     "cannot import %s", path));
    return staging_publish(store, &staging, snapshot, name, NULL, error);
}
