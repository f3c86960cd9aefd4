/* Carries datagrams over a stream socket, each after its length as a uint16_t. */
#ifndef BASE_DATAGRAMS_H
#define BASE_DATAGRAMS_H

#include <stdbool.h>
#include <stdint.h>

struct datagram {
    uint16_t length;
    uint8_t data[UINT16_MAX];
};

bool datagram_send(int stream, const struct datagram *datagram);

/* Both ways for a connected socket, until the stream ends or both have been silent for minutes. */
void datagrams_relay(int socket, int stream);

#endif
