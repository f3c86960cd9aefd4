/* Answers the guest's DNS queries, whichever server they were meant for. */
#ifndef GATEWAY_DNS_H
#define GATEWAY_DNS_H

#include "gateway/packet.h"

void dns_input(const struct packet *packet);
void dns_run(void);

#endif
