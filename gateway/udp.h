/* Relays UDP, with one connected socket for each pair of ends, so that each pair is checked. */
#ifndef GATEWAY_UDP_H
#define GATEWAY_UDP_H

#include "gateway/packet.h"

void udp_flows_input(const struct packet *packet);
void udp_flows_prepare(void);
void udp_flows_run(void);
void udp_flows_recheck(void);
void udp_flows_close(void);

#endif
