/* Picks the gateway's upstream proxies from a sandbox's options and the caller's environment. */
#ifndef LIB_NETWORK_PROXY_CHOICE_H
#define LIB_NETWORK_PROXY_CHOICE_H

#include "wire/net_policy.h"

/* Each is NULL for none, or points to an argument or into the environment. */
struct proxy_choice {
    const char *urls[NET_PROXIES];
    const char *exceptions;
};

/* A NULL `url` or `exceptions` leaves that to the environment. */
int32_t proxy_choose(const char *url, const char *exceptions, struct proxy_choice *choice,
                     thaw_error *error);

#endif
