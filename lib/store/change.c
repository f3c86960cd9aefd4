/* Changes to stored state that need no VM. Most only link layers and write a state file. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/string_list.h"
#include "lib/store/damage.h"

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

int32_t thaw_store_rename(thaw_store *store, const char *name, const char *new_name,
                          int64_t timeout_ms, thaw_error *error)
{
    path_t from;
    path_t to;
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    if (name && strcmp(name, DEFAULT_IMAGE) == 0)
        return fail_invalid(error, "'%s' is the default image, and keeps its name", name);
    TRY(store_check_new_name(store, new_name, error));
    TRY(entry_take(store, name, deadline_after_ms(timeout_ms), &entry, error));
    /* A directory that has anything in it is never replaced. */
    if (rename(path_format(from, "%s/names/%s", store->path, name),
               path_format(to, "%s/names/%s", store->path, new_name)) != 0)
        return fail_errno(error, "cannot rename '%s' to '%s'", name, new_name);
    TRY(store_sync_folder(path_format(to, "%s/names", store->path), error));
    /* Templates that cannot follow are made again. */
    rename(path_format(from, "%s/templates/%s", store->path, name),
           path_format(to, "%s/templates/%s", store->path, new_name));
    return store_discard(store, from, error);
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
    TRY(entry_borrow(store, sandbox, deadline_after_ms(timeout_ms), &source_entry, error));
    TRY(entry_check_is_sandbox(&source_entry, sandbox, error));
    TRY(entry_open(&source_entry, sandbox, &source, error));

    /* Nobody else has this snapshot, so its metadata can be edited in place. */
    AUTO_SETTINGS struct settings settings = {.is_copy = is_fork};
    enum transition way = is_fork ? ON_STORED_FORK : ON_SNAPSHOT;
    if (!settings_load(&settings, snapshot_metadata(source), way) ||
        !settings_store(&settings, way | ON_OPEN, &source->manifest.metadata))
        return fail_no_memory(error);
    TRY(staging_open(store, &staging, error));
    TRY(snapshot_copy(source, snapshot_metadata(source), &staging.layers.base, &copy, error));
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

/* The sandbox keeps what is its own, as far as that can still be read. */
static bool keep_own_settings(const struct entry *entry, char ***metadata)
{
    AUTO_SETTINGS struct settings settings = {0};
    entry_load_settings(entry, &settings, NULL);
    settings.is_copy = true;
    return settings_load(&settings, CONST_STRINGS(*metadata), ON_STORED_RESET) &&
           settings_store(&settings, ON_OPEN, metadata);
}

static int32_t replace_state(const struct entry *entry, const struct snapshot *target,
                             thaw_error *error)
{
    AUTO_RELEASE struct snapshot *copy = NULL;
    struct host_directory layers = layers_in(entry->directory);
    int32_t status = snapshot_copy(target, snapshot_metadata(target), &layers.base, &copy, error);
    if (status == THAW_OK)
        status = snapshot_write(copy, entry->directory, STATE_FILE, error);
    entry_sweep(entry);
    return status;
}

/* Removes the layers that nothing but this volume needs, and says whether there were any. */
static bool remove_own_layers(const struct entry *entry, const struct volume *volume,
                              const struct manifest *origin, const struct manifest *target)
{
    bool has_removed = false;
    for (uint32_t i = 0; i < volume->layer_count; i++) {
        path_t name;
        struct stat file;
        layer_name(name, &volume->layers[i]);
        if (!manifest_uses_file(origin, name) && !manifest_uses_file(target, name) &&
            fstatat(entry->directory, name, &file, 0) == 0 && file.st_nlink == 1)
            has_removed |= unlinkat(entry->directory, name, 0) == 0;
    }
    return has_removed;
}

/*
 * On a full disk, what the reset would free must go first. Memory goes before the disks, so that
 * the files outlast a second failure if they can. The state file stays, and with it the settings.
 */
static int32_t free_space_and_replace_state(const struct entry *entry,
                                            const struct snapshot *target, thaw_error *error)
{
    struct manifest present = {0};
    struct manifest origin = {0};
    int32_t status = THAW_E_NO_SPACE;
    bool is_readable = snapshot_peek(entry->directory, STATE_FILE, &present, NULL) == THAW_OK &&
                       snapshot_peek(entry->directory, ORIGIN_FILE, &origin, NULL) == THAW_OK;
    for (uint32_t i = 0; is_readable && i < present.volume_count && status == THAW_E_NO_SPACE;
         i++) {
        if (remove_own_layers(entry, &present.volumes[i], &origin, &target->manifest))
            status = replace_state(entry, target, error);
    }
    manifest_close(&present);
    manifest_close(&origin);
    return status;
}

int32_t thaw_store_reset(thaw_store *store, const char *sandbox, const char *snapshot,
                         int64_t timeout_ms, thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    AUTO_LINK struct holder_link link = HOLDER_LINK_NONE;
    AUTO_RELEASE struct snapshot *target = NULL;
    if (snapshot)
        TRY(store_load(store, snapshot, deadline, &target, error));
    TRY(entry_take_or_link(store, sandbox, deadline, &entry, &link, error));
    TRY(entry_check_is_sandbox(&entry, sandbox, error));
    if (link.session >= 0)
        return holder_ask(&link,
                          (struct holder_message){.type = HOLDER_RESET_STORED, .name = snapshot},
                          deadline, error);
    entry_report_lost_holder(store, &entry, sandbox);
    if (!snapshot)
        TRY(error_prefix(error, damage_open_origin(&entry, &target, error),
                         "cannot use the state in which '%s' was made", sandbox));
    if (target->manifest.cpus == 0)
        return fail_invalid(error, "'%s' is an image, and a reset needs a snapshot", snapshot);
    if (!keep_own_settings(&entry, &target->manifest.metadata))
        return fail_no_memory(error);

    int32_t status = replace_state(&entry, target, error);
    if (status == THAW_E_NO_SPACE)
        status = free_space_and_replace_state(&entry, target, error);
    if (status == THAW_OK && manifest_lacks_memory(&target->manifest))
        store_progress(store, "only the disk of '%s' could be reset; 'thaw reboot %s' boots it",
                       sandbox, sandbox);
    return status;
}
