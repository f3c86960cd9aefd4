#include "gateway/resolver.h"

#include <stdio.h>
#include <string.h>
#include <sys/select.h>

#include <ares.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/util.h"
#include "gateway/poller.h"

/* Their successors are missing from the c-ares of Debian 12. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define TRY_MS 1500
#define TRIES 2
#define CACHE_SECONDS_MAX 60
#define LOOKUPS_MAX 512

enum {
    EXACT,
    SEARCHING,
    CHANNELS
};

static struct channel {
    ares_channel ares;
    ares_socket_t sockets[ARES_GETSOCK_MAXNUM];
    int slots[ARES_GETSOCK_MAXNUM];
} channels[CHANNELS];

static struct ares_addr_port_node *host_servers;
static struct in6_addr chosen_server;
static uint16_t chosen_port;

static LIST_HEAD(, lookup) lookups;
static size_t lookup_count;

int32_t resolver_open(thaw_error *error)
{
    /* No search domains: the name that leaves is the one that the policy saw. */
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES, .timeout = TRY_MS, .tries = TRIES};
    int patience = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES;
    int exact = patience | ARES_OPT_FLAGS | ARES_OPT_DOMAINS;
    int status = ares_library_init(ARES_LIB_INIT_ALL);
    if (status == ARES_SUCCESS)
        status = ares_init_options(&channels[EXACT].ares, &options, exact);
    if (status == ARES_SUCCESS)
        status = ares_init_options(&channels[SEARCHING].ares, &options, patience);
    if (status == ARES_SUCCESS)
        status = ares_get_servers_ports(channels[EXACT].ares, &host_servers);
    if (status != ARES_SUCCESS)
        return fail(error, THAW_E_SYSTEM, "cannot set up the resolver: %s", ares_strerror(status));
    return THAW_OK;
}

int32_t resolver_configure(const struct net_policy *wanted, thaw_error *error)
{
    if (wanted->resolver_port == chosen_port &&
        IN6_ARE_ADDR_EQUAL(&wanted->resolver, &chosen_server))
        return THAW_OK;
    for (size_t i = 0; i < CHANNELS; i++)
        ares_cancel(channels[i].ares);
    for (struct lookup *lookup = LIST_FIRST(&lookups); lookup; lookup = LIST_NEXT(lookup, link))
        lookup->expires = 0;

    struct ares_addr_port_node server = {.udp_port = wanted->resolver_port,
                                         .tcp_port = wanted->resolver_port};
    if (IN6_IS_ADDR_V4MAPPED(&wanted->resolver)) {
        server.family = AF_INET;
        server.addr.addr4.s_addr = wanted->resolver.s6_addr32[3];
    } else {
        server.family = AF_INET6;
        memcpy(&server.addr.addr6, &wanted->resolver, sizeof wanted->resolver);
    }
    struct ares_addr_port_node *servers = wanted->resolver_port ? &server : host_servers;
    int status = ARES_SUCCESS;
    for (size_t i = 0; status == ARES_SUCCESS && i < CHANNELS; i++)
        status = ares_set_servers_ports(channels[i].ares, servers);
    if (status != ARES_SUCCESS)
        return fail(error, THAW_E_SYSTEM, "cannot change the resolver: %s", ares_strerror(status));
    chosen_server = wanted->resolver;
    chosen_port = wanted->resolver_port;
    return THAW_OK;
}

static void take_addresses(struct lookup *lookup, const struct ares_addrinfo *result, int family)
{
    size_t end = lookup->count + LOOKUP_ADDRESSES_MAX / 2;
    for (const struct ares_addrinfo_node *node = result->nodes; node; node = node->ai_next) {
        if (node->ai_family != family || lookup->count == end)
            continue;
        const struct sockaddr_in *ipv4 = (const struct sockaddr_in *)node->ai_addr;
        const struct sockaddr_in6 *ipv6 = (const struct sockaddr_in6 *)node->ai_addr;
        lookup->addresses[lookup->count++] =
            family == AF_INET ? net_address_from_ipv4(ntohl(ipv4->sin_addr.s_addr))
                              : ipv6->sin6_addr;
        lookup->expires = MIN(lookup->expires, poller_now() + node->ai_ttl * NS_PER_SECOND);
    }
}

