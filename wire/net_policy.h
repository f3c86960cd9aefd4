/*
 * What a gateway is told to do. It travels and is stored as a list of "key=value" in which keys
 * repeat, and this is the one place that reads it:
 *
 *   allow=RULE   deny=RULE   observe=1   publish=[HOST_PORT:]PORT   resolver=ADDRESS[:PORT]
 *   unfiltered=1
 *   secret=NAME, followed by its   host=RULE   header=NAME   whole=1   value=TEXT
 *   https_proxy=URL   http_proxy=URL   direct=HOSTS, as in $NO_PROXY
 */
#ifndef WIRE_NET_POLICY_H
#define WIRE_NET_POLICY_H

#include "wire/net_proxy.h"
#include "wire/net_rule.h"

#define NET_SECRET_NAME_MAX 128
#define NET_SECRET_VALUE_MAX 8192
#define NET_SECRETS_MAX 64
#define NET_PUBLISHED_MAX 64
#define NET_DNS_PORT 53

/* The same in every life of a sandbox, so a program that has read one never holds a stale one. */
#define NET_PLACEHOLDER_FORMAT "thaw-secret-%s-placeholder"
#define NET_PLACEHOLDER_SIZE (sizeof NET_PLACEHOLDER_FORMAT + NET_SECRET_NAME_MAX)

struct net_secret {
    const char *name;
    const char *header;
    const char *value;
    struct net_rule host;
    bool whole_header;
};

struct net_published {
    uint16_t host_port;
    uint16_t guest_port;
};

enum {
    NET_PROXY_HTTPS,
    NET_PROXY_HTTP,
    NET_PROXIES,
};

/* Its strings point into the list from which it was read. */
struct net_policy {
    struct net_rules allow; /* the hosts of secrets too */
    struct net_rules deny;
    bool observe;
    bool is_unfiltered;
    struct net_secret secrets[NET_SECRETS_MAX];
    size_t secret_count;
    struct net_published published[NET_PUBLISHED_MAX];
    size_t published_count;
    struct in6_addr resolver;
    uint16_t resolver_port; /* 0 for the host's own */
    struct net_proxy proxies[NET_PROXIES];
    struct net_rules direct; /* what goes around them */
};

/* Passes over keys that are not the gateway's. Clear `policy` afterwards, also on failure. */
int32_t net_policy_parse(const char *const *list, struct net_policy *policy, thaw_error *error);
void net_policy_clear(struct net_policy *policy);
bool net_policy_needs_gateway(const struct net_policy *policy);

/* The value of a list's entry if it has this key, or NULL. */
const char *net_entry_value(const char *entry, const char *key);

/* Whether this is what HTTP calls a token, such as a method or a header's name. */
bool net_is_token(const char *text, size_t length);

#endif
