#include "lib/network/plan.h"

#include <inttypes.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/network/proxy_choice.h"
#include "lib/store/settings.h"
#include "wire/gateway.h"
#include "wire/net_policy.h"

#define KNOWN_FLAGS                                                                                \
    (THAW_NETWORK_OBSERVE | THAW_NETWORK_TAP_FD | THAW_NETWORK_OPTIONAL | THAW_NETWORK_UNFILTERED)
/* Leaves the gateway's message room for its header. */
#define PLAN_BYTES_MAX (GATEWAY_MESSAGE_MAX - KIB)

const char *plan_get(const struct plan *plan, const char *key)
{
    return strings_get(CONST_STRINGS(plan->entries), key);
}

void plan_clear(struct plan *plan)
{
    gateway_entries_free(plan->entries);
    *plan = (struct plan){0};
}

/* Leaves out a NULL value. */
static bool add(struct plan *plan, const char *key, const char *value)
{
    if (!value)
        return true;
    char *entry = malloc(strlen(key) + strlen(value) + sizeof "=");
    if (!entry)
        return false;
    char *end = stpcpy(stpcpy(stpcpy(entry, key), "="), value);
    bool added = strings_add(&plan->entries, entry);
    explicit_bzero(entry, end - entry);
    free(entry);
    return added;
}

static bool add_all(struct plan *plan, const char *key, const char *const *values)
{
    for (; values && *values; values++) {
        if (!add(plan, key, *values))
            return false;
    }
    return true;
}

static bool add_number(struct plan *plan, const char *key, bool given, uint64_t number)
{
    char text[NUMBER_SIZE];
    snprintf(text, sizeof text, "%" PRIu64, number);
    return add(plan, key, given ? text : NULL);
}

/* An IPv4 address and its mask, in the host's byte order. */
static bool parse_ipv4(const char *text, uint32_t *address, uint32_t *mask)
{
    struct net_rule rule;
    if (strchr(text, ':') || net_rule_parse(text, &rule, NULL) != THAW_OK ||
        rule.kind != NET_RULE_ADDRESSES)
        return false;
    *address = ntohl(rule.address.s6_addr32[3]);
    *mask = UINT32_MAX << (NET_ADDRESS_BITS - rule.prefix);
    return true;
}

static int32_t check_tap(const struct plan *plan, thaw_error *error)
{
    const char *name = plan_get(plan, "tap"), *own = plan_get(plan, "address");
    const char *router = plan_get(plan, "router"), *dns = plan_get(plan, "dns");
    uint32_t address = 0, mask = 0, other, other_mask;
    if (name && plan_get(plan, "tap_fd"))
        return fail_invalid(error, "give a TAP device by name or by descriptor, not both");
    if (name && (!name[0] || strlen(name) >= IF_NAMESIZE))
        return fail_invalid(error, "a TAP device's name has 1 to %d characters", IF_NAMESIZE - 1);
    if (own && (!strchr(own, '/') || !parse_ipv4(own, &address, &mask)))
        return fail_invalid(error, "the guest's address '%s' is not like 192.0.2.2/24", own);
    if (router && (!own || strchr(router, '/') || !parse_ipv4(router, &other, &other_mask) ||
                   (other ^ address) & mask))
        return fail_invalid(
            error, "the router '%s' is not an address in the network of the guest's address",
            router);
    struct in6_addr server;
    if (dns && !net_address_parse(dns, &server))
        return fail_invalid(error, "the name server '%s' is not an address", dns);
    return THAW_OK;
}

static int32_t check(struct plan *plan, thaw_error *error)
{
    size_t bytes = 0;
    for (char **entry = plan->entries; entry && *entry; entry++)
        bytes += strlen(*entry) + 1;
    if (bytes > PLAN_BYTES_MAX)
        return fail(error, THAW_E_LIMIT, "the network's rules and secrets are over %llu KiB",
                    PLAN_BYTES_MAX / KIB);
    struct net_policy policy;
    int32_t status = net_policy_parse(CONST_STRINGS(plan->entries), &policy, error);
    bool needs_gateway = net_policy_needs_gateway(&policy);
    bool speaks_of_gateway =
        needs_gateway || policy.deny.count || policy.resolver_port || plan_has_proxy(plan);
    net_policy_clear(&policy);
    TRY(status);

    if (plan_get(plan, "tap") || plan_get(plan, "tap_fd")) {
        plan->backend = BACKEND_TAP;
        if (speaks_of_gateway)
            return fail_invalid(
                error,
                "rules, secrets, proxies and published ports are the gateway's, and cannot be "
                "enforced on a TAP device");
        return check_tap(plan, error);
    }
    plan->backend = needs_gateway ? BACKEND_GATEWAY : BACKEND_NONE;
    if (plan_get(plan, "address") || plan_get(plan, "router") || plan_get(plan, "dns"))
        return fail_invalid(error, "an address, a router or a name server needs a TAP device");
    return THAW_OK;
}

