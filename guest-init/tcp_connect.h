/* Connections to the guest's own TCP ports. Each call gives a socket, or -1. */
#ifndef GUEST_INIT_TCP_CONNECT_H
#define GUEST_INIT_TCP_CONNECT_H

#include <netinet/in.h>

int tcp_connect_to(in_addr_t address, uint16_t port);
int tcp_connect_to_loopback(uint16_t port);

#endif
