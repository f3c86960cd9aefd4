/* The socket to the guest's network card: one frame to a message, behind a virtio header. */
#ifndef GATEWAY_NIC_H
#define GATEWAY_NIC_H

#include "gateway/packet.h"

/* Drops an earlier socket, and what was queued for it. */
void card_open(int fd);
void card_prepare(void);
void card_run(void);

/* False when there is none for now. The packet is good until the next call. */
bool card_receive(struct packet *packet);

/* Queues what the card has no room for, since libslirp is slow to make up for a loss. */
void card_send(const uint8_t *frame, size_t length);

/* Whether so much is queued that nothing more should be read for the guest. */
bool card_is_congested(void);

#endif
