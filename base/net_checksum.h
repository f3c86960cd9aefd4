/* The Internet checksum of IP, TCP, UDP and ICMP. */
#ifndef BASE_NET_CHECKSUM_H
#define BASE_NET_CHECKSUM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Of `data`, and of the words that `sum` stands for. Both are in the network's byte order. */
uint16_t net_checksum(uint64_t sum, const void *data, size_t length);

/* Completes one that its sender left to the device, with the offsets of a virtio header. */
bool net_checksum_finish(uint8_t *frame, size_t length, size_t start, size_t offset);

#endif
