/*
 * What the guest's disk holds for an overlay: overlayfs's upper and work directories, the time when
 * it was made, and a journal of the host's versions on which the guest's changes are based.
 */
#ifndef GUEST_INIT_OVERLAY_H
#define GUEST_INIT_OVERLAY_H

#include <limits.h>
#include <sys/stat.h>

#include "wire/guest.h"
#include "wire/share.h"

#define OVERLAY_UPPER "upper"
#define OVERLAY_JOURNAL "journal"

/* In each of these, `mount_path` is where the overlay is mounted. */

/* The path of one of its parts. Returns `path`. */
char *overlay_part(char path[PATH_MAX], const char *mount_path, const char *part);

/* Makes what is missing. One that was there already keeps its time, and sets it in `hello`. */
bool overlay_prepare(const char *mount_path, struct share_hello *hello);
int64_t overlay_since_ns(const char *mount_path);

/* Lays it over `lower`, whose root has this status. */
bool overlay_mount(const char *mount_path, const char *lower, const struct stat *root,
                   unsigned long flags);
void overlay_discard(const char *mount_path);

/* The host's file at `path` now has this stamp, or with 0 is gone. */
void overlay_record_version(const char *mount_path, const char *path, uint64_t stamp);
bool overlay_append_to_journal(const char *mount_path, const struct buffer *frames);

/* Whether a directory of the upper layer is new or moved, and so hides its namesake on the host. */
bool overlay_hides_host(int directory);
bool overlay_is_whiteout(const struct stat *status);

#endif
