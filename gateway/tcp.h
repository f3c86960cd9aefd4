/*
 * libslirp is the TCP stack. This adds only what its API lacks: to hold a SYN until the server has
 * answered, so that a denial reaches the guest as a failed connect; to reset one connection; to
 * bound their number; and to tell how much of one has been delivered.
 */
#ifndef GATEWAY_TCP_H
#define GATEWAY_TCP_H

#include "gateway/packet.h"

void tcp_flows_from_guest(const struct packet *segment);
void tcp_flows_from_stack(const struct packet *segment);
void tcp_flows_prepare(void);
void tcp_flows_run(void);

/* Resets what a new policy does not allow. */
void tcp_flows_recheck(void);
void tcp_flows_close(void);

#endif
