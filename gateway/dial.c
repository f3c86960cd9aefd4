#include "gateway/dial.h"

#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "base/util.h"
#include "gateway/names.h"
#include "gateway/poller.h"
#include "gateway/report.h"
#include "gateway/upstream.h"

#define NEXT_ADDRESS_AFTER_MS 4000
#define GIVE_UP_AFTER_MS 60000
/* Behind a proxy, the host's resolver may never answer for an outside name. */
#define CHECK_NS (2 * NS_PER_SECOND)

struct addresses {
    const struct in6_addr *list;
    size_t count;
};

static void report_denied(const struct dial *dial, const struct reason *reason)
{
    report_denial(dial->to.udp ? "udp" : "tcp", &dial->to, reason);
}

static void deny(struct dial *dial)
{
    dial->state = DIAL_FAILED;
    report_denied(dial, &dial->denial);
}

static void give_up(struct dial *dial)
{
    if (dial->to.route.kind != ROUTE_DIRECT) {
        refuse(&dial->denial, "proxy", "cannot use the proxy %s: %s", dial->to.route.proxy,
               dial->failure);
        deny(dial);
    } else if (dial->failure) {
        dial->state = DIAL_FAILED;
        report_connect(&dial->to, dial->failure);
    } else {
        deny(dial);
    }
}

static void release_lookups(struct dial *dial)
{
    lookup_release(&dial->lookup);
    for (size_t i = 0; i < NET_PROXIES; i++)
        lookup_release(&dial->proxy_lookups[i]);
}

static void succeed(struct dial *dial)
{
    dial->state = DIAL_CONNECTED;
    release_lookups(dial);
    report_connect(&dial->to, NULL);
}

static struct addresses addresses_of(const struct lookup *lookup, const struct in6_addr *otherwise)
{
    return lookup ? (struct addresses){lookup->addresses, lookup->count}
                  : (struct addresses){otherwise, 1};
}

static struct addresses addresses_of_proxy(const struct dial *dial, const struct net_proxy *proxy)
{
    return addresses_of(dial->proxy_lookups[proxy - policy.proxies], &proxy->address);
}

static bool leads_to_proxy(const struct dial *dial, const struct net_proxy *proxy)
{
    struct addresses addresses = addresses_of_proxy(dial, proxy);
    for (size_t i = 0; proxy->port == dial->to.port && i < addresses.count; i++) {
        if (IN6_ARE_ADDR_EQUAL(&addresses.list[i], &dial->to.address))
            return true;
    }
    return false;
}

/* A guest that talked to the proxy itself would have no rules, so even a public one is closed. */
static bool may_dial(struct dial *dial)
{
    if (!policy_allows_dial(&dial->to, &dial->denial))
        return false;
    for (size_t i = 0; i < NET_PROXIES; i++) {
        if (leads_to_proxy(dial, &policy.proxies[i]) && !policy_gives_address(&dial->to))
            return refuse(&dial->denial, "closed_address",
                          "this is the proxy, which opens only to a rule that gives its address");
    }
    return true;
}

/* ---- Connecting ---- */

