/* Looks up allowed names on the host's side, with c-ares. */
#ifndef GATEWAY_RESOLVER_H
#define GATEWAY_RESOLVER_H

#include <sys/queue.h>

#include "base/clock.h"
#include "wire/net_policy.h"

#define LOOKUP_ADDRESSES_MAX 16

enum lookup_state {
    LOOKUP_PENDING,
    LOOKUP_FOUND,
    LOOKUP_NO_ADDRESS, /* the name exists, with records of other types or names below it */
    LOOKUP_NOT_FOUND,
    LOOKUP_FAILED,
};

enum lookup_purpose {
    LOOKUP_TO_DIAL,
    LOOKUP_TO_CHECK,      /* a name that the proxy dials; a resolver's silence is remembered */
    LOOKUP_TO_FIND_PROXY, /* the only kind that uses the host's search domains */
};

/* Shared by all who wait for one name. They look at `state` in each pass. */
struct lookup {
    enum lookup_state state;
    struct in6_addr addresses[LOOKUP_ADDRESSES_MAX]; /* IPv4 first */
    size_t count;
    bool was_dropped; /* it failed here, for want of room or at a change of resolver */

    char name[NET_NAME_SIZE];
    enum lookup_purpose purpose;
    int64_t started;
    deadline_t expires;
    unsigned users;
    LIST_ENTRY(lookup) link;
};

/* Reads the host's configuration, so it precedes the jail. */
int32_t resolver_open(thaw_error *error);
int32_t resolver_configure(const struct net_policy *wanted, thaw_error *error);
void resolver_prepare(void);
void resolver_run(void);

/* Only for a name that the policy allows, or a proxy's. */
struct lookup *lookup_start(const char *name, enum lookup_purpose purpose);
void lookup_release(struct lookup **lookup);

#endif
