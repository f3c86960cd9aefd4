#include "lib/network/proxy_choice.h"

#include "base/util.h"

/* Lower case wins, as it does for curl and Python. */
struct variable {
    const char *lower;
    const char *upper;
};

static const struct variable proxy_variables[NET_PROXIES] = {
    [NET_PROXY_HTTPS] = {"https_proxy", "HTTPS_PROXY"},
    [NET_PROXY_HTTP] = {"http_proxy", "HTTP_PROXY"},
};
static const struct variable exceptions_variable = {"no_proxy", "NO_PROXY"};

static const char *name_in_use(const struct variable *variable)
{
    const char *value = getenv(variable->lower);
    return value && *value ? variable->lower : variable->upper;
}

static const char *value_of(const struct variable *variable)
{
    return getenv(name_in_use(variable)) ?: "";
}

/* A named sandbox keeps its proxy without the credentials, so they have to come from somewhere. */
static const char *with_credentials(const char *url, const struct net_proxy *proxy)
{
    for (size_t i = 0; !proxy->credentials && i < NET_PROXIES; i++) {
        struct net_proxy other;
        const char *other_url = value_of(&proxy_variables[i]);
        if (net_proxy_parse(other_url, &other, NULL) == THAW_OK && other.credentials &&
            strcmp(other.label, proxy->label) == 0)
            return other_url;
    }
    return url;
}

static int32_t choose_one(const char *url, const struct variable *variable, const char **chosen,
                          thaw_error *error)
{
    struct net_proxy proxy;
    const char *text = url ?: value_of(variable);
    int32_t status = net_proxy_parse(text, &proxy, error);
    if (status != THAW_OK && !url)
        return error_prefix(error, status, "cannot use $%s (the proxy option 'none' ignores it)",
                            name_in_use(variable));
    TRY(status);
    *chosen = proxy.port ? with_credentials(text, &proxy) : NULL;
    return THAW_OK;
}

int32_t proxy_choose(const char *url, const char *exceptions, struct proxy_choice *choice,
                     thaw_error *error)
{
    choice->exceptions = exceptions ?: value_of(&exceptions_variable);
    for (size_t i = 0; i < NET_PROXIES; i++)
        TRY(choose_one(url, &proxy_variables[i], &choice->urls[i], error));
    return THAW_OK;
}
