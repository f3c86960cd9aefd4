/* Sets up eth0, name resolution and the gateway's CA, or takes them away. */
#ifndef GUEST_INIT_NETWORK_H
#define GUEST_INIT_NETWORK_H

#include <netinet/in.h>
#include <string.h>

#include "guest-init/client.h"

/* Also works while user code is frozen. */
request_handler network_configure;

/* Aborts the TCP connections that lead out of the guest. `address` is eth0's, as on the wire. */
void connections_abort(uint32_t address);

/* Makes `certificate`, which may be NULL, the one CA of thaw's in the bundle at `path`. */
bool bundle_set_certificate(const char *path, const char *certificate);

/* An IPv4 address in the host's byte order, as ioctl takes it. */
static inline struct sockaddr socket_address(uint32_t address)
{
    struct sockaddr_in typed = {.sin_family = AF_INET, .sin_addr = {htonl(address)}};
    struct sockaddr plain;
    memcpy(&plain, &typed, sizeof plain);
    return plain;
}

#endif
