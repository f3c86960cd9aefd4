#include "tests/support/scratch_tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool scratch_tree_make(char path[SCRATCH_PATH_SIZE])
{
    /* Not $TMPDIR, which may be too long for a socket's address. */
    snprintf(path, SCRATCH_PATH_SIZE, "/tmp/thaw-test-XXXXXX");
    return mkdtemp(path) != NULL;
}

static void remove_at(int directory, const char *name)
{
    struct stat info;
    if (fstatat(directory, name, &info, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(info.st_mode)) {
        unlinkat(directory, name, 0);
        return;
    }
    fchmodat(directory, name, S_IRWXU, 0);
    DIR *listing = fdopendir(openat(directory, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            remove_at(dirfd(listing), entry->d_name);
    }
    closedir(listing);
    unlinkat(directory, name, AT_REMOVEDIR);
}

void scratch_tree_remove(const char *path)
{
    remove_at(AT_FDCWD, path);
}
