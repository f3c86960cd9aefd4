/* Has guest-init mount and unmount one share. Both work while it is frozen, and wait for it. */
#ifndef LIB_SHARE_ATTACH_H
#define LIB_SHARE_ATTACH_H

#include "lib/share/plan.h"
#include "lib/share/shares.h"

/*
 * Gives the share a new server, and stops the old one. The guest keeps a mount of the same kind at
 * that path, with its open files. Any other goes, and with it all that is mounted within it.
 */
int32_t share_attach(const struct shares_owner *owner, struct share *share, deadline_t deadline,
                     thaw_error *error);

/* Whatever is mounted within it goes too. `flags` are GUEST_UNMOUNT_ bits. */
int32_t share_detach(const struct shares_owner *owner, const char *guest_path, uint64_t flags,
                     deadline_t deadline, thaw_error *error);

#endif
