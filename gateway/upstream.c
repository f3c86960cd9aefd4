#include "gateway/upstream.h"

#include <ctype.h>
#include <openssl/evp.h>

#include "base/util.h"
#include "gateway/http.h"

/* A shorter text would turn up by chance. */
#define MASKED_MIN 8
#define ESCAPE_LENGTH (sizeof "%40" - 1)

/* To the proxy these would mean itself, its cloud's metadata or its own network. */
static bool is_local_name(const char *name)
{
    static const char *const domains[] = {".localhost", ".localdomain", ".local", ".internal",
                                          ".arpa"};
    const char *top = strrchr(name, '.');
    for (size_t i = 0; top && i < COUNT_OF(domains); i++) {
        if (strcmp(top, domains[i]) == 0)
            return true;
    }
    return !top || starts_with(name, "localhost.");
}

static bool goes_around(const struct destination *to)
{
    if (to->udp || (to->name[0] ? is_local_name(to->name) : policy_scope(&to->address) != NULL))
        return true;
    return policy_is_proxy_exception(to);
}

const struct net_proxy *upstream_proxy(const struct destination *to)
{
    if (to->route.kind == ROUTE_DIRECT)
        return NULL;
    const struct net_proxy *proxy = &policy.proxies[NET_PROXY_HTTPS];
    if (to->route.kind == ROUTE_FORWARD || (!proxy->port && to->port != HTTPS_PORT))
        proxy = &policy.proxies[NET_PROXY_HTTP];
    return proxy->port ? proxy : NULL;
}

static bool take_route(struct destination *to, enum route_kind kind)
{
    to->route = (struct route){.kind = kind};
    const struct net_proxy *proxy = upstream_proxy(to);
    if (proxy)
        memcpy(to->route.proxy, proxy->label, sizeof to->route.proxy);
    else
        to->route.kind = ROUTE_DIRECT;
    return proxy != NULL;
}

void upstream_choose_route(struct destination *to)
{
    enum route_kind usual = to->port == HTTP_PORT ? ROUTE_FORWARD : ROUTE_TUNNEL;
    take_route(to, goes_around(to) ? ROUTE_DIRECT : usual);
}

bool upstream_fall_back(struct destination *to, unsigned status)
{
    struct destination plain = *to;
    if (to->port == HTTPS_PORT || (status != HTTP_FORBIDDEN && status != HTTP_METHOD_NOT_ALLOWED) ||
        !take_route(&plain, ROUTE_FORWARD))
        return false;
    to->route = plain.route;
    to->route.tunnel_status = status;
    return true;
}

bool upstream_route_holds(const struct destination *to)
{
    const struct net_proxy *proxy = upstream_proxy(to);
    return proxy && strcmp(proxy->label, to->route.proxy) == 0 && !goes_around(to);
}

bool upstream_resolves(const char *name)
{
    /* The last stands for every other port. */
    static const uint16_t ports[] = {HTTP_PORT, HTTPS_PORT, UINT16_MAX};
    struct destination to = {0};
    memcpy(to.name, name, strlen(name));
    for (size_t i = 0; to.route.kind == ROUTE_DIRECT && i < COUNT_OF(ports); i++) {
        to.port = ports[i];
        upstream_choose_route(&to);
    }
    return to.route.kind != ROUTE_DIRECT;
}

/* A '%' that starts no escape stands for itself. */
static void decode_credentials(const struct net_proxy *proxy, struct buffer *plain)
{
    const char *text = proxy->credentials;
    size_t length = proxy->credentials_length;
    for (size_t at = 0; at < length;) {
        bool is_escape = text[at] == '%' && length - at >= ESCAPE_LENGTH &&
                         isxdigit((uint8_t)text[at + 1]) && isxdigit((uint8_t)text[at + 2]);
        uint8_t byte = text[at];
        if (is_escape)
            byte = strtoul((char[]){text[at + 1], text[at + 2], '\0'}, NULL, HEXADECIMAL);
        buffer_add(plain, &byte, sizeof byte);
        at += is_escape ? ESCAPE_LENGTH : 1;
    }
    if (!memchr(text, ':', length))
        buffer_add_text(plain, ":");
}

void upstream_write_credentials(const struct destination *to, struct buffer *head,
                                struct mask *mask)
{
    const struct net_proxy *proxy = upstream_proxy(to);
    if (!proxy || proxy->credentials_length == 0)
        return;
    AUTO_BUFFER struct buffer plain = {0};
    AUTO_BUFFER struct buffer encoded = {0};
    decode_credentials(proxy, &plain);
    char *token = (char *)buffer_reserve(&encoded, 2 * plain.length + sizeof "====");
    EVP_EncodeBlock((uint8_t *)token, plain.data, (int)plain.length);
    buffer_print(head, "Proxy-Authorization: Basic %s\r\n", token);
    if (!mask)
        return;
    token[strcspn(token, "=")] = '\0';
    if (strlen(token) >= MASKED_MIN)
        mask_add(mask, token);
}

static const char *meaning_of(const struct destination *to, unsigned status)
{
    const struct net_proxy *proxy = upstream_proxy(to);
    if (status == HTTP_PROXY_AUTHENTICATION_REQUIRED || status == HTTP_UNAUTHORIZED)
        return proxy && proxy->credentials_length
                   ? "rejected the credentials in its URL, which are sent as Basic authentication"
                   : "wants credentials, as in HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT";
    if (status >= HTTP_SERVER_ERROR || status == HTTP_NOT_FOUND)
        return "could not reach this host";
    return "does not allow this host and port; NO_PROXY names the hosts to reach without it";
}

void upstream_explain(const struct destination *to, unsigned status, struct reason *reason)
{
    refuse(reason, "proxy", "the proxy %s answered %u: it %s", to->route.proxy, status,
           meaning_of(to, status));
}
