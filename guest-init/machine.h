/* What guest-init does to the whole machine. None of it may run outside a guest. */
#ifndef GUEST_INIT_MACHINE_H
#define GUEST_INIT_MACHINE_H

#include "wire/guest.h"

/* Ends the guest, with one line on the console, unless `succeeded`. errno gives the cause. */
void boot_require(bool succeeded, const char *action, const char *object);

/* Makes the root disk the root, and mounts what programs expect. */
void boot_mount_all(void);

/* Sets the limits, the host name and the loopback interface. */
void machine_configure(void);

/* Sets the clock and reseeds the kernel, before any user code runs. */
void machine_refresh(const struct guest_frame *wake);

#endif
