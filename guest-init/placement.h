/* Mounts a share out of sight, and puts it in its place once its server answers. */
#ifndef GUEST_INIT_PLACEMENT_H
#define GUEST_INIT_PLACEMENT_H

#include "wire/guest.h"
#include "wire/share.h"

#define STAGING_PREFIX "/dev/.thaw-share-"

struct placement {
    const char *path;
    const char *user;
    bool is_overlay;
    bool is_file;
    bool is_passthrough;
    bool is_writable;
    bool is_placed;
    struct share_hello hello;
    int fuse;
    _Atomic unsigned connection; /* its number in fusectl, or 0 */
    char staging[sizeof STAGING_PREFIX + NUMBER_SIZE];
    const char *action; /* that has failed, with errno set */
};

/* Points into the request. */
struct placement placement_for(const struct guest_frame *request);

/* Opens `fuse` and completes `hello`. It needs no answer from the server. */
bool placement_begin(struct placement *placement, bool is_writable);

/* These two wait for the server. The first is called again for each new one. */
bool placement_finish(struct placement *placement, bool is_writable);
void placement_refresh(const struct placement *placement);

/* Unmounts `path` if that is a share. One that was refused may have left another mount there. */
void placement_remove(const char *path);

/* Fails every request, present and future. */
void placement_abandon(const struct placement *placement);

#endif