bool plan_has_proxy(const struct plan *plan)
{
    return plan_get(plan, "https_proxy") || plan_get(plan, "http_proxy");
}

/* The options as they are kept, which is without credentials. */
static int32_t add_proxy_options(struct plan *plan, const thaw_network_options *options,
                                 thaw_error *error)
{
    struct net_proxy proxy;
    struct net_rules exceptions = {0};
    int32_t status = net_proxy_parse_exceptions(options->no_proxy ?: "", true, &exceptions, error);
    free(exceptions.rules);
    TRY(status);
    TRY(net_proxy_parse(options->proxy ?: "", &proxy, error));
    const char *kept = proxy.port ? proxy.label : "none";
    bool added = add(plan, "proxy", options->proxy ? kept : NULL) &&
                 add(plan, "no_proxy", options->no_proxy);
    return added ? THAW_OK : fail_no_memory(error);
}

/* The proxies in force, from the options and the environment. `url` may be NULL. */
static int32_t add_proxies(struct plan *plan, const char *url, thaw_error *error)
{
    struct proxy_choice choice;
    bool reaches_out =
        plan_get(plan, "allow") || plan_get(plan, "secret") || plan_get(plan, "observe");
    if (!reaches_out && !url)
        return THAW_OK;
    TRY(proxy_choose(url, plan_get(plan, "no_proxy"), &choice, error));
    bool added = add(plan, "https_proxy", choice.urls[NET_PROXY_HTTPS]) &&
                 add(plan, "http_proxy", choice.urls[NET_PROXY_HTTP]) &&
                 add(plan, "direct", plan_has_proxy(plan) ? choice.exceptions : NULL);
    return added ? THAW_OK : fail_no_memory(error);
}

static int32_t add_secret(struct plan *plan, const thaw_secret *given, thaw_error *error)
{
    thaw_secret secret;
    TRY(API_READ(&secret, given, error));
    if (secret.flags & ~THAW_SECRET_WHOLE_HEADER)
        return fail_invalid(error, "a secret has unknown flags");
    const char *name = secret.name ? secret.name : "";
    bool added = add(plan, "secret", name) && add(plan, "host", secret.host) &&
                 add(plan, "header", secret.header) &&
                 add_number(plan, "whole", secret.flags & THAW_SECRET_WHOLE_HEADER, 1) &&
                 add(plan, "value", secret.value ? secret.value : getenv(name));
    return added ? THAW_OK : fail_no_memory(error);
}

static int32_t add_ca_file(struct plan *plan, const char *path, thaw_error *error)
{
    /* A named sandbox may be resumed from another directory. */
    AUTO_FREE char *absolute = realpath(path, NULL);
    FILE *file = absolute ? fopen(absolute, "re") : NULL;
    if (!file)
        return fail_errno(error, "cannot read the CA file %s", path);
    char line[KIB];
    bool found = false;
    for (size_t count = 0; !found && count < 64 * KIB && fgets(line, sizeof line, file); count++)
        found = strstr(line, "-----BEGIN ") && strstr(line, " CERTIFICATE-----");
    fclose(file);
    if (!found)
        return fail_invalid(error, "%s holds no certificate in PEM", path);
    return add(plan, "ca_file", absolute) ? THAW_OK : fail_no_memory(error);
}

int32_t plan_from_options(struct plan *plan, const thaw_network_options *options, thaw_error *error)
{
    thaw_network_options own;
    TRY(API_READ(&own, options, error));
    if (own.flags & ~KNOWN_FLAGS)
        return fail_invalid(error, "the network options have unknown flags");
    if (own.flags & THAW_NETWORK_TAP_FD && own.tap_fd < 0)
        return fail_invalid(error, "the TAP device's descriptor is negative");
    if (!add_all(plan, "allow", own.allow) || !add_all(plan, "deny", own.deny) ||
        !add_all(plan, "publish", own.publish) || !add(plan, "resolver", own.resolver) ||
        !add_number(plan, "observe", own.flags & THAW_NETWORK_OBSERVE, 1) ||
        !add_number(plan, "unfiltered", own.flags & THAW_NETWORK_UNFILTERED, 1) ||
        !add_number(plan, "rate", own.bytes_per_second, own.bytes_per_second) ||
        !add_number(plan, "tap_fd", own.flags & THAW_NETWORK_TAP_FD, own.tap_fd) ||
        !add(plan, "tap", own.tap) || !add(plan, "address", own.address) ||
        !add(plan, "router", own.router) || !add(plan, "dns", own.dns))
        return fail_no_memory(error);
    if (own.ca_file)
        TRY(add_ca_file(plan, own.ca_file, error));
    TRY(add_proxy_options(plan, &own, error));
    for (; own.secrets && *own.secrets; own.secrets++)
        TRY(add_secret(plan, *own.secrets, error));
    plan->is_optional = own.flags & THAW_NETWORK_OPTIONAL;
    if (plan->is_optional && plan->entries)
        return fail_invalid(error, "THAW_NETWORK_OPTIONAL goes with no other network option");
    TRY(add_proxies(plan, own.proxy, error));
    return check(plan, error);
}

