/* Finds the server's name in the first message of a TLS client. */
#ifndef GATEWAY_HELLO_H
#define GATEWAY_HELLO_H

#include <stddef.h>

#include "wire/net_rule.h"

#define TLS_RECORD_HANDSHAKE 0x16
#define TLS_MAJOR_VERSION 3

enum hello_result {
    HELLO_MORE,
    HELLO_DONE,
    HELLO_BAD,
};

/* `data` is all that the client has sent so far. `name` is "" if it names no server. */
enum hello_result hello_parse(const uint8_t *data, size_t length, char name[NET_NAME_SIZE]);

#endif
