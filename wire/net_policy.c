#include "wire/net_policy.h"

#include <string.h>
#include <strings.h>

#include "base/util.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

const char *net_entry_value(const char *entry, const char *key)
{
    size_t length = strlen(key);
    return strncmp(entry, key, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

bool net_is_token(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (!text[i] || !strchr(LETTERS DIGITS "-_.!#$%&'*+^`|~", text[i]))
            return false;
    }
    return length > 0;
}

static int32_t add_rule(struct net_rules *list, const char *text, thaw_error *error)
{
    struct net_rule rule;
    TRY(net_rule_parse(text, &rule, error));
    return net_rules_add(list, &rule, error);
}

static int32_t add_published(struct net_policy *policy, const char *text, thaw_error *error)
{
    size_t length = strcspn(text, ":");
    const char *second = text[length] ? text + length + 1 : text;
    unsigned host, guest;
    if (!net_number_parse(text, length, UINT16_MAX, &host) ||
        !net_number_parse(second, strlen(second), UINT16_MAX, &guest) || guest == 0)
        return fail_invalid(
            error, "cannot publish '%s': write PORT or HOST_PORT:GUEST_PORT, from 1 to 65535",
            text);
    for (size_t i = 0; i < policy->published_count; i++) {
        const struct net_published *other = &policy->published[i];
        if (other->host_port == host && other->guest_port == guest)
            return THAW_OK;
        if (other->host_port == host && host != 0)
            return fail_invalid(error, "host port %u is published twice", host);
    }
    if (policy->published_count == NET_PUBLISHED_MAX)
        return fail(error, THAW_E_LIMIT, "at most %d ports can be published", NET_PUBLISHED_MAX);
    policy->published[policy->published_count++] = (struct net_published){host, guest};
    return THAW_OK;
}

static int32_t set_resolver(struct net_policy *policy, const char *text, thaw_error *error)
{
    struct net_rule rule;
    if (net_rule_parse(text, &rule, NULL) != THAW_OK || !net_rule_is_one_address(&rule) ||
        (rule.first_port != rule.last_port && !net_rule_has_every_port(&rule)))
        return fail_invalid(error, "the resolver '%s' is not ADDRESS or ADDRESS:PORT", text);
    policy->resolver = rule.address;
    policy->resolver_port = net_rule_has_every_port(&rule) ? NET_DNS_PORT : rule.first_port;
    return THAW_OK;
}

static int32_t add_secret(struct net_policy *policy, const char *name, thaw_error *error)
{
    size_t length = strlen(name);
    /* The text is not repeated, since someone may have put the value in the name's place. */
    if (length == 0 || length > NET_SECRET_NAME_MAX || strchr(DIGITS, name[0]) ||
        strspn(name, LETTERS DIGITS "_") != length)
        return fail_invalid(error,
                            "a secret is named like an environment variable, such as API_KEY");
    if (policy->secret_count == NET_SECRETS_MAX)
        return fail(error, THAW_E_LIMIT, "a sandbox has at most %d secrets", NET_SECRETS_MAX);
    policy->secrets[policy->secret_count++] =
        (struct net_secret){.name = name, .header = "Authorization"};
    return THAW_OK;
}

/* Each switch loosens the policy, so a damaged one must not count as on. */
static int32_t switch_on(bool *is_on, const char *entry, const char *value, thaw_error *error)
{
    if (strcmp(value, "1") != 0)
        return fail_invalid(error, "the network's setting '%s' can only have the value 1", entry);
    *is_on = true;
    return THAW_OK;
}

static int32_t describe_secret(struct net_policy *policy, const char *entry, thaw_error *error)
{
    struct net_secret *secret = &policy->secrets[policy->secret_count - 1];
    const char *host = net_entry_value(entry, "host");
    if (host) {
        TRY(add_rule(&policy->allow, host, error));
        secret->host = policy->allow.rules[policy->allow.count - 1];
    }
    secret->header = net_entry_value(entry, "header") ?: secret->header;
    secret->value = net_entry_value(entry, "value") ?: secret->value;
    const char *whole = net_entry_value(entry, "whole");
    return whole ? switch_on(&secret->whole_header, entry, whole, error) : THAW_OK;
}

static int32_t parse_entry(struct net_policy *policy, const char *entry, thaw_error *error)
{
    const char *equals = strchr(entry, '=');
    if (!equals)
        return THAW_OK;
    const char *value = equals + 1;
    if (net_entry_value(entry, "allow"))
        return add_rule(&policy->allow, value, error);
    if (net_entry_value(entry, "deny"))
        return add_rule(&policy->deny, value, error);
    if (net_entry_value(entry, "publish"))
        return add_published(policy, value, error);
    if (net_entry_value(entry, "resolver"))
        return set_resolver(policy, value, error);
    if (net_entry_value(entry, "https_proxy"))
        return net_proxy_parse(value, &policy->proxies[NET_PROXY_HTTPS], error);
    if (net_entry_value(entry, "http_proxy"))
        return net_proxy_parse(value, &policy->proxies[NET_PROXY_HTTP], error);
    if (net_entry_value(entry, "direct"))
        return net_proxy_parse_exceptions(value, false, &policy->direct, error);
    if (net_entry_value(entry, "secret"))
        return add_secret(policy, value, error);
    if (net_entry_value(entry, "observe"))
        return switch_on(&policy->observe, entry, value, error);
    if (net_entry_value(entry, "unfiltered"))
        return switch_on(&policy->is_unfiltered, entry, value, error);
    return policy->secret_count ? describe_secret(policy, entry, error) : THAW_OK;
}

static bool header_may_hold_secret(const char *header)
{
    /* These steer the request, or the gateway sets them itself. */
    static const char *const reserved[] = {"Host",    "Content-Length", "Transfer-Encoding",
                                           "Upgrade", "Connection",     "Accept-Encoding"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (strcasecmp(header, reserved[i]) == 0)
            return false;
    }
    return net_is_token(header, strlen(header)) && strlen(header) <= NET_SECRET_NAME_MAX;
}

static const char *secret_problem(const struct net_secret *secret)
{
    enum net_rule_kind kind = secret->host.kind;
    if (kind != NET_RULE_NAME && kind != NET_RULE_SUBDOMAINS &&
        !net_rule_is_one_address(&secret->host))
        return "needs a host: a name, a wildcard or one address";
    if (!header_may_hold_secret(secret->header))
        return "cannot go into that header";
    if (!secret->value || !secret->value[0])
        return "has no value: set the environment variable of that name";
    if (strlen(secret->value) > NET_SECRET_VALUE_MAX)
        return "is longer than 8 KiB";
    for (const char *c = secret->value; *c; c++) {
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            return "holds a line break or another control character, which no header can";
    }
    return NULL;
}

int32_t net_policy_parse(const char *const *list, struct net_policy *policy, thaw_error *error)
{
    *policy = (struct net_policy){0};
    for (; list && *list; list++)
        TRY(parse_entry(policy, *list, error));
    if (policy->is_unfiltered &&
        (policy->allow.count || policy->deny.count || policy->observe || policy->resolver_port ||
         policy->proxies[NET_PROXY_HTTPS].port || policy->proxies[NET_PROXY_HTTP].port))
        return fail_invalid(error, "an unfiltered network has no rule, secret, resolver or proxy");
    for (size_t i = 0; i < policy->secret_count; i++) {
        const char *problem = secret_problem(&policy->secrets[i]);
        if (problem)
            return fail_invalid(error, "the secret %s %s", policy->secrets[i].name, problem);
    }
    return THAW_OK;
}

void net_policy_clear(struct net_policy *policy)
{
    free(policy->allow.rules);
    free(policy->deny.rules);
    free(policy->direct.rules);
    *policy = (struct net_policy){0};
}

bool net_policy_needs_gateway(const struct net_policy *policy)
{
    return policy->allow.count || policy->observe || policy->is_unfiltered ||
           policy->published_count;
}
