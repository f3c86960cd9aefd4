#include "gateway/policy.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

#define QUIC_PORT 443

struct net_policy policy;

struct closed_block {
    struct in6_addr first;
    unsigned prefix;
    const char *kind;
};

#define IPV4(a, b, c, d, bits)                                                                     \
    {.s6_addr = {[10] = 0xff, 0xff, a, b, c, d}}, (NET_IPV4_PREFIX + (bits))
#define IPV6(bits, ...) {.s6_addr = {__VA_ARGS__}}, bits

static const struct closed_block closed_blocks[] = {
    {IPV4(0, 0, 0, 0, 8), "loopback"},
    {IPV4(10, 0, 0, 0, 8), "private"},
    {IPV4(100, 64, 0, 0, 10), "private"},
    {IPV4(127, 0, 0, 0, 8), "loopback"},
    {IPV4(168, 63, 129, 16, 32), "metadata"},
    {IPV4(169, 254, 0, 0, 16), "link-local or metadata"},
    {IPV4(172, 16, 0, 0, 12), "private"},
    {IPV4(192, 0, 0, 0, 24), "reserved"},
    {IPV4(192, 168, 0, 0, 16), "private"},
    {IPV4(198, 18, 0, 0, 15), "reserved"},
    {IPV4(224, 0, 0, 0, 4), "multicast"},
    {IPV4(240, 0, 0, 0, 4), "reserved"},
    {IPV6(127, 0), "loopback"},
    {IPV6(32, 0x20, 0x01), "tunnelled"},
    {IPV6(16, 0x20, 0x02), "tunnelled"},
    {IPV6(7, 0xfc), "private"},
    {IPV6(10, 0xfe, 0x80), "link-local"},
};
static const struct closed_block global_ipv6 = {IPV6(3, 0x20), NULL};
static const struct closed_block nat64 = {IPV6(96, 0, 0x64, 0xff, 0x9b), NULL};
static const struct closed_block other_ipv6 = {IPV6(16, 0), "reserved"};

static bool within(const struct in6_addr *address, const struct closed_block *block)
{
    return net_address_within(address, &block->first, block->prefix);
}

/* NULL for a public address. */
static const struct closed_block *closed_block_of(const struct in6_addr *address)
{
    for (size_t i = 0; i < COUNT_OF(closed_blocks); i++) {
        if (within(address, &closed_blocks[i]))
            return &closed_blocks[i];
    }
    return IN6_IS_ADDR_V4MAPPED(address) || within(address, &global_ipv6) ? NULL : &other_ipv6;
}

/* A NAT64 address is judged as the IPv4 address to which it leads. */
static struct in6_addr real_address(const struct in6_addr *address)
{
    return within(address, &nat64) ? net_address_from_ipv4(ntohl(address->s6_addr32[3])) : *address;
}

const char *policy_scope(const struct in6_addr *address)
{
    struct in6_addr real = real_address(address);
    const struct closed_block *block = closed_block_of(&real);
    return block ? block->kind : NULL;
}

bool refuse(struct reason *reason, const char *cause, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    reason->cause = cause;
    vsnprintf(reason->text, sizeof reason->text, format, arguments);
    va_end(arguments);
    return false;
}

const char *destination_host(const struct destination *to, char text[INET6_ADDRSTRLEN])
{
    return to->name[0] ? to->name : net_address_format(&to->address, text);
}

static bool rule_has(const struct net_rule *rule, const struct destination *to)
{
    if (!net_rule_has_port(rule, to->port))
        return false;
    return to->name[0] ? net_rule_has_name(rule, to->name)
                       : net_rule_has_address(rule, &to->address);
}

static bool any_has(const struct net_rules *list, const struct destination *to)
{
    for (size_t i = 0; i < list->count; i++) {
        /* Another resolver would look up any name, so its port has to be asked for. */
        if (list == &policy.allow && to->port == NET_DNS_PORT &&
            net_rule_has_every_port(&list->rules[i]))
            continue;
        if (rule_has(&list->rules[i], to))
            return true;
    }
    return false;
}

bool policy_allows_lookup(const char *name, struct reason *reason)
{
    for (size_t i = 0; i < policy.allow.count; i++) {
        if (net_rule_has_name(&policy.allow.rules[i], name))
            return true;
    }
    if (!policy.observe && !policy.is_unfiltered)
        return refuse(reason, "no_rule", "no rule allows this name");
    for (size_t i = 0; i < policy.deny.count; i++) {
        const struct net_rule *rule = &policy.deny.rules[i];
        if (net_rule_has_name(rule, name) && net_rule_has_every_port(rule))
            return refuse(reason, "deny_rule", "a rule denies this name");
    }
    return true;
}

/* A range opens a closed block only from within, so that a wide one does not do so by accident. */
static bool is_opened(const struct destination *to, unsigned block_prefix)
{
    for (size_t i = 0; i < policy.allow.count; i++) {
        const struct net_rule *rule = &policy.allow.rules[i];
        if (rule->kind == NET_RULE_ADDRESSES && rule->prefix >= block_prefix && rule_has(rule, to))
            return true;
    }
    return false;
}

static bool rules_allow(const struct destination *to, struct reason *reason)
{
    if (policy.is_unfiltered || any_has(&policy.allow, to))
        return true;
    if (to->port == NET_DNS_PORT)
        return refuse(reason, "no_rule", "no rule names port 53 of this host");
    if (!policy.observe)
        return refuse(reason, "no_rule", "no rule allows this host and port");
    return !any_has(&policy.deny, to) || refuse(reason, "deny_rule", "a rule denies it");
}

bool policy_allows(const struct destination *to, struct reason *reason)
{
    if (!to->name[0])
        return policy_allows_dial(to, reason);
    if (to->udp && to->port == QUIC_PORT)
        return refuse(reason, "protocol", "QUIC hides the name that it asks for; use TCP");
    return rules_allow(to, reason);
}

bool policy_allows_dial(const struct destination *to, struct reason *reason)
{
    struct destination literal = {.address = real_address(&to->address), .port = to->port};
    char text[INET6_ADDRSTRLEN];
    const struct closed_block *block = closed_block_of(&literal.address);
    if (block && !policy.is_unfiltered && !is_opened(&literal, block->prefix))
        return refuse(reason, "closed_address",
                      "%s is a %s address, which opens only to a rule that gives it as an address",
                      net_address_format(&to->address, text), block->kind);
    if (!rules_allow(to, reason))
        return false;
    /* A name that is merely observed does not get round a denied address. */
    return any_has(&policy.allow, to) || rules_allow(&literal, reason);
}

bool policy_gives_address(const struct destination *to)
{
    return is_opened(&(struct destination){.address = to->address, .port = to->port}, 0);
}

bool policy_is_proxy_exception(const struct destination *to)
{
    return any_has(&policy.direct, to);
}

bool secret_is_for(const struct net_secret *secret, const struct destination *to)
{
    return !to->udp && rule_has(&secret->host, to);
}

bool policy_has_secret_for(const struct destination *to)
{
    for (size_t i = 0; i < policy.secret_count; i++) {
        if (secret_is_for(&policy.secrets[i], to))
            return true;
    }
    return false;
}
