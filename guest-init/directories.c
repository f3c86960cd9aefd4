#include "guest-init/directories.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/util.h"

#define REMOVE_DEPTH_MAX (PATH_MAX / 2)

bool make_parent_directories(const char *path, char parent[PATH_MAX])
{
    snprintf(parent, PATH_MAX, "%s", path);
    for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/'));) {
        if (slash[strspn(slash, "/")] == '\0')
            break;
        *slash = '\0';
        if (mkdir(parent, DIRECTORY_MODE) < 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

bool remove_recursively(const char *path)
{
    return nftw(path, remove_one, REMOVE_DEPTH_MAX, FTW_DEPTH | FTW_PHYS) == 0;
}
