/* Decides what the guest may reach. */
#ifndef GATEWAY_POLICY_H
#define GATEWAY_POLICY_H

#include "wire/net_policy.h"

enum route_kind {
    ROUTE_DIRECT,
    ROUTE_TUNNEL,  /* through the upstream proxy, with CONNECT */
    ROUTE_FORWARD, /* as plain HTTP requests to the upstream proxy */
};

struct route {
    enum route_kind kind;
    char proxy[NET_AUTHORITY_SIZE];
    unsigned tunnel_status; /* with which the proxy refused a tunnel, if it did */
};

/* What the guest asked for: a name, or else an address. */
struct destination {
    char name[NET_NAME_SIZE];
    struct in6_addr address; /* for a name, the one that it was last resolved to */
    uint16_t port;
    bool udp;
    struct route route;
};

#define REASON_SIZE 512

struct reason {
    const char *cause; /* a stable word for the log */
    char text[REASON_SIZE];
};

/* Always false. */
__attribute__((format(printf, 3, 4))) bool refuse(struct reason *reason, const char *cause,
                                                  const char *format, ...);

/* The policy in force. */
extern struct net_policy policy;

/* The name, or else the address as text. */
const char *destination_host(const struct destination *to, char text[INET6_ADDRSTRLEN]);

/* Whether a query for `name` may leave the gateway. */
bool policy_allows_lookup(const char *name, struct reason *reason);

/* Whether it is worth resolving `to`; for an address, the whole decision. */
bool policy_allows(const struct destination *to, struct reason *reason);

/* Whether `to->address` may be dialled. */
bool policy_allows_dial(const struct destination *to, struct reason *reason);

/* Whether a rule allows `to->address` as an address. */
bool policy_gives_address(const struct destination *to);

/* Whether NO_PROXY names it. */
bool policy_is_proxy_exception(const struct destination *to);

/* What kind of closed address this is, or NULL for a public one. */
const char *policy_scope(const struct in6_addr *address);

bool secret_is_for(const struct net_secret *secret, const struct destination *to);
bool policy_has_secret_for(const struct destination *to);

#endif
