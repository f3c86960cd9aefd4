/* The only way out for the guest's traffic: checks, resolves, checks each address, connects. */
#ifndef GATEWAY_DIAL_H
#define GATEWAY_DIAL_H

#include "gateway/packet.h"
#include "gateway/policy.h"
#include "gateway/resolver.h"
#include "gateway/tunnel.h"

enum dial_state {
    DIAL_PENDING,
    DIAL_CONNECTED,
    DIAL_FAILED, /* or denied; either has been reported */
};

struct dial {
    enum dial_state state;
    struct destination to;
    int fd; /* the owner may take it once it is connected */

    enum {
        DIAL_RESOLVING,
        DIAL_CONNECTING, /* to the server, or to the upstream proxy */
        DIAL_TUNNELLING,
    } stage;
    struct lookup *lookup;
    struct lookup *proxy_lookups[NET_PROXIES];
    bool skips_public; /* it goes around the proxy only for the sake of a closed address */
    struct tunnel tunnel;
    size_t tried;
    int slot;
    deadline_t deadline;
    const char *failure;
    struct reason denial;
};

void dial_start(struct dial *dial, struct endpoint endpoint, bool udp);
void dial_prepare(struct dial *dial);
void dial_run(struct dial *dial);
void dial_clear(struct dial *dial);

/* After a change of policy. Reports a denial, but not a change of proxy. */
bool dial_is_still_allowed(const struct dial *dial);

#endif
