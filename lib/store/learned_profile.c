#include "lib/store/learned_profile.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define PROFILE_FILE "profile"

/* A snapshot's first clone may not be like the later ones, so its profile does not last. */
#define PROFILE_LIFETIME_SECONDS 60

static char *file_path(path_t path, const struct snapshot *snapshot, const char *file)
{
    return path_format(path, "%s/%s", snapshot->folder, file);
}

void profile_locate(struct snapshot *snapshot, const char *folder, enum profile_renewal renewal)
{
    free(snapshot->folder);
    snapshot->folder = strdup(folder);
    snapshot->profile_renewal = snapshot->folder ? renewal : RENEW_NEVER;
}

void profile_locate_by_name(struct snapshot *snapshot, const thaw_store *store, const char *name,
                            enum profile_renewal renewal)
{
    path_t path;
    profile_locate(snapshot, path_format(path, "%s/names/%s", store->path, name), renewal);
}

int profile_open(const struct snapshot *snapshot)
{
    path_t path;
    struct stat status;
    if (!snapshot->folder)
        return -1;
    AUTO_CLOSE int fd = open(file_path(path, snapshot, PROFILE_FILE),
                             O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? take_fd(&fd) : -1;
}

bool profile_is_due(const struct snapshot *snapshot)
{
    path_t path;
    struct stat status;
    if (snapshot->profile_renewal == RENEW_NEVER)
        return false;
    time_t now = time(NULL);
    bool is_fresh = snapshot->profile_renewal == RENEW_WHEN_OLD &&
                    lstat(file_path(path, snapshot, PROFILE_FILE), &status) == 0 &&
                    status.st_mtime > now - PROFILE_LIFETIME_SECONDS &&
                    status.st_mtime < now + PROFILE_LIFETIME_SECONDS;
    return !is_fresh && access(snapshot->folder, W_OK) == 0;
}

void profile_replace(const struct snapshot *snapshot, const void *data, size_t length)
{
    path_t path;
    if (snapshot->profile_renewal == RENEW_IN_MAKING ||
        is_same_file(snapshot->state, file_path(path, snapshot, STATE_FILE)))
        store_write_hint(file_path(path, snapshot, PROFILE_FILE), data, length);
}