static bool start_connecting(struct dial *dial, const struct in6_addr *address, uint16_t port)
{
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(address);
    struct sockaddr_in ipv4 = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {address->s6_addr32[3]}};
    struct sockaddr_in6 ipv6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = *address};
    int type = (dial->to.udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK | SOCK_CLOEXEC;
    dial->fd = socket(is_ipv4 ? AF_INET : AF_INET6, type, 0);
    if (dial->fd < 0)
        return false;
    if (!dial->to.udp)
        setsockopt(dial->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int status = is_ipv4 ? connect(dial->fd, (struct sockaddr *)&ipv4, sizeof ipv4)
                         : connect(dial->fd, (struct sockaddr *)&ipv6, sizeof ipv6);
    return status == 0 || errno == EINPROGRESS;
}

static void try_next_address(struct dial *dial)
{
    const struct net_proxy *proxy = upstream_proxy(&dial->to);
    struct addresses addresses =
        proxy ? addresses_of_proxy(dial, proxy) : addresses_of(dial->lookup, &dial->to.address);
    dial->stage = DIAL_CONNECTING;
    while (dial->tried < addresses.count) {
        close_fd(&dial->fd);
        struct in6_addr address = addresses.list[dial->tried++];
        if (dial->skips_public && !policy_scope(&address))
            continue;
        if (!proxy)
            dial->to.address = address;
        if (!proxy && !may_dial(dial))
            continue;
        dial->slot = POLLER_NO_SLOT;
        dial->deadline = deadline_after_ms(dial->tried < addresses.count ? NEXT_ADDRESS_AFTER_MS
                                                                         : GIVE_UP_AFTER_MS);
        if (start_connecting(dial, &address, proxy ? proxy->port : dial->to.port))
            return;
        dial->failure = dial->failure ?: strerrordesc_np(errno);
    }
    if (proxy && addresses.count == 0)
        dial->failure = "its name does not resolve";
    give_up(dial);
}

static void check_connection(struct dial *dial)
{
    int error = ETIMEDOUT;
    if (poller_result(dial->slot))
        getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    else if (poller_now() < dial->deadline)
        return;
    if (error) {
        dial->failure = dial->failure ?: strerrordesc_np(error);
        try_next_address(dial);
    } else if (dial->to.route.kind == ROUTE_TUNNEL) {
        dial->stage = DIAL_TUNNELLING;
        dial->deadline = deadline_after_ms(GIVE_UP_AFTER_MS);
        tunnel_start(&dial->tunnel, &dial->to);
    } else {
        succeed(dial);
    }
}

/* ---- Resolving ---- */

/* False while it waits. A proxy on the destination's port is needed to tell the two apart. */
static bool resolve_proxies(struct dial *dial)
{
    bool is_done = true;
    for (size_t i = 0; i < NET_PROXIES; i++) {
        const struct net_proxy *proxy = &policy.proxies[i];
        struct lookup **lookup = &dial->proxy_lookups[i];
        bool is_needed = proxy == upstream_proxy(&dial->to) || proxy->port == dial->to.port;
        if (*lookup && strcmp((*lookup)->name, proxy->name) != 0)
            lookup_release(lookup);
        if (!*lookup && is_needed && proxy->name[0])
            *lookup = lookup_start(proxy->name, LOOKUP_TO_FIND_PROXY);
        is_done &= !*lookup || (*lookup)->state != LOOKUP_PENDING;
    }
    return is_done;
}

/*
 * The proxy may pick any address of a name, so each that this host knows of must be allowed. It is
 * never asked for a closed one, which a rule opens as this host sees it.
 */
static bool check_for_proxy(struct dial *dial)
{
    struct destination *to = &dial->to;
    struct addresses addresses = addresses_of(dial->lookup, &to->address);
    if (dial->lookup && dial->lookup->was_dropped)
        return refuse(&dial->denial, "limit", "the gateway could not check this name; try again");
    for (size_t i = 0; i < addresses.count; i++) {
        to->address = addresses.list[i];
        if (!may_dial(dial))
            return false;
        dial->skips_public |= policy_scope(&to->address) != NULL;
    }
    if (to->name[0])
        to->address = in6addr_any;
    if (dial->skips_public)
        to->route = (struct route){.kind = ROUTE_DIRECT};
    return true;
}

static void resolve(struct dial *dial)
{
    enum lookup_state state = dial->lookup ? dial->lookup->state : LOOKUP_FOUND;
    bool is_direct = dial->to.route.kind == ROUTE_DIRECT;
    dial->deadline = DEADLINE_NEVER;
    if (!resolve_proxies(dial))
        return;
    if (state == LOOKUP_PENDING && !is_direct)
        dial->deadline = dial->lookup->started + CHECK_NS;
    if (state == LOOKUP_PENDING && poller_now() < dial->deadline)
        return;
    if (is_direct && state != LOOKUP_FOUND) {
        dial->failure = state == LOOKUP_FAILED ? "The resolver failed" : "No such name";
        give_up(dial);
    } else if (is_direct || dial->to.route.tunnel_status || check_for_proxy(dial)) {
        try_next_address(dial);
    } else {
        deny(dial);
    }
}

/* ---- Asking the proxy for a tunnel ---- */

/* Many proxies tunnel only to port 443, and still forward plain HTTP to other ports. */
static void take_refusal(struct dial *dial, unsigned status)
{
    if (!upstream_fall_back(&dial->to, status)) {
        upstream_explain(&dial->to, status, &dial->denial);
        deny(dial);
        return;
    }
    close_fd(&dial->fd);
    dial->stage = DIAL_RESOLVING;
    dial->tried = 0;
    dial->failure = NULL;
    resolve(dial);
}

static void check_tunnel(struct dial *dial)
{
    enum tunnel_result result =
        poller_result(dial->slot) ? tunnel_run(&dial->tunnel, dial->fd) : TUNNEL_PENDING;
    if (result == TUNNEL_PENDING && poller_now() < dial->deadline)
        return;
    unsigned status = dial->tunnel.status;
    dial->failure = dial->tunnel.problem ?: "it gave no answer within a minute";
    tunnel_clear(&dial->tunnel);
    if (result == TUNNEL_OPEN)
        succeed(dial);
    else if (result == TUNNEL_REFUSED)
        take_refusal(dial, status);
    else
        give_up(dial);
}

void dial_start(struct dial *dial, struct endpoint endpoint, bool udp)
{
    struct destination *to = &dial->to;
    *dial = (struct dial){.fd = -1, .deadline = DEADLINE_NEVER};
    if (!names_destination(endpoint, udp, to, &dial->denial) || !policy_allows(to, &dial->denial)) {
        deny(dial);
        return;
    }
    upstream_choose_route(to);
    if (to->name[0])
        dial->lookup = lookup_start(to->name, to->route.kind == ROUTE_DIRECT ? LOOKUP_TO_DIAL
                                                                             : LOOKUP_TO_CHECK);
}

void dial_prepare(struct dial *dial)
{
    short events = dial->stage == DIAL_TUNNELLING ? tunnel_wants(&dial->tunnel) : POLLOUT;
    dial->slot = poller_add(dial->fd, events);
    poller_wake_by(dial->deadline);
}

void dial_run(struct dial *dial)
{
    static void (*const steps[])(struct dial *) = {
        [DIAL_RESOLVING] = resolve,
        [DIAL_CONNECTING] = check_connection,
        [DIAL_TUNNELLING] = check_tunnel,
    };
    if (dial->state == DIAL_PENDING)
        steps[dial->stage](dial);
}

void dial_clear(struct dial *dial)
{
    close_fd(&dial->fd);
    release_lookups(dial);
    tunnel_clear(&dial->tunnel);
}

bool dial_is_still_allowed(const struct dial *dial)
{
    struct reason reason;
    bool is_direct = dial->to.route.kind == ROUTE_DIRECT;
    if (is_direct && dial->tried ? policy_allows_dial(&dial->to, &reason)
                                 : policy_allows(&dial->to, &reason))
        return is_direct || upstream_route_holds(&dial->to);
    report_denied(dial, &reason);
    return false;
}
