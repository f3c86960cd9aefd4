/* Decides which connections go through the upstream proxy, and words what it is told. */
#ifndef GATEWAY_UPSTREAM_H
#define GATEWAY_UPSTREAM_H

#include "base/buffer.h"
#include "gateway/mask.h"
#include "gateway/policy.h"

/* Sets `to->route` as far as the name, the address and the port decide it. */
void upstream_choose_route(struct destination *to);

/* After a refused tunnel. False if `to` cannot be tried as plain HTTP instead. */
bool upstream_fall_back(struct destination *to, unsigned status);

/* The proxy that the policy in force has for `to->route`, or NULL. */
const struct net_proxy *upstream_proxy(const struct destination *to);

/* Whether a connection that goes through a proxy would still go through that one. */
bool upstream_route_holds(const struct destination *to);

/* Whether a proxy would look `name` up, so that this host need not be able to. */
bool upstream_resolves(const char *name);

/* Adds the Proxy-Authorization line, if there are credentials, and those to `mask` if it is given.
 */
void upstream_write_credentials(const struct destination *to, struct buffer *head,
                                struct mask *mask);

/* Says what the proxy's `status` means. None of its own words are passed on. */
void upstream_explain(const struct destination *to, unsigned status, struct reason *reason);

#endif
