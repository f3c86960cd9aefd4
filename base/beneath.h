/* Opens paths in a tree that somebody untrusted may be changing. */
#ifndef BASE_BENEATH_H
#define BASE_BENEATH_H

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/util.h"

static inline int open_resolving(int directory, const char *path, int flags, mode_t mode,
                                 uint64_t resolve)
{
    struct open_how how = {.flags = (uint64_t)flags | O_CLOEXEC, .mode = mode, .resolve = resolve};
    return (int)syscall(SYS_openat2, directory, path, &how, sizeof how);
}

/* As openat, but any symbolic link on the way is ELOOP. */
static inline int open_without_links(int directory, const char *path, int flags)
{
    return open_resolving(directory, path, flags, 0, RESOLVE_NO_SYMLINKS | RESOLVE_NO_MAGICLINKS);
}

/* The same, and a path that leaves the directory is EXDEV. */
static inline int open_beneath(int directory, const char *path, int flags, mode_t mode)
{
    return open_resolving(directory, path, flags, mode,
                          RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_MAGICLINKS);
}

#endif
