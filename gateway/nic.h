/* The socket to the guest's network interface: one frame to a message, behind a virtio header. */
#ifndef GATEWAY_NIC_H
#define GATEWAY_NIC_H

#include "gateway/packet.h"

/* Drops an earlier socket, and what was queued for it. */
void nic_open(int fd);
void nic_prepare(void);
void nic_run(void);

/* False when there is none for now. The packet is good until the next call. */
bool nic_receive(struct packet *packet);

/* Queues what the socket has no room for, since libslirp is slow to make up for a loss. */
void nic_send(const uint8_t *frame, size_t length);

/* Whether so much is queued that nothing more should be read for the guest. */
bool nic_is_congested(void);

#endif