static void resolved(void *context, int status, int timeouts, struct ares_addrinfo *result)
{
    (void)timeouts;
    struct lookup *lookup = context;
    lookup->expires = poller_now() + CACHE_SECONDS_MAX * NS_PER_SECOND;
    if (result) {
        take_addresses(lookup, result, AF_INET);
        take_addresses(lookup, result, AF_INET6);
        ares_freeaddrinfo(result);
    }
    if (lookup->count > 0) {
        lookup->state = LOOKUP_FOUND;
        return;
    }
    lookup->was_dropped = status == ARES_ENOMEM || status == ARES_ECANCELLED;
    if (lookup->purpose != LOOKUP_TO_CHECK || status != ARES_ETIMEOUT)
        lookup->expires = 0;
    if (status == ARES_SUCCESS || status == ARES_ENODATA)
        lookup->state = LOOKUP_NO_ADDRESS;
    else
        lookup->state = status == ARES_ENOTFOUND ? LOOKUP_NOT_FOUND : LOOKUP_FAILED;
}

/* Frees what nobody uses, if it is stale or the cache is half full. */
static void sweep(void)
{
    struct lookup *next;
    size_t position = 0;
    for (struct lookup *lookup = LIST_FIRST(&lookups); lookup; lookup = next) {
        next = LIST_NEXT(lookup, link);
        bool wanted = lookup->expires > poller_now() && position++ < LOOKUPS_MAX / 2;
        if (wanted || lookup->users > 0 || lookup->state == LOOKUP_PENDING)
            continue;
        LIST_REMOVE(lookup, link);
        lookup_count--;
        free(lookup);
    }
}

struct lookup *lookup_start(const char *name, enum lookup_purpose purpose)
{
    for (struct lookup *known = LIST_FIRST(&lookups); known; known = LIST_NEXT(known, link)) {
        if (known->expires > poller_now() && known->purpose == purpose &&
            strcmp(known->name, name) == 0) {
            known->users++;
            return known;
        }
    }
    sweep();
    struct lookup *lookup = allocate(sizeof *lookup);
    memcpy(lookup->name, name, strlen(name));
    lookup->purpose = purpose;
    lookup->started = poller_now();
    lookup->users = 1;
    lookup->expires = DEADLINE_NEVER;
    LIST_INSERT_HEAD(&lookups, lookup, link);
    /* The jail says where the hosts file now is. */
    struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT | ARES_AI_ENVHOSTS};
    struct channel *channel = &channels[purpose == LOOKUP_TO_FIND_PROXY ? SEARCHING : EXACT];
    if (++lookup_count > LOOKUPS_MAX && purpose != LOOKUP_TO_FIND_PROXY)
        resolved(lookup, ARES_ENOMEM, 0, NULL);
    else
        ares_getaddrinfo(channel->ares, name, NULL, &hints, resolved, lookup);
    return lookup;
}

void lookup_release(struct lookup **lookup)
{
    if (*lookup)
        (*lookup)->users--;
    *lookup = NULL;
}

static void prepare_channel(struct channel *channel)
{
    unsigned wanted = ares_getsock(channel->ares, channel->sockets, ARES_GETSOCK_MAXNUM);
    for (unsigned i = 0; i < ARES_GETSOCK_MAXNUM; i++) {
        short events = (wanted >> i & 1 ? POLLIN : 0) |
                       (wanted >> (i + ARES_GETSOCK_MAXNUM) & 1 ? POLLOUT : 0);
        channel->slots[i] = poller_add(channel->sockets[i], events);
    }
    struct timeval left;
    if (ares_timeout(channel->ares, NULL, &left))
        poller_wake_by(clock_now_ns() + left.tv_sec * NS_PER_SECOND + left.tv_usec * 1000);
}

static void run_channel(struct channel *channel)
{
    for (size_t i = 0; i < ARES_GETSOCK_MAXNUM; i++) {
        short events = poller_result(channel->slots[i]);
        if (events)
            ares_process_fd(channel->ares,
                            events & ~POLLOUT ? channel->sockets[i] : ARES_SOCKET_BAD,
                            events & POLLOUT ? channel->sockets[i] : ARES_SOCKET_BAD);
    }
    ares_process_fd(channel->ares, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
}

void resolver_prepare(void)
{
    for (size_t i = 0; i < CHANNELS; i++)
        prepare_channel(&channels[i]);
}

void resolver_run(void)
{
    for (size_t i = 0; i < CHANNELS; i++)
        run_channel(&channels[i]);
}
