/* Finds and locks the store's names. */
#include <fcntl.h>
#include <sys/file.h>

#include "base/string_list.h"
#include "lib/host/lock.h"
#include "lib/store/store.h"

int32_t entry_find(const thaw_store *store, const char *name, struct entry *entry,
                   thaw_error *error)
{
    path_t path;
    TRY(store_check_name(name, error));
    *entry = ENTRY_NONE;
    entry->directory =
        open(path_format(path, "%s/names/%s", store->path, name), O_DIRECTORY | O_CLOEXEC);
    if (entry->directory < 0 && errno == ENOENT)
        return fail(error, THAW_E_NOT_FOUND, "there is no sandbox, snapshot or image named '%s'",
                    name);
    if (entry->directory < 0)
        return fail_errno(error, "cannot open %s", path);
    entry->lock = openat(entry->directory, "lock", O_RDWR | O_CLOEXEC);
    if (entry->lock < 0 && errno != ENOENT) {
        entry_close(entry);
        return fail_errno(error, "cannot open %s/lock", path);
    }
    return THAW_OK;
}

static int32_t fail_in_use(const thaw_store *store, const char *name, thaw_error *error)
{
    path_t path;
    struct lock_holder holder;
    if (error &&
        lock_holder_find(path_format(path, "%s/names/%s/lock", store->path, name), &holder))
        return fail(error, THAW_E_TIMEOUT, "the sandbox '%s' is in use by process %d (%s)", name,
                    holder.pid, holder.command);
    return fail(error, THAW_E_TIMEOUT, "the sandbox '%s' is in use", name);
}

int32_t entry_take(const thaw_store *store, const char *name, deadline_t deadline,
                   struct entry *entry, thaw_error *error)
{
    path_t path;
    for (;;) {
        TRY(entry_find(store, name, entry, error));
        if (entry->lock < 0)
            return THAW_OK;
        bool is_ours = lock_file(entry->lock, deadline);
        /* Whoever held the lock before may have removed it. */
        if (is_ours &&
            is_same_file(entry->lock, path_format(path, "%s/names/%s/lock", store->path, name)))
            return THAW_OK;
        int cause = errno;
        entry_close(entry);
        errno = cause;
        if (!is_ours && errno == ETIMEDOUT)
            return fail_in_use(store, name, error);
        if (!is_ours)
            return fail_errno(error, "cannot lock the sandbox '%s'", name);
    }
}

int32_t entry_take_sandbox(const thaw_store *store, const char *name, deadline_t deadline,
                           struct entry *entry, thaw_error *error)
{
    bool is_default = name && strcmp(name, DEFAULT_IMAGE) == 0;
    if (!is_default)
        TRY(entry_take(store, name, deadline, entry, error));
    if (is_default || entry->lock < 0)
        return fail_invalid(error, "'%s' is an image or a snapshot, and not a sandbox", name);
    return THAW_OK;
}

void entry_close(struct entry *entry)
{
    int saved = errno;
    /* A child that the caller is forking would otherwise keep the lock with its copy. */
    if (entry->lock >= 0)
        flock(entry->lock, LOCK_UN);
    close_fd(&entry->lock);
    close_fd(&entry->directory);
    errno = saved;
}

int32_t entry_load_settings(const struct entry *entry, struct settings *settings, thaw_error *error)
{
    __attribute__((cleanup(manifest_close))) struct manifest state = {0};
    TRY(snapshot_peek(entry->directory, STATE_FILE, &state, error));
    return settings_load(settings, CONST_STRINGS(state.metadata), ON_OPEN) ? THAW_OK
                                                                           : fail_no_memory(error);
}

bool manifest_uses_file(const struct manifest *manifest, const char *file)
{
    path_t name;
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        for (uint32_t j = 0; j < manifest->volumes[i].layer_count; j++) {
            if (strcmp(file, layer_name(name, &manifest->volumes[i].layers[j])) == 0)
                return true;
        }
    }
    return false;
}

void entry_sweep(const struct entry *entry)
{
    struct manifest state = {0};
    struct manifest origin = {0};
    char **files = NULL;
    if (snapshot_peek(entry->directory, STATE_FILE, &state, NULL) == THAW_OK &&
        (entry->lock < 0 || snapshot_peek(entry->directory, ORIGIN_FILE, &origin, NULL) == THAW_OK))
        files = list_directory(entry->directory, ".");
    for (size_t i = 0; files && files[i]; i++) {
        if (strchr(files[i], '.') && !manifest_uses_file(&state, files[i]) &&
            !manifest_uses_file(&origin, files[i]))
            unlinkat(entry->directory, files[i], 0);
    }
    strings_free(files);
    manifest_close(&state);
    manifest_close(&origin);
}
