/* Addresses, host names and the rules that match them. */
#ifndef WIRE_NET_RULE_H
#define WIRE_NET_RULE_H

#include <netinet/in.h>
#include <stdbool.h>

#include "base/error.h"

#define NET_NAME_SIZE 254
#define NET_AUTHORITY_SIZE (NET_NAME_SIZE + sizeof ":65535")
#define NET_ADDRESS_BITS 128
/* IPv4 is kept as mapped IPv6, so that the mapped form cannot pass for another address. */
#define NET_IPV4_PREFIX 96

struct in6_addr net_address_from_ipv4(uint32_t host_order);
bool net_address_parse(const char *text, struct in6_addr *address);
const char *net_address_format(const struct in6_addr *address, char text[INET6_ADDRSTRLEN]);
bool net_address_within(const struct in6_addr *address, const struct in6_addr *block,
                        unsigned prefix);

/* "HOST:PORT" as in a URL. The host is `name`, or `address` if that is empty. */
void net_authority_format(const char *name, const struct in6_addr *address, uint16_t port,
                          char text[NET_AUTHORITY_SIZE]);

/* Gives the name in lower case with no final dot, or false if it is not a host name. */
bool net_name_normalize(const char *text, size_t length, char name[NET_NAME_SIZE]);

/* Digits alone, up to `max`. */
bool net_number_parse(const char *text, size_t length, unsigned max, unsigned *number);

enum net_rule_kind {
    NET_RULE_ANY,
    NET_RULE_NAME,
    NET_RULE_SUBDOMAINS, /* of `name`, at any depth */
    NET_RULE_ADDRESSES,
};

struct net_rule {
    enum net_rule_kind kind;
    char name[NET_NAME_SIZE];
    struct in6_addr address;
    unsigned prefix; /* of the 128 bits */
    uint16_t first_port;
    uint16_t last_port;
};

struct net_rules {
    struct net_rule *rules;
    size_t count;
};

int32_t net_rules_add(struct net_rules *list, const struct net_rule *rule, thaw_error *error);

int32_t net_rule_parse(const char *text, struct net_rule *rule, thaw_error *error);
bool net_rule_has_name(const struct net_rule *rule, const char *name);
bool net_rule_has_address(const struct net_rule *rule, const struct in6_addr *address);
bool net_rule_has_port(const struct net_rule *rule, uint16_t port);
bool net_rule_has_every_port(const struct net_rule *rule);
bool net_rule_is_one_address(const struct net_rule *rule);

#endif
