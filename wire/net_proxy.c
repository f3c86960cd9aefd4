#include "wire/net_proxy.h"

#include <strings.h>

#include "base/util.h"

#define BLANKS " \t\r\n"
#define SEPARATORS ",;" BLANKS
#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+"
#define SCHEME_END "://"
#define HTTP_SCHEME "http" SCHEME_END
#define ENTRY_SIZE (2 * NET_NAME_SIZE)

static bool is_none(const char *text)
{
    if (strncasecmp(text, "none", strlen("none")) == 0)
        text += strlen("none");
    return text[strspn(text, BLANKS)] == '\0';
}

static bool parse_host(const char *text, struct net_proxy *proxy)
{
    char url[ENTRY_SIZE];
    struct net_rule rule;
    if (strlen(HTTP_SCHEME) + strlen(text) >= sizeof url || strstr(text, SCHEME_END))
        return false;
    stpcpy(stpcpy(url, HTTP_SCHEME), text);
    if (net_rule_parse(url, &rule, NULL) != THAW_OK || rule.first_port != rule.last_port ||
        (rule.kind != NET_RULE_NAME && !net_rule_is_one_address(&rule)))
        return false;
    memcpy(proxy->name, rule.name, sizeof proxy->name);
    proxy->address = rule.address;
    proxy->port = rule.first_port;
    net_authority_format(proxy->name, &proxy->address, proxy->port, proxy->label);
    return true;
}

int32_t net_proxy_parse(const char *url, struct net_proxy *proxy, thaw_error *error)
{
    *proxy = (struct net_proxy){0};
    url += strspn(url, BLANKS);
    if (is_none(url))
        return THAW_OK;
    if (strlen(url) > NET_PROXY_URL_MAX)
        return fail_invalid(error, "the proxy's URL is longer than 8 KiB");
    if (strncasecmp(url, HTTP_SCHEME, strlen(HTTP_SCHEME)) == 0)
        url += strlen(HTTP_SCHEME);
    else if (strncasecmp(url, "https" SCHEME_END, strlen("https" SCHEME_END)) == 0)
        return fail_invalid(error, "thaw does not speak TLS to a proxy; its URL starts with "
                                   "http://, also for HTTPS traffic");
    else if (starts_with(url + strspn(url, SCHEME_CHARACTERS), SCHEME_END))
        return fail_invalid(error, "only an http:// proxy is supported, and no SOCKS proxy");

    /* The last one, since people leave '@' and '/' in passwords unescaped. */
    const char *at = strrchr(url, '@');
    if (at) {
        proxy->credentials = url;
        proxy->credentials_length = at - url;
    }
    if (!parse_host(at ? at + 1 : url, proxy))
        return fail_invalid(error, "the proxy is not like http://[USER:PASSWORD@]HOST[:PORT]");
    return THAW_OK;
}

static bool parse_exception(const char *text, size_t length, struct net_rule *rule)
{
    char entry[ENTRY_SIZE];
    if (length >= sizeof entry)
        return false;
    *(char *)mempcpy(entry, text, length) = '\0';
    return net_rule_parse(entry + (entry[0] == '.'), rule, NULL) == THAW_OK;
}

/* As for curl, "a.test", ".a.test" and "*.a.test" all mean that name and those below it. */
static int32_t add_exception(struct net_rules *rules, struct net_rule *rule, thaw_error *error)
{
    if (rule->kind == NET_RULE_NAME || rule->kind == NET_RULE_SUBDOMAINS) {
        rule->kind = NET_RULE_NAME;
        TRY(net_rules_add(rules, rule, error));
        rule->kind = NET_RULE_SUBDOMAINS;
    }
    return net_rules_add(rules, rule, error);
}

int32_t net_proxy_parse_exceptions(const char *list, bool is_strict, struct net_rules *rules,
                                   thaw_error *error)
{
    for (size_t length; *(list += strspn(list, SEPARATORS)); list += length) {
        struct net_rule rule;
        length = strcspn(list, SEPARATORS);
        if (parse_exception(list, length, &rule))
            TRY(add_exception(rules, &rule, error));
        else if (is_strict)
            return fail_invalid(error,
                                "'%.*s' cannot go around the proxy: it is no domain, address or "
                                "range such as 10.0.0.0/8",
                                (int)MIN(length, NET_NAME_SIZE), list);
    }
    return THAW_OK;
}
