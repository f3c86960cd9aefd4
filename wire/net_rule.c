#include "wire/net_rule.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"

#define LABEL_MAX 63
#define RULE_MAX 2048
#define IPV4_OFFSET (NET_IPV4_PREFIX / CHAR_BIT)
#define BLANKS " \t\r\n"

struct in6_addr net_address_from_ipv4(uint32_t host_order)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(UINT16_MAX), htonl(host_order)}};
}

bool net_address_parse(const char *text, struct in6_addr *address)
{
    struct in_addr ipv4;
    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, address) == 1;
    *address = net_address_from_ipv4(ntohl(ipv4.s_addr));
    return true;
}

const char *net_address_format(const struct in6_addr *address, char text[INET6_ADDRSTRLEN])
{
    if (IN6_IS_ADDR_V4MAPPED(address))
        return inet_ntop(AF_INET, address->s6_addr + IPV4_OFFSET, text, INET6_ADDRSTRLEN);
    return inet_ntop(AF_INET6, address, text, INET6_ADDRSTRLEN);
}

bool net_address_within(const struct in6_addr *address, const struct in6_addr *block,
                        unsigned prefix)
{
    unsigned bytes = prefix / CHAR_BIT;
    unsigned bits = prefix % CHAR_BIT;
    if (memcmp(address, block, bytes) != 0)
        return false;
    return bits == 0 || (address->s6_addr[bytes] ^ block->s6_addr[bytes]) >> (CHAR_BIT - bits) == 0;
}

void net_authority_format(const char *name, const struct in6_addr *address, uint16_t port,
                          char text[NET_AUTHORITY_SIZE])
{
    char numeric[INET6_ADDRSTRLEN];
    const char *host = name[0] ? name : net_address_format(address, numeric);
    snprintf(text, NET_AUTHORITY_SIZE, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
}

bool net_name_normalize(const char *text, size_t length, char name[NET_NAME_SIZE])
{
    if (length > 0 && text[length - 1] == '.')
        length--;
    if (length >= NET_NAME_SIZE)
        return false;
    size_t label = 0;
    for (size_t i = 0; i < length; i++) {
        char c = text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i];
        if (c == '.' && label > 0)
            label = 0;
        else if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_')
            label++;
        else
            return false;
        if (label > LABEL_MAX)
            return false;
        name[i] = c;
    }
    name[length] = '\0';
    /* Resolvers read "127.1" and "0x7f000001" as addresses, and no top-level domain is like that.
     */
    const char *last = name + length - label;
    return label > 0 && strspn(last, "0123456789") < label && strncmp(last, "0x", 2) != 0;
}

bool net_number_parse(const char *text, size_t length, unsigned max, unsigned *number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] < '0' || text[i] > '9')
            return false;
        value = value * 10 + (uint64_t)(text[i] - '0');
        if (value > max)
            return false;
    }
    *number = (unsigned)value;
    return length > 0;
}

/* Each of these returns what is wrong, or NULL. They cut up their text. */

static const char *parse_ports(const char *text, struct net_rule *rule)
{
    size_t length = strcspn(text, "-");
    const char *second = text[length] ? text + length + 1 : text;
    unsigned first, last;
    if (!net_number_parse(text, length, UINT16_MAX, &first) ||
        !net_number_parse(second, strlen(second), UINT16_MAX, &last) || first == 0 || first > last)
        return "a port is a number from 1 to 65535, or a range such as 8000-8099";
    rule->first_port = first;
    rule->last_port = last;
    return NULL;
}

static const char *parse_range(char *text, char *slash, struct net_rule *rule)
{
    *slash = '\0';
    if (!net_address_parse(text, &rule->address))
        return "a rule covers a whole host, so it has no path";
    unsigned base = strchr(text, ':') ? 0 : NET_IPV4_PREFIX;
    unsigned bits;
    if (!net_number_parse(slash + 1, strlen(slash + 1), NET_ADDRESS_BITS - base, &bits))
        return "the length of a range is at most 32, or 128 for IPv6";
    rule->kind = bits == 0 && base ? NET_RULE_ANY : NET_RULE_ADDRESSES;
    rule->prefix = base + bits;
    return NULL;
}

static const char *parse_host(char *text, struct net_rule *rule)
{
    char *slash = strchr(text, '/');
    if (slash)
        return parse_range(text, slash, rule);
    if (net_address_parse(text, &rule->address)) {
        rule->kind = NET_RULE_ADDRESSES;
        rule->prefix = NET_ADDRESS_BITS;
        return NULL;
    }
    if (strcmp(text, "*") == 0) {
        rule->kind = NET_RULE_ANY;
        return NULL;
    }
    rule->kind = strncmp(text, "*.", 2) == 0 ? NET_RULE_SUBDOMAINS : NET_RULE_NAME;
    if (rule->kind == NET_RULE_SUBDOMAINS)
        text += 2;
    if (strchr(text, '*') || text[0] == '.')
        return "a wildcard is written as *.example.com";
    if (strpbrk(text, ", "))
        return "a rule names one host";
    if (!net_name_normalize(text, strlen(text), rule->name))
        return "it is neither an address nor a host name in ASCII";
    return NULL;
}

