/* Opening the store, and finding and locking its names. */
#include "lib/store/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/host/host.h"
#include "lib/host/lock.h"
#include "lib/launch/template.h"
#include "lib/store/damage.h"

#define FIRST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define PROGRESS_MAX 512

static const char *setting(const char *variable)
{
    const char *value = secure_getenv(variable);
    return value && *value ? value : NULL;
}

static int32_t choose_path(path_t path, const char *given, thaw_error *error)
{
    path_t here;
    const char *chosen = given ? given : setting("THAW_HOME");
    if (chosen && chosen[0] == '/')
        path_format(path, "%s", chosen);
    else if (chosen && *chosen && getcwd(here, sizeof here))
        path_format(path, "%s/%s", here, chosen);
    else if (!chosen && setting("XDG_DATA_HOME"))
        path_format(path, "%s/thaw", setting("XDG_DATA_HOME"));
    else if (!chosen && setting("HOME"))
        path_format(path, "%s/.local/share/thaw", setting("HOME"));
    else
        return fail_invalid(error, "the store has no place: set THAW_HOME to a folder");
    if (!path[0] || strlen(path) > PATH_MAX / 2)
        return fail_invalid(error, "the store's path is too long");
    return THAW_OK;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not model reference counts */
int32_t thaw_store_open(const thaw_store_options *options, thaw_store **store, thaw_error *error)
{
    thaw_store_options given;
    path_t path;
    TRY(API_READ(&given, options, error));
    TRY(choose_path(path, given.path, error));
    thaw_store *opened = calloc(1, sizeof *opened);
    if (!opened)
        return fail_no_memory(error);
    opened->references = 1;
    pthread_mutex_init(&opened->in_use.lock, NULL);
    opened->path = strdup(path);
    opened->scratch = strdup(setting("THAW_SCRATCH_DIR") ? setting("THAW_SCRATCH_DIR") : path);
    opened->kvm_kind = host_kvm_kind();
    opened->progress = given.progress;
    opened->progress_context = given.progress_context;
    int32_t status = opened->path && opened->scratch ? thaw_support_dir(&opened->support, error)
                                                     : fail_no_memory(error);
    if (status != THAW_OK) {
        thaw_store_close(opened);
        return status;
    }
    *store = opened;
    return THAW_OK;
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

thaw_store *store_retain(thaw_store *store)
{
    store->references++;
    return store;
}

void thaw_store_close(thaw_store *store)
{
    if (!store || --store->references > 0)
        return;
    free(store->path);
    free(store->support);
    free(store->scratch);
    free(store);
}

const char *thaw_store_path(const thaw_store *store)
{
    return store->path;
}

void store_progress(const thaw_store *store, const char *format, ...)
{
    char message[PROGRESS_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (store->progress)
        store->progress(store->progress_context, message);
}

int32_t store_scratch_file(const thaw_store *store, int *fd, thaw_error *error)
{
    path_t path;
    *fd = open(store->scratch, O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (*fd >= 0)
        return THAW_OK;
    /* The folder is new, or its file system has no nameless files. */
    TRY(make_directories(store->scratch, error));
    *fd = mkostemp(path_format(path, "%s/scratch-XXXXXX", store->scratch), O_CLOEXEC);
    if (*fd < 0)
        return fail_errno(error, "cannot make a scratch file in %s", store->scratch);
    unlink(path);
    return THAW_OK;
}

int32_t store_check_name(const char *name, thaw_error *error)
{
    char shown[THAW_NAME_MAX + 1];
    if (!name || !*name)
        return fail_invalid(error, "a name may not be empty");
    snprintf(shown, sizeof shown, "%.*s", (int)strcspn(name, "\n"), name);
    text_make_printable(shown);
    if (strchr(name, '/'))
        return fail_invalid(error, "'%s' is a path, and not a name", shown);
    if (strlen(name) > THAW_NAME_MAX)
        return fail_invalid(error, "the name '%s...' is too long: %d characters at most",
                    shown, THAW_NAME_MAX);
    if (!strchr(FIRST_CHARACTERS, name[0]) || name[strspn(name, FIRST_CHARACTERS "._-")] != '\0')
        return fail_invalid(error, "'%s' is not a name: use letters, digits, '.', '_' and '-', and start with a "
                    "letter or a digit",
                    shown);
    return THAW_OK;
}

int32_t store_check_new_name(const thaw_store *store, const char *name, thaw_error *error)
{
    path_t path;
    TRY(store_check_name(name, error));
    if (strcmp(name, DEFAULT_IMAGE) == 0 ||
        access(path_format(path, "%s/names/%s", store->path, name), F_OK) == 0)
        return fail(error, THAW_E_EXISTS, "the name '%s' is taken", name);
    return THAW_OK;
}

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
        /* Whoever had the turn before may have removed it. */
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
        return fail_invalid(error, "'%s' is an image or a snapshot, and not a sandbox",
                    name);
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

int32_t entry_open(const struct entry *entry, const char *name, struct snapshot **snapshot,
                   thaw_error *error)
{
    AUTO_RELEASE struct snapshot *disks = NULL;
    int32_t status = snapshot_open(entry->directory, STATE_FILE, snapshot, error);
    if (status != THAW_E_CORRUPT)
        return error_prefix(error, status, "cannot use '%s'", name);
    TRY(entry_open_disks(entry, name, &disks, error));
    return damage_advise_reboot(name, status, error);
}

int32_t entry_open_disks(const struct entry *entry, const char *name, struct snapshot **snapshot,
                         thaw_error *error)
{
    return error_prefix(error, snapshot_open_disks(entry->directory, STATE_FILE, snapshot, error),
                        "cannot use '%s'", name);
}

static int32_t load(thaw_store *store, const char *name, bool with_memory, deadline_t deadline,
                    struct snapshot **snapshot, thaw_error *error)
{
    if (name && strcmp(name, DEFAULT_IMAGE) == 0)
        return template_default_image(store, deadline, snapshot, error);
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    TRY(entry_take(store, name, deadline, &entry, error));
    return (with_memory ? entry_open : entry_open_disks)(&entry, name, snapshot, error);
}

int32_t store_load(thaw_store *store, const char *name, deadline_t deadline,
                   struct snapshot **snapshot, thaw_error *error)
{
    return load(store, name, true, deadline, snapshot, error);
}

int32_t store_load_disks(thaw_store *store, const char *name, deadline_t deadline,
                         struct snapshot **snapshot, thaw_error *error)
{
    return load(store, name, false, deadline, snapshot, error);
}

void store_write_hint(const char *path, const char *text)
{
    path_t draft;
    path_format(draft, "%s.%" PRIx64, path, random_id());
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd >= 0 && (!io_write_at(fd, text, strlen(text), 0) || rename(draft, path) != 0))
        unlink(draft);
}