int32_t thaw_network_check(const thaw_network_options *options, thaw_error *error)
{
    AUTO_PLAN struct plan plan = {0};
    return options ? plan_from_options(&plan, options, error) : THAW_OK;
}

int32_t plan_from_rules(struct plan *plan, const char *const *rules, thaw_error *error)
{
    for (; rules && *rules; rules++) {
        const char *secret = net_entry_value(*rules, "secret");
        if (!strings_add(&plan->entries, *rules) || (secret && !add(plan, "value", getenv(secret))))
            return fail_no_memory(error);
    }
    TRY(add_proxies(plan, plan_get(plan, "proxy"), error));
    return plan->entries ? check(plan, error) : THAW_OK;
}

static bool has_entry(const struct plan *plan, const char *wanted)
{
    for (char **entry = plan->entries; entry && *entry; entry++) {
        if (strcmp(*entry, wanted) == 0)
            return true;
    }
    return false;
}

bool plan_list_dropped(const struct plan *plan, const char *const *rules, char *text, size_t size)
{
    size_t used = 0, unlisted = 0;
    for (; rules && *rules; rules++) {
        const char *entry = *rules;
        if (has_entry(plan, entry))
            continue;
        if (used + strlen(entry) + sizeof ", (and more)" + NUMBER_SIZE < size)
            used += snprintf(text + used, size - used, "%s%s", used ? ", " : "", entry);
        else
            unlisted++;
    }
    if (unlisted)
        snprintf(text + used, size - used, " (and %zu more)", unlisted);
    return used || unlisted;
}

static bool is_stored(const char *entry)
{
    static const char *const never_stored[] = {"value", "https_proxy", "http_proxy", "direct"};
    for (size_t i = 0; i < COUNT_OF(never_stored); i++) {
        if (net_entry_value(entry, never_stored[i]))
            return false;
    }
    return true;
}

bool plan_store(const struct plan *plan, char ***rules)
{
    char **entries = plan_get(plan, "tap_fd") ? NULL : plan->entries;
    for (; entries && *entries; entries++) {
        if (is_stored(*entries) && !strings_add(rules, *entries))
            return false;
    }
    return true;
}

int32_t plan_for_fork(struct plan *plan, const struct plan *parent, thaw_error *error)
{
    if (!network_rules_for_fork(&plan->entries, CONST_STRINGS(parent->entries)))
        return fail_no_memory(error);
    return plan->entries ? check(plan, error) : THAW_OK;
}

bool plan_make_env(const struct plan *plan, char ***env)
{
    struct net_policy policy;
    bool made = net_policy_parse(CONST_STRINGS(plan->entries), &policy, NULL) == THAW_OK;
    for (size_t i = 0; made && i < policy.secret_count; i++) {
        const struct net_secret *secret = &policy.secrets[i];
        char placeholder[NET_PLACEHOLDER_SIZE];
        snprintf(placeholder, sizeof placeholder, NET_PLACEHOLDER_FORMAT, secret->name);
        made = secret->whole_header || strings_set(env, secret->name, placeholder);
    }
    net_policy_clear(&policy);
    return made;
}

void plan_describe_nic(const struct plan *plan, struct buffer *request)
{
    bool to_gateway = plan->backend == BACKEND_GATEWAY;
    const char *own = to_gateway ? GATEWAY_GUEST_ADDRESS : plan_get(plan, "address");
    const char *router = to_gateway ? GATEWAY_OWN_ADDRESS : plan_get(plan, "router");
    const char *dns = to_gateway ? GATEWAY_OWN_ADDRESS : plan_get(plan, "dns");
    uint32_t address, mask;
    guest_put_number(request, TAG_GATEWAY, to_gateway);
    guest_put_number(request, TAG_MTU, to_gateway ? GATEWAY_MTU : ETHERMTU);
    if (own && parse_ipv4(own, &address, &mask)) {
        guest_put_number(request, TAG_ADDRESS, address);
        guest_put_number(request, TAG_NETMASK, mask);
    }
    if (router && parse_ipv4(router, &address, &mask))
        guest_put_number(request, TAG_ROUTER, address);
    if (dns) {
        char text[KIB];
        snprintf(text, sizeof text, "%snameserver %s\n",
                 to_gateway ? "# To see what was denied, and why: curl gateway.thaw.internal\n"
                            : "",
                 dns);
        guest_put_text(request, TAG_RESOLV_CONF, text);
    }
}