static const char *parse_host_and_ports(char *text, struct net_rule *rule)
{
    char *colon = strrchr(text, ':');
    if (text[0] == '[') {
        char *end = strchr(++text, ']');
        if (!end || (end[1] && end + 1 != colon) || !memchr(text, ':', end - text))
            return "an IPv6 address with a port is written as [2001:db8::1]:443";
        colon = end[1] ? colon : NULL;
        *end = '\0';
    } else if (colon != strchr(text, ':')) {
        colon = NULL;
    }
    if (colon)
        *colon = '\0';
    const char *problem = parse_host(text, rule);
    return problem || !colon ? problem : parse_ports(colon + 1, rule);
}

static const char *parse_url(const char *scheme, char *rest, struct net_rule *rule)
{
    static const struct {
        const char *scheme;
        uint16_t port;
    } defaults[] = {{"http", 80}, {"https", 443}, {"ws", 80}, {"wss", 443},
                    {"ssh", 22},  {"git", 9418},  {"ftp", 21}};

    /* As in "git+https". */
    if (strchr(scheme, '+'))
        scheme = strrchr(scheme, '+') + 1;
    rule->first_port = rule->last_port = 0;
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        if (strcasecmp(scheme, defaults[i].scheme) == 0)
            rule->first_port = rule->last_port = defaults[i].port;
    }
    rest[strcspn(rest, "/?#")] = '\0';
    if (strchr(rest, '\\'))
        return "a URL holds no backslash";
    char *user_end = strrchr(rest, '@');
    const char *problem = parse_host_and_ports(user_end ? user_end + 1 : rest, rule);
    return problem || rule->first_port ? problem : "this kind of URL needs a port";
}

static const char *parse_rule(char *text, struct net_rule *rule)
{
    size_t length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        text[--length] = '\0';
    if (length == 0)
        return "it is empty";
    char *separator = strstr(text, "://");
    if (!separator)
        return parse_host_and_ports(text, rule);
    *separator = '\0';
    return parse_url(text, separator + strlen("://"), rule);
}

int32_t net_rule_parse(const char *text, struct net_rule *rule, thaw_error *error)
{
    char copy[RULE_MAX];
    if (strlen(text) >= sizeof copy)
        return fail_invalid(error, "a network rule is longer than %d bytes", RULE_MAX - 1);
    memcpy(copy, text, strlen(text) + 1);
    *rule = (struct net_rule){.first_port = 1, .last_port = UINT16_MAX};
    const char *problem = parse_rule(copy + strspn(copy, BLANKS), rule);
    if (!problem)
        return THAW_OK;
    memcpy(copy, text, strlen(text) + 1);
    char *start = copy + strspn(copy, BLANKS), *line_end = start + strcspn(start, "\r\n");
    if (line_end[strspn(line_end, BLANKS)])
        problem = "a line break and more text follow it, but a rule names one host";
    *line_end = '\0';
    text_make_printable(start);
    return fail_invalid(error, "cannot understand the network rule '%s': %s", start, problem);
}

int32_t net_rules_add(struct net_rules *list, const struct net_rule *rule, thaw_error *error)
{
    struct net_rule *grown = reallocarray(list->rules, list->count + 1, sizeof *grown);
    if (!grown)
        return fail_no_memory(error);
    list->rules = grown;
    grown[list->count++] = *rule;
    return THAW_OK;
}

bool net_rule_has_name(const struct net_rule *rule, const char *name)
{
    if (rule->kind == NET_RULE_NAME)
        return strcmp(name, rule->name) == 0;
    if (rule->kind != NET_RULE_SUBDOMAINS)
        return rule->kind == NET_RULE_ANY;
    size_t length = strlen(name);
    size_t suffix = strlen(rule->name);
    return length > suffix && name[length - suffix - 1] == '.' &&
           strcmp(name + length - suffix, rule->name) == 0;
}

bool net_rule_has_address(const struct net_rule *rule, const struct in6_addr *address)
{
    if (rule->kind != NET_RULE_ADDRESSES)
        return rule->kind == NET_RULE_ANY;
    /* A wide IPv6 range would otherwise take in the mapped addresses. */
    if (IN6_IS_ADDR_V4MAPPED(address) && rule->prefix < NET_IPV4_PREFIX)
        return false;
    return net_address_within(address, &rule->address, rule->prefix);
}

bool net_rule_has_port(const struct net_rule *rule, uint16_t port)
{
    return port >= rule->first_port && port <= rule->last_port;
}

bool net_rule_has_every_port(const struct net_rule *rule)
{
    return rule->first_port == 1 && rule->last_port == UINT16_MAX;
}

bool net_rule_is_one_address(const struct net_rule *rule)
{
    return rule->kind == NET_RULE_ADDRESSES && rule->prefix == NET_ADDRESS_BITS;
}
