/* An upstream proxy and the hosts that go around it, as $HTTPS_PROXY and $NO_PROXY give them. */
#ifndef WIRE_NET_PROXY_H
#define WIRE_NET_PROXY_H

#include "wire/net_rule.h"

#define NET_PROXY_URL_MAX 8192

struct net_proxy {
    char name[NET_NAME_SIZE]; /* empty if it was given by its address */
    struct in6_addr address;
    uint16_t port;                  /* 0 if there is no proxy */
    char label[NET_AUTHORITY_SIZE]; /* "HOST:PORT", which is all that is ever shown or stored */
    const char *credentials;        /* "USER:PASSWORD" as it stands in the URL */
    size_t credentials_length;
};

/* `url` must outlast `proxy`. Blanks or "none" give no proxy. No message repeats the URL. */
int32_t net_proxy_parse(const char *url, struct net_proxy *proxy, thaw_error *error);

/*
 * Adds the rules for the hosts of a NO_PROXY list. Programs differ in what they take there, so an
 * entry that is not understood is an error only if `is_strict`.
 */
int32_t net_proxy_parse_exceptions(const char *list, bool is_strict, struct net_rules *rules,
                                   thaw_error *error);

#endif
