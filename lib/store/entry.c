/* Finds and locks the store's names. */
#include <fcntl.h>
#include <sys/file.h>
#include <time.h>

#include "base/string_list.h"
#include "lib/host/lock.h"
#include "lib/store/store.h"

/* How often one who waits for a sandbox looks whether it has been started meanwhile. */
#define START_CHECK_MS 50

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

int32_t entry_fail_started(const char *name, thaw_error *error)
{
    return fail(error, THAW_E_UNSUPPORTED, "the sandbox '%s' is running; run 'thaw stop %s' first",
                name, name);
}

/* False with EBUSY if a holder has it, who will not let go by waiting. */
static bool lock_unless_started(const struct entry *entry, deadline_t deadline)
{
    for (deadline_t slice = clock_now_ns();; slice = deadline_after_ms(START_CHECK_MS)) {
        if (lock_file(entry->lock, MIN(slice, deadline)))
            return true;
        if (errno != ETIMEDOUT)
            return false;
        bool is_started = holder_run_state(entry->directory) == THAW_RUN_STARTED;
        errno = is_started ? EBUSY : ETIMEDOUT;
        if (is_started || slice >= deadline)
            return false;
    }
}

static int32_t take(const thaw_store *store, const char *name, deadline_t deadline,
                    struct entry *entry, bool *is_started, thaw_error *error)
{
    path_t path;
    for (;;) {
        TRY(entry_find(store, name, entry, error));
        if (entry->lock < 0)
            return THAW_OK;
        bool is_ours = lock_unless_started(entry, deadline);
        *is_started = !is_ours && errno == EBUSY;
        /* Whoever held the lock before may have removed it. */
        if (*is_started ||
            (is_ours &&
             is_same_file(entry->lock, path_format(path, "%s/names/%s/lock", store->path, name))))
            return THAW_OK;
        entry_close(entry);
        if (!is_ours && errno == ETIMEDOUT)
            return fail_in_use(store, name, error);
        if (!is_ours)
            return fail_errno(error, "cannot lock the sandbox '%s'", name);
    }
}

int32_t entry_take(const thaw_store *store, const char *name, deadline_t deadline,
                   struct entry *entry, thaw_error *error)
{
    bool is_started = false;
    TRY(take(store, name, deadline, entry, &is_started, error));
    if (!is_started)
        return THAW_OK;
    entry_close(entry);
    return entry_fail_started(name, error);
}

int32_t entry_check_is_sandbox(const struct entry *entry, const char *name, thaw_error *error)
{
    if (entry->lock < 0)
        return fail_invalid(error, "'%s' is an image or a snapshot, and not a sandbox", name);
    return THAW_OK;
}

static bool is_default_image(const char *name)
{
    return name && strcmp(name, DEFAULT_IMAGE) == 0;
}

int32_t entry_take_or_link(const thaw_store *store, const char *name, deadline_t deadline,
                           struct entry *entry, struct holder_link *link, thaw_error *error)
{
    while (!is_default_image(name)) {
        bool is_started = false;
        TRY(take(store, name, deadline, entry, &is_started, error));
        if (!is_started)
            break;
        int32_t status = holder_link_open(link, store, entry->directory, name, error);
        if (status != THAW_E_NOT_FOUND)
            return status;
        entry_close(entry);
    }
    return THAW_OK;
}

bool entry_lost_its_holder(struct entry *entry, struct holder_link *link)
{
    if (holder_link_check(link, NULL) == THAW_OK)
        return false;
    holder_link_close(link);
    entry_close(entry);
    return true;
}

int32_t entry_borrow(const thaw_store *store, const char *name, deadline_t deadline,
                     struct entry *entry, thaw_error *error)
{
    for (;;) {
        AUTO_LINK struct holder_link link = HOLDER_LINK_NONE;
        AUTO_CALL struct holder_call call = HOLDER_CALL_NONE;
        TRY(entry_take_or_link(store, name, deadline, entry, &link, error));
        if (link.session < 0) {
            entry_report_lost_holder(store, entry, name);
            return THAW_OK;
        }
        struct holder_message request = {.type = HOLDER_LEND};
        int32_t status = holder_call(&call, &link, request, deadline, error);
        entry->loan = take_fd(&call.socket);
        if (status == THAW_OK || !entry_lost_its_holder(entry, &link))
            return status;
    }
}

const char *entry_saved_at(const struct entry *entry, char text[SAVED_AT_SIZE])
{
    __attribute__((cleanup(manifest_close))) struct manifest state = {0};
    struct tm parts;
    if (snapshot_peek(entry->directory, STATE_FILE, &state, NULL) != THAW_OK ||
        !localtime_r(&(time_t){(time_t)state.saved_at}, &parts) ||
        !strftime(text, SAVED_AT_SIZE, "%F %T", &parts))
        return "an unknown time";
    return text;
}

void entry_report_lost_holder(const thaw_store *store, const struct entry *entry, const char *name)
{
    char text[SAVED_AT_SIZE];
    if (entry->lock < 0 || unlinkat(entry->directory, HOLDER_MARK_FILE, 0) != 0)
        return;
    unlinkat(entry->directory, HOLDER_SOCKET_FILE, 0);
    store_progress(store,
                   "the holder of '%s' ended without saving it, so it is back as it was at %s",
                   name, entry_saved_at(entry, text));
}

void entry_close(struct entry *entry)
{
    int saved = errno;
    /* A child that the caller is forking would otherwise keep the lock with its copy. */
    if (entry->lock >= 0)
        flock(entry->lock, LOCK_UN);
    close_fd(&entry->lock);
    close_fd(&entry->loan);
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
