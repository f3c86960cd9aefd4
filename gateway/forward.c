#include "gateway/forward.h"

#include <strings.h>

#include "base/util.h"
#include "gateway/inspect.h"
#include "gateway/upstream.h"

bool forward_check(const struct http_head *request, const struct destination *to,
                   struct reason *reason)
{
    /* These would make the proxy echo its credentials, or stop being one. */
    static const char *const barred[] = {"TRACE", "TRACK", "CONNECT"};
    for (size_t i = 0; i < COUNT_OF(barred); i++) {
        if (strcasecmp(request->method, barred[i]) == 0)
            return refuse(reason, "protocol", "%s is not sent through the proxy", barred[i]);
    }
    if (!to->name[0]) {
        char text[INET6_ADDRSTRLEN];
        const char *host = destination_host(to, text);
        return http_target_is_on(request, host, to->port) ||
               refuse(reason, "other_host", "the connection to %s asked for another's URL", host);
    }
    return inspect_request(request, to, reason);
}

/* After an upgrade that only the server had agreed to, the guest would be talking to the proxy. */
static bool is_withheld(const char *name)
{
    return strcasecmp(name, "Host") == 0 || strcasecmp(name, "Upgrade") == 0 ||
           strncasecmp(name, "Proxy-", strlen("Proxy-")) == 0;
}

/* A proxy drops the headers that Connection names, and could be made to take a body for requests.
 */
static void write_header(const struct http_header *header, struct buffer *out)
{
    if (strcasecmp(header->name, "Connection") != 0)
        buffer_print(out, "%s: %s\r\n", header->name, header->value);
    else if (strcasestr(header->value, "close"))
        buffer_add_text(out, "Connection: close\r\n");
}

void forward_write(const struct http_head *request, const struct destination *to,
                   struct buffer *out, struct mask *mask)
{
    char authority[NET_AUTHORITY_SIZE];
    net_authority_format(to->name, &to->address, to->port, authority);
    if (to->port == HTTP_PORT)
        *strrchr(authority, ':') = '\0';
    const char *path = strcmp(request->target, "*") == 0 ? "" : request->target;
    buffer_print(out, "%s http://%s%s%s %s\r\nHost: %s\r\n", request->method, authority,
                 path[0] == '/' ? "" : "/", path, request->version, authority);
    for (size_t i = 0; i < request->count; i++) {
        if (!is_withheld(request->headers[i].name))
            write_header(&request->headers[i], out);
    }
    upstream_write_credentials(to, out, mask);
    buffer_add_text(out, "\r\n");
}
