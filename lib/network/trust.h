/* Makes the guest's clients trust the gateway's CA, beside the CAs that they trusted before. */
#ifndef LIB_NETWORK_TRUST_H
#define LIB_NETWORK_TRUST_H

#include "base/buffer.h"
#include "lib/guest/guest.h"
#include "lib/store/store.h"

/* Adds the certificates of a PEM file of the host's to `pem`, and nothing else of it. */
int32_t trust_read_host_file(const char *path, struct buffer *pem, thaw_error *error);

/*
 * Sets the variables for one command. It talks to the guest, for a bounded time, only if the
 * sandbox's own variables name a CA file. False when memory runs out.
 */
bool trust_add_env(struct guest *guest, const thaw_store *store, bool is_paused,
                   const char *gateway_certificate, char ***env);

#endif
