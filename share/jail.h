/* Leaves thaw-share nothing of the host but its share. */
#ifndef SHARE_JAIL_H
#define SHARE_JAIL_H

#include "wire/share.h"

/* May replace `root` with another descriptor for the same. Sets the THAW_JAIL_ `layers` it got. */
int32_t share_jail_enter(const struct share_start *start, int *root, uint32_t *layers,
                         thaw_error *error);

#endif
