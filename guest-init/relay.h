/*
 * The process behind one shared folder. It passes messages between /dev/fuse and the host's server,
 * and outlives that server in a snapshot. It is never frozen, as tasks that wait for it could not
 * be.
 */
#ifndef GUEST_INIT_RELAY_H
#define GUEST_INIT_RELAY_H

#include <stdnoreturn.h>

#include "wire/guest.h"
#include "wire/share.h"

/* From init. */
struct relay_order {
    enum {
        RELAY_ATTACH, /* to a new server: the first order, or one while it is parked */
        RELAY_PARK,   /* answered with its serial, once a snapshot may be taken */
        RELAY_RESUME,
    } type;
    uint32_t serial;
    bool is_writable;
};

/* These come with RELAY_ATTACH. */
enum {
    RELAY_STREAM_FD,
    RELAY_CLIENT_FD,
    RELAY_FDS
};

/* Ends when `control` closes, or when the server goes while it is not parked. */
noreturn void relay_run(int control, const struct guest_frame *mount_request);

/* Sends GUEST_OK, or the errno `failure` with "cannot ACTION: WHY". */
void relay_answer(int client, int failure, const char *action);

#endif
