/* A guest on socket pairs or Unix sockets, so that the calls into one run without a VM. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "base/util.h"
#include "lib/guest/guest.h"
#include "wire/guest.h"

struct fake_guest {
    struct guest base;
    struct command_defaults defaults;
    /* Streams lead to these listeners if they are set... */
    struct sockaddr_un control, requests;
    /* ...and otherwise to `peer`, which says `script` and then hangs up or falls silent. */
    struct buffer script;
    bool hang_up;
    int peer;
    int64_t answer_ms; /* in place of GUEST_ANSWER_TIMEOUT_MS, unless it is 0 */
};

extern const struct guest_operations fake_operations;

/* Starts the initialiser of the variable `name`. */
#define FAKE_GUEST(name) .base = {.operations = &fake_operations, .defaults = &(name).defaults}
#define HANDLE(fake) guest_handle(&(fake).base)
