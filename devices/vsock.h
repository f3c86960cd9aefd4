/* virtio-vsock in user space. The host's end of each connection is a stream socket. */
#ifndef DEVICES_VSOCK_H
#define DEVICES_VSOCK_H

#include "devices/device.h"
#include "wire/monitor.h"

#define VSOCK_GUEST_CID 3
#define VSOCK_HOST_CID 2
#define VSOCK_CONNECTIONS_MAX 1024
/* What a guest may send on one connection before the host has taken any of it. */
#define VSOCK_WINDOW (256 * 1024U)

extern const struct device_type vsock_type;

/*
 * These run on the loop's thread. Those with an `fd` take it, and refuse by closing it. SIGPIPE
 * must be ignored.
 */

/* `flags` are STREAM_ flags. */
void vsock_connect(struct device *device, uint32_t port, uint32_t flags, int fd);

/* Listens on `port`, and joins one connection from the guest to `fd`, with a greeting. */
void vsock_accept(struct device *device, uint32_t port, int fd);
void vsock_stop_listening(struct device *device, uint32_t port);

/* When the last stream that is not quiet was closed, or DEADLINE_NEVER while one is open. */
deadline_t vsock_idle_since(struct device *device);

#endif
