/* Reads the guest's DNS queries and builds the replies. */
#ifndef GATEWAY_DNS_MESSAGE_H
#define GATEWAY_DNS_MESSAGE_H

#include <arpa/nameser.h>

#include "base/buffer.h"
#include "wire/net_rule.h"

struct dns_query {
    uint8_t start[NS_HFIXEDSZ + NS_MAXCDNAME + NS_QFIXEDSZ]; /* the header and the question */
    size_t length;
    uint16_t type;
    char name[NET_NAME_SIZE]; /* normalized, or else made printable */
    bool is_host_name;
};

bool dns_parse(const uint8_t *data, size_t length, struct dns_query *query);

/* With an address unless that is 0, and with a text that explains unless that is NULL. */
void dns_build_reply(const struct dns_query *query, ns_rcode code, uint32_t address,
                     const char *explanation, struct buffer *reply);

#endif
