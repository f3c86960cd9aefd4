/* Steers guest-init through boots, snapshots and restores. */
#ifndef LIB_GUEST_AGENT_H
#define LIB_GUEST_AGENT_H

#include "lib/guest/guest.h"

/*
 * Stops all user code, as every snapshot needs. Until the next wake guest-init answers pings and
 * holds other requests back. With `sync`, the disk is brought up to date too.
 */
int32_t agent_freeze(struct guest *guest, bool sync, deadline_t deadline, thaw_error *error);

enum agent_wake {
    AGENT_WAKE_SAME,  /* the sandbox goes on: after its own snapshot, pause or suspension */
    AGENT_WAKE_CLONE, /* a new life, so the interpreters' generators are seeded anew as well */
};

/* Sets the wall clock and reseeds the kernel, then lets user code run. Does not wait. */
int32_t agent_wake(struct guest *guest, enum agent_wake wake, thaw_error *error);

/* One round trip, frozen or not. */
int32_t agent_ping(struct guest *guest, deadline_t deadline, thaw_error *error);

/* A ping that tells the CPU time of all user code. An older guest-init gives THAW_E_UNSUPPORTED. */
int32_t agent_cpu_time(struct guest *guest, deadline_t deadline, uint64_t *cpu_us,
                       thaw_error *error);

/* Runs a command only for what it touches. The image need not have the program. */
int32_t agent_warm_command(struct guest *guest, const char *const *argv, deadline_t deadline,
                           thaw_error *error);

/* Likewise for a cell. With no `code`, the interpreter is only made ready for a template. */
int32_t agent_warm_cell(struct guest *guest, const char *code, deadline_t deadline,
                        thaw_error *error);

/*
 * Readies an awake guest to become a template: runs the paths that a clone's first command takes,
 * and starts the live interpreter if the image has Python.
 */
int32_t agent_warm_up(struct guest *guest, deadline_t deadline, thaw_error *error);

#endif
