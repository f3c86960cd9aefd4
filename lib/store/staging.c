/* Adds directories to the store, and removes them, all at once. */
#include "lib/host/lock.h"
#include "lib/store/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/string_list.h"

#define LOCK_SUFFIX ".lock"

/* The lock goes last, so that a process that dies here leaves something for the next to find. */
static void remove_staged(const char *path)
{
    path_t lock;
    remove_tree(AT_FDCWD, path);
    unlink(path_format(lock, "%s" LOCK_SUFFIX, path));
}

void staging_collect_leftovers(const thaw_store *store)
{
    path_t folder;
    path_t path;
    char **names = list_directory(AT_FDCWD, path_format(folder, "%s/staging", store->path));
    for (size_t i = 0; names && names[i]; i++) {
        char *suffix = strstr(names[i], LOCK_SUFFIX);
        if (!suffix)
            continue;
        AUTO_CLOSE int lock =
            open(path_format(path, "%s/%s", folder, names[i]), O_RDWR | O_CLOEXEC);
        *suffix = '\0';
        if (lock >= 0 && lock_file(lock, clock_now_ns()))
            remove_staged(path_format(path, "%s/%s", folder, names[i]));
    }
    strings_free(names);
}

static int create_lock(int directory, const char *name)
{
    AUTO_CLOSE int fd =
        openat(directory, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return fd >= 0 && lock_file(fd, DEADLINE_NEVER) ? take_fd(&fd) : -1;
}

int32_t staging_open(const thaw_store *store, struct staging *staging, thaw_error *error)
{
    path_t folder;
    path_t lock;
    *staging = STAGING_NONE;
    TRY(make_directories(path_format(folder, "%s/staging", store->path), error));
    staging_collect_leftovers(store);
    /* Another collector may take the new lock for a leftover in the moment before it is held. */
    do {
        close_fd(&staging->lock);
        path_format(staging->path, "%s/%016" PRIx64, folder, random_id());
        staging->lock = create_lock(AT_FDCWD, path_format(lock, "%s" LOCK_SUFFIX, staging->path));
        if (staging->lock < 0)
            return fail_errno(error, "cannot write to %s", folder);
    } while (!is_same_file(staging->lock, lock));

    TRY(make_directories(staging->path, error));
    staging->layers = layers_in(open(staging->path, O_DIRECTORY | O_CLOEXEC));
    if (staging->layers.directory < 0)
        return fail_errno(error, "cannot open %s", staging->path);
    return THAW_OK;
}

void staging_close(struct staging *staging)
{
    if (staging->lock >= 0)
        remove_staged(staging->path);
    close_fd(&staging->layers.directory);
    close_fd(&staging->lock);
}

int32_t staging_move(struct staging *staging, const struct snapshot *snapshot, const char *path,
                     thaw_error *error)
{
    path_t parent;
    *strrchr(path_format(parent, "%s", path), '/') = '\0';
    TRY(make_directories(parent, error));
    TRY(snapshot_write(snapshot, staging->layers.directory, STATE_FILE, error));
    /* A directory that has anything in it is never replaced. */
    if (rename(staging->path, path) != 0)
        return fail_errno(error, "cannot make %s", path);
    return store_sync_folder(parent, error);
}

int32_t staging_replace(const thaw_store *store, struct staging *staging,
                        const struct snapshot *snapshot, const char *name, thaw_error *error)
{
    path_t path;
    TRY(snapshot_write(snapshot, staging->layers.directory, STATE_FILE, error));
    path_format(path, "%s/names/%s", store->path, name);
    if (renameat2(AT_FDCWD, staging->path, AT_FDCWD, path, RENAME_EXCHANGE) != 0)
        return fail_errno(error, "cannot replace %s", path);
    TRY(store_sync_folder(path_format(path, "%s/names", store->path), error));
    return store_discard(store, path_format(path, "%s/templates/%s", store->path, name), error);
}

int32_t staging_publish(const thaw_store *store, struct staging *staging,
                        const struct snapshot *snapshot, const char *name, struct entry *sandbox,
                        thaw_error *error)
{
    path_t path;
    AUTO_CLOSE int lock = -1;
    if (sandbox) {
        lock = create_lock(staging->layers.directory, "lock");
        if (lock < 0)
            return fail_errno(error, "cannot make the sandbox's lock");
        TRY(snapshot_write(snapshot, staging->layers.directory, ORIGIN_FILE, error));
    }
    int32_t status =
        staging_move(staging, snapshot, path_format(path, "%s/names/%s", store->path, name), error);
    if (status == THAW_E_EXISTS)
        return fail(error, status, "the name '%s' is taken", name);
    if (status == THAW_OK && sandbox)
        *sandbox = (struct entry){take_fd(&staging->layers.directory), take_fd(&lock), .loan = -1};
    return status;
}

int32_t store_discard(const thaw_store *store, const char *path, thaw_error *error)
{
    if (access(path, F_OK) != 0)
        return THAW_OK;
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    int32_t status = staging_open(store, &staging, error);
    /* Removing must work on a full disk, of all times. */
    if (status == THAW_E_NO_SPACE) {
        remove_tree(AT_FDCWD, path);
        return THAW_OK;
    }
    TRY(status);
    path_t grave;
    if (rename(path, path_format(grave, "%s/gone", staging.path)) != 0 && errno != ENOENT)
        return fail_errno(error, "cannot remove %s", path);
    return THAW_OK;
}
