/*
 * libslirp, as a TCP stack and no more. It is restricted, so it dials nothing. It sees only the
 * segments of connections that were allowed, and hands each one's bytes to a Unix socket of ours.
 */
#ifndef GATEWAY_STACK_H
#define GATEWAY_STACK_H

#include "gateway/packet.h"
#include "wire/net_policy.h"

typedef void (*stack_output_fn)(const struct packet *segment);

/* `path` leads to `listener`. */
int32_t stack_open(int listener, const char *path, stack_output_fn output, thaw_error *error);
void stack_prepare(void);
void stack_run(void);
void stack_input(const uint8_t *frame, size_t length);

/* For the segments of a handshake. Returns the connection's socket once it is made, or -1. */
int stack_input_handshake(const struct packet *segment);

/* Listens on the host's loopback for just these ports, or changes nothing. */
int32_t stack_publish(const struct net_policy *wanted, thaw_error *error);

/* Has the next stack_publish try these host ports, in the policy's order, where any will do. */
void stack_prefer_ports(const char *ports);

/* Adds GUEST_PORT=HOST_PORT for each, in the policy's order. */
bool stack_list_published(char ***list);

#endif
