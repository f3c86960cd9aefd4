/* Takes clients' connections, and serves each on threads of its own. */
#ifndef HOLDER_SESSIONS_H
#define HOLDER_SESSIONS_H

#include "holder/held.h"

/*
 * Makes the socket and the mark in a locked sandbox's directory. From then on clients wait for this
 * holder. The mark's descriptor is left open, as its lock must last as long as the process.
 */
int32_t sessions_listen(int directory, int *listener, thaw_error *error);
int32_t sessions_start(struct held *held, int listener, thaw_error *error);

#endif
