/*
 * Follows every TCP connection between the guest and libslirp. A SYN is held until its server has
 * answered, so a denial or a refusal reaches the guest as a failed connect.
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
