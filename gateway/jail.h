/* Confines the gateway before it reads a frame. It keeps the host's network, and nothing else. */
#ifndef GATEWAY_JAIL_H
#define GATEWAY_JAIL_H

#include "base/error.h"

/*
 * Also makes the Unix socket for libslirp, with a `path` that only this process can follow.
 * `layers` takes the THAW_JAIL_ bits of those that are up.
 */
int32_t gateway_jail_enter(int *listener, const char **path, uint32_t *layers, thaw_error *error);

#endif
