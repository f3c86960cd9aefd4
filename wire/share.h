/*
 * What thaw-share says to the library, and to its relay in the guest.
 *
 * The stream to the relay carries FUSE messages as /dev/fuse has them. Our own messages have the
 * same headers, with a share_code as the opcode of a request or as the code of a notification.
 * A snapshot keeps its relay and its table for ever, so nothing on that stream ever changes.
 */
#ifndef WIRE_SHARE_H
#define WIRE_SHARE_H

#include <linux/fuse.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"

#define SHARE_HELPER "thaw-share"

/* The most that one read or write carries, and the longest message. */
#define SHARE_DATA_MAX MIB
#define SHARE_MESSAGE_MAX (SHARE_DATA_MAX + 4 * KIB)

/* A single file is served as a directory that holds only this name. */
#define SHARE_FILE_NAME "file"

/* What the guest's table of mounts gives as the source of each share. */
#define SHARE_MOUNT_SOURCE "thaw"

/* Where the guest keeps what it writes to overlays. */
#define SHARE_GUEST_FOLDER "/.thaw"

static inline bool path_is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

/* Whether a mount at this tidy path would hide what the guest cannot do without. */
static inline bool share_path_is_reserved(const char *path)
{
    return strcmp(path, "/") == 0 || path_is_within(path, "/proc") ||
           path_is_within(path, "/sys") || path_is_within(path, SHARE_GUEST_FOLDER) ||
           (path_is_within(path, "/dev") && !path_is_within(path, "/dev/shm"));
}

enum share_code {
    /* From the relay, first on every stream: a share_hello, the pages it kept, and SHARE_READY. */
    SHARE_HELLO = 0x10000,
    /* A share_page and what follows it, which only the server understands. */
    SHARE_PAGE = 0x10001,
    /* The server repeats it once it has invalidated all that changed while nobody was watching. */
    SHARE_READY = 0x10002,
    /* From the relay, which then sends no more. The server repeats it after the changed pages. */
    SHARE_CHECKPOINT = 0x10003,

    /* From the server, for an overlay alone. */
    SHARE_REFRESH = 0x10004, /* names or modes have changed, which overlayfs would not notice */
    SHARE_SEEN = 0x10005,    /* a stamp and a path: the next reply shows a file changed lately */
    SHARE_GONE = 0x10006,    /* the same with the stamp 0: a file was removed */
};

struct share_hello {
    uint32_t uid; /* that every file seems to have */
    uint32_t gid;
    int64_t overlay_since_ns; /* the host's time when the overlay was made, or 0 without one */
};

/* The server's table of nodes travels in guest memory, in pages that replace their namesakes. */
#define SHARE_PAGES_MAX 8192

struct share_page {
    uint64_t index;
};

/* Tells the versions of a file apart. Every change moves its ctime, which nobody can set. */
static inline uint64_t share_stamp(int64_t changed_ns, int64_t modified_ns, uint64_t size,
                                   uint64_t inode)
{
    const uint64_t odd_multiplier = 0x9e3779b97f4a7c15;
    const uint64_t parts[] = {(uint64_t)changed_ns, (uint64_t)modified_ns, size, inode};
    uint64_t stamp = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        stamp = (stamp ^ parts[i]) * odd_multiplier;
    return stamp ?: 1;
}

/* Wraps around for a time that is centuries away. */
static inline int64_t share_time_ns(int64_t seconds, int64_t nanoseconds)
{
    return (int64_t)((uint64_t)seconds * NS_PER_SECOND + (uint64_t)nanoseconds);
}

static inline uint64_t share_stamp_of(const struct stat *file, uint64_t inode)
{
    return share_stamp(share_time_ns(file->st_ctim.tv_sec, file->st_ctim.tv_nsec),
                       share_time_ns(file->st_mtim.tv_sec, file->st_mtim.tv_nsec),
                       (uint64_t)file->st_size, inode);
}

/* ---- On the control socket ---- */

/* Comes with these descriptors. Each later message brings a file that has replaced a shared one. */
struct share_start {
    uint32_t is_writable;
    uint32_t required_jail;
    uint32_t is_passthrough;
};

enum {
    SHARE_ROOT_FD,
    SHARE_STREAM_FD,
    SHARE_START_FDS
};

/* The answer is a thaw_error, sent before anything is read from the guest. */

#endif
