/* virtio-net over a descriptor on which one read or write is one frame, behind its virtio header.
 */
#ifndef DEVICES_NET_H
#define DEVICES_NET_H

#include "devices/device.h"

extern const struct device_type net_type;

/* Takes `fd`, a non-blocking TAP or packet socket, in place of any other. Until then frames drop.
 */
void net_attach(struct device *device, int fd, uint64_t bytes_per_second);

/* When the last frame passed, in either direction. */
deadline_t net_idle_since(struct device *device);

#endif
