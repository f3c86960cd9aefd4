/*
 * Does in software the receive offloads that a guest's driver has not accepted. A TAP device is set
 * up before the driver has spoken, and the jail leaves the monitor no way to change it afterwards.
 */
#ifndef DEVICES_NET_OFFLOAD_H
#define DEVICES_NET_OFFLOAD_H

#include <linux/virtio_net.h>

#include "devices/device.h"

#define NET_RECEIVE_OFFLOADS                                                                       \
    (FEATURE(VIRTIO_NET_F_GUEST_CSUM) | FEATURE(VIRTIO_NET_F_GUEST_TSO4) |                         \
     FEATURE(VIRTIO_NET_F_GUEST_TSO6))
/* The largest offloaded IP packet, with room for its Ethernet and IPv6 headers. */
#define NET_FRAME_SIZE_MAX (64 * KIB + 128)

/* A frame from the link, until the guest has had all of it. */
struct held_frame {
    size_t length;    /* of `data`; 0 when there is none */
    size_t delivered; /* of its TCP payload */
    struct virtio_net_hdr_v1 header;
    uint8_t data[NET_FRAME_SIZE_MAX];
};

/*
 * Puts the frame, or its next segment, into `room` as a driver with these `features` can take it.
 * Returns how much it wrote, which is 0 for a malformed frame.
 */
size_t held_frame_deliver(struct held_frame *frame, uint64_t features, struct spans *room);

#endif
