/* Mounts as people write them: HOST:GUEST[:ro|:rw|:overlay]. */
#ifndef TOOLS_COMMON_MOUNTS_H
#define TOOLS_COMMON_MOUNTS_H

#include "thaw.h"

#define MOUNT_SYNTAX "HOST:GUEST[:MODE]"

/* Checks only the syntax. Free `mount`, which holds its own paths. */
int32_t parse_mount(const char *text, thaw_mount **mount, thaw_error *error);

/* "ro", "rw" or "overlay". */
const char *mount_mode_name(uint32_t mode);

#endif
