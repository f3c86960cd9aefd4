/* The store's handle, its scratch files, and the rules for its names. */
#include "lib/store/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "lib/host/api.h"
#include "lib/host/host.h"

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
        return fail_invalid(error, "the name '%s...' is too long: %d characters at most", shown,
                            THAW_NAME_MAX);
    if (!strchr(FIRST_CHARACTERS, name[0]) || name[strspn(name, FIRST_CHARACTERS "._-")] != '\0')
        return fail_invalid(
            error,
            "'%s' is not a name: use letters, digits, '.', '_' and '-', and start with a "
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

int32_t store_sync_folder(const char *path, thaw_error *error)
{
    AUTO_CLOSE int fd = open(path, O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) != 0)
        return fail_errno(error, "cannot write to %s", path);
    return THAW_OK;
}

void store_write_hint(const char *path, const void *data, size_t length)
{
    path_t draft;
    path_format(draft, "%s.%" PRIx64, path, random_id());
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd >= 0 && (!io_write_at(fd, data, length, 0) || rename(draft, path) != 0))
        unlink(draft);
}
