/* Boots what was stored, in place of restoring it. */
#ifndef LIB_LAUNCH_BOOT_H
#define LIB_LAUNCH_BOOT_H

#include "lib/sandbox/sandbox.h"

/*
 * Boots the disks of `name`, whose state is `stored`, as the same machine unless checked `options`
 * change it. Like sandbox_boot, it leaves the guest running but frozen.
 */
int32_t sandbox_reboot(thaw_store *store, const char *name, const struct snapshot *stored,
                       const thaw_sandbox_options *options, const struct limits *limits,
                       deadline_t deadline, thaw_sandbox **sandbox, thaw_error *error);

#endif
