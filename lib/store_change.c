/* Changes to stored state that need no VM. Most only link layers and write a state file. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/string_list.h"
#include "lib/store.h"
#include "lib/template.h"
#include "snapshot/export.h"

int32_t thaw_store_lock(thaw_store *store, const char *name, int64_t timeout_ms, int32_t *fd,
                        thaw_error *error)
{
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    if (!name || strcmp(name, DEFAULT_IMAGE) != 0)
        TRY(entry_take(store, name, deadline_after_ms(timeout_ms), &entry, error));
    *fd = take_fd(&entry.lock);
    return THAW_OK;
}

int32_t thaw_store_remove(thaw_store *store, const char *name, int64_t timeout_ms,
                          thaw_error *error)
{
    path_t path;
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    if (!name || strcmp(name, DEFAULT_IMAGE) != 0)
        TRY(entry_take(store, name, deadline_after_ms(timeout_ms), &entry, error));
    TRY(store_discard(store, path_format(path, "%s/templates/%s", store->path, name), error));
    return store_discard(store, path_format(path, "%s/names/%s", store->path, name), error);
}

static int32_t copy_sandbox(thaw_store *store, const char *sandbox, const char *name, bool is_fork,
                            int64_t timeout_ms, thaw_error *error)
{
    AUTO_CLOSE_ENTRY struct entry source_entry = ENTRY_NONE;
    AUTO_CLOSE_ENTRY struct entry fork_entry = ENTRY_NONE;
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    AUTO_RELEASE struct snapshot *source = NULL;
    AUTO_RELEASE struct snapshot *copy = NULL;
    TRY(store_check_new_name(store, name, error));
    TRY(entry_take_sandbox(store, sandbox, deadline_after_ms(timeout_ms), &source_entry, error));
    TRY(entry_open(&source_entry, sandbox, STATE_FILE, &source, error));

    /* Nobody else has this snapshot, so its metadata can be edited in place. */
    char ***metadata = &source->manifest.metadata;
    if (!is_fork)
        metadata_drop(*metadata, KEY_SETTING_PREFIX);
    else if (!strings_set(metadata, KEY_SETTING_PREFIX SETTING_IS_COPY, "1"))
        return fail_no_memory(error);
    TRY(staging_open(store, &staging, error));
    TRY(snapshot_copy(source, snapshot_metadata(source), &staging.layers.shelf, &copy, error));
    return staging_publish(store, &staging, copy, name, is_fork ? &fork_entry : NULL, error);
}

int32_t thaw_store_snapshot(thaw_store *store, const char *sandbox, const char *name,
                            int64_t timeout_ms, thaw_error *error)
{
    return copy_sandbox(store, sandbox, name, false, timeout_ms, error);
}

int32_t thaw_store_fork(thaw_store *store, const char *sandbox, const char *name,
                        int64_t timeout_ms, thaw_error *error)
{
    return copy_sandbox(store, sandbox, name, true, timeout_ms, error);
}

/* The sandbox keeps its own settings and labels, as far as they can still be read. */
static bool keep_own_metadata(const struct entry *entry, char ***metadata)
{
    static const char *const prefixes[] = {KEY_SETTING_PREFIX, KEY_LABEL_PREFIX};
    struct manifest present = {0};
    bool is_whole = true;
    snapshot_peek(entry->directory, STATE_FILE, &present, NULL);
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        metadata_drop(*metadata, prefixes[i]);
        is_whole &=
            metadata_select(metadata, CONST_STRINGS(present.metadata), prefixes[i], prefixes[i]);
    }
    manifest_close(&present);
    return is_whole && strings_set(metadata, KEY_SETTING_PREFIX SETTING_IS_COPY, "1");
}

int32_t thaw_store_reset(thaw_store *store, const char *sandbox, const char *snapshot,
                         int64_t timeout_ms, thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    AUTO_RELEASE struct snapshot *target = NULL;
    AUTO_RELEASE struct snapshot *copy = NULL;
    if (snapshot)
        TRY(store_load(store, snapshot, deadline, &target, error));
    TRY(entry_take_sandbox(store, sandbox, deadline, &entry, error));
    if (!snapshot)
        TRY(entry_open(&entry, sandbox, ORIGIN_FILE, &target, error));
    if (!target->manifest.machine)
        return fail(error, THAW_E_INVALID, "'%s' is an image, and a reset needs a snapshot",
                    snapshot);
    if (!keep_own_metadata(&entry, &target->manifest.metadata))
        return fail_no_memory(error);

    struct host_shelf layers = directory_shelf(entry.directory);
    int32_t status = snapshot_copy(target, snapshot_metadata(target), &layers.shelf, &copy, error);
    if (status == THAW_OK)
        status = snapshot_write(copy, entry.directory, STATE_FILE, error);
    entry_sweep(&entry);
    return status;
}

static int32_t write_export(const struct manifest *manifest, const char *path, thaw_error *error)
{
    path_t draft;
    path_format(draft, "%s.%" PRIx64 ".part", path, random_id());
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return fail_errno(error, "cannot write %s", path);
    int32_t status = export_write(manifest, fd, error);
    if (status == THAW_OK && (fsync(fd) != 0 || rename(draft, path) != 0))
        status = fail_errno(error, "cannot write %s", path);
    if (status != THAW_OK)
        unlink(draft);
    return status;
}

int32_t thaw_store_export(thaw_store *store, const char *name, const char *path, int64_t timeout_ms,
                          thaw_error *error)
{
    AUTO_RELEASE struct snapshot *snapshot = NULL;
    struct stat status;
    if (!path || !*path || (stat(path, &status) == 0 && !S_ISREG(status.st_mode)))
        return fail(error, THAW_E_INVALID, "an export must go to a regular file");
    TRY(store_load(store, name, deadline_after_ms(timeout_ms), &snapshot, error));
    metadata_drop(snapshot->manifest.metadata, KEY_SETTING_PREFIX);
    store_progress(store, "exporting '%s'", name);
    return write_export(&snapshot->manifest, path, error);
}

static int32_t read_export(const char *path, struct shelf *shelf, struct snapshot *snapshot,
                           thaw_error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail_errno(error, "cannot open it");
    TRY(export_read(&snapshot->manifest, fd, shelf, error));
    if (snapshot->manifest.cpus > 0 && !snapshot->manifest.machine)
        return fail(error, THAW_E_CORRUPT, "it holds memory, but no machine");
    metadata_drop(snapshot->manifest.metadata, KEY_SETTING_PREFIX);
    return snapshot_seal(snapshot, error);
}

int32_t thaw_store_import(thaw_store *store, const char *path, const char *name, thaw_error *error)
{
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    AUTO_RELEASE struct snapshot *snapshot = snapshot_new();
    if (!snapshot)
        return fail_no_memory(error);
    if (!path)
        return fail(error, THAW_E_INVALID, "an import needs a file");
    TRY(store_check_new_name(store, name, error));
    TRY(staging_open(store, &staging, error));
    TRY(error_prefix(error, read_export(path, &staging.layers.shelf, snapshot, error),
                     "cannot import %s", path));
    return staging_publish(store, &staging, snapshot, name, NULL, error);
}
