/*
 * All that concerns an upstream proxy. The input is tried as its URL and its exceptions, as its
 * answer to CONNECT, and as a guest's plain requests, a NUL, and its answers to those.
 */
#include <sys/socket.h>

#include "base/util.h"
#include "gateway/proxy.h"
#include "gateway/tunnel.h"
#include "gateway/upstream.h"
#include "tests/support/fuzz.h"
#include "tests/support/require.h"

#define PIECES 8
#define OWN_URL "http://a.test/"

static void use_proxy(const char *url, const char *exceptions)
{
    net_policy_clear(&policy);
    net_proxy_parse_exceptions(exceptions, false, &policy.direct, NULL);
    for (size_t i = 0; i < NET_PROXIES; i++)
        net_proxy_parse(url, &policy.proxies[i], NULL);
}

static struct destination route_to(uint16_t port)
{
    struct destination to = {.name = "a.test", .port = port};
    upstream_choose_route(&to);
    return to;
}

static void try_as_settings(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = strndup((const char *)data, size);
    use_proxy(text, text);
    struct destination to = route_to(HTTPS_PORT);
    struct tunnel tunnel = {0};
    tunnel_start(&tunnel, &to);
    REQUIRE(!strchr(to.route.proxy, '@'));
    const char *request = buffer_text(&tunnel.request);
    REQUIRE(strstr(request, "\r\n\r\n") + strlen("\r\n\r\n") == request + tunnel.request.length);
    tunnel_clear(&tunnel);
}

/* Returns how much of it an open tunnel took for the answer, or 0. */
static size_t try_as_answer(const uint8_t *data, size_t size, size_t step)
{
    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    AUTO_CLOSE int ours = pair[0], theirs = pair[1];
    struct tunnel tunnel = {0};
    enum tunnel_result result = TUNNEL_PENDING;
    for (size_t at = 0; result == TUNNEL_PENDING && at < size; at += step) {
        REQUIRE(send(theirs, data + at, MIN(step, size - at), 0) > 0);
        result = tunnel_run(&tunnel, ours);
    }
    size_t taken = result == TUNNEL_OPEN ? tunnel.received : 0;
    tunnel_clear(&tunnel);
    return taken;
}

static void check_forwarded(struct buffer *sent)
{
    static struct http_head head;
    while (http_read_request(sent, &head) == HTTP_DONE) {
        REQUIRE(head.authority && starts_with(head.authority - strlen("http://"), OWN_URL));
        if (http_read_body(sent, &head.body, NULL) != HTTP_DONE)
            return;
    }
}

static void try_as_exchange(const uint8_t *data, size_t size)
{
    use_proxy("ann:opensesame@proxy.test", "");
    struct destination to = route_to(HTTP_PORT);
    struct buffer buffers[4] = {{0}};
    struct proxy proxy = {.to = &to,
                          .from_guest = &buffers[0],
                          .to_server = &buffers[1],
                          .from_server = &buffers[2],
                          .to_guest = &buffers[3]};
    size_t guests = strnlen((const char *)data, size);
    buffer_add(proxy.from_guest, data, guests);
    proxy_run(&proxy, false);
    for (size_t at = guests + 1, step = 1 + size / PIECES; at < size; at += step) {
        buffer_add(proxy.from_server, data + at, MIN(step, size - at));
        proxy_run(&proxy, false);
    }
    proxy_run(&proxy, true);
    REQUIRE(!proxy.is_websocket);
    check_forwarded(proxy.to_server);
    proxy_clear(&proxy);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(&buffers[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size = MIN(size, 2UL * TUNNEL_ANSWER_MAX);
    try_as_settings(data, size);
    REQUIRE(try_as_answer(data, size, size) == try_as_answer(data, size, 1 + size / PIECES));
    try_as_exchange(data, size);
    return 0;
}
