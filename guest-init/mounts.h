/* init's side of shared folders: one relay for each, which does all that may block. */
#ifndef GUEST_INIT_MOUNTS_H
#define GUEST_INIT_MOUNTS_H

#include "guest-init/client.h"

/* GUEST_SHARE_STREAM, GUEST_MOUNT and GUEST_UNMOUNT. */
request_handler mounts_serve;

/* Waits until no request is under way and each relay has its server's table, as for a snapshot. */
void mounts_park(void);
void mounts_resume(void);

#endif
