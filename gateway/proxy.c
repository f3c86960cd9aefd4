#include "gateway/proxy.h"

#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "gateway/forward.h"
#include "gateway/inject.h"
#include "gateway/report.h"
#include "gateway/upstream.h"

#define LAST_CHUNK "0\r\n\r\n"
#define ERROR_PAGE_MAX MIB

static struct http_head head;

static bool is_forwarding(const struct proxy *proxy)
{
    return proxy->to->route.kind == ROUTE_FORWARD;
}

static void report_request(const struct proxy *proxy, unsigned status)
{
    struct record record;
    report_start(&record, "http", proxy->to);
    record_text(&record, "method", proxy->method);
    record_text(&record, "path", proxy->path);
    if (status)
        record_number(&record, "status", status);
    report(&record);
}

/* `status` is 0 if there was no response. */
static void end_request(struct proxy *proxy, unsigned status)
{
    if (proxy->method && !is_forwarding(proxy))
        report_request(proxy, status);
    free(TAKE_POINTER(proxy->method));
    free(TAKE_POINTER(proxy->path));
}

static void deny(struct proxy *proxy, unsigned status, const struct reason *reason)
{
    report_denial("http", proxy->to, reason);
    if (!proxy->receiving)
        http_write_refusal(proxy->to_guest, status, reason->text);
    proxy->state = proxy->receiving ? PROXY_BROKEN : PROXY_CLOSED;
}

static void deny_malformed(struct proxy *proxy, unsigned status)
{
    struct reason reason;
    refuse(&reason, "malformed", "the %s is not plain, well-formed HTTP/1",
           status == HTTP_FORBIDDEN ? "request" : "response");
    deny(proxy, status, &reason);
}

static void write_content(struct buffer *content, const struct http_body *body, bool last,
                          struct buffer *out)
{
    bool chunk = body->framing == BODY_CHUNKED && content->length > 0;
    if (chunk)
        buffer_print(out, "%zx\r\n", content->length);
    buffer_add(out, content->data, content->length);
    buffer_consume(content, content->length);
    if (chunk)
        buffer_add_text(out, "\r\n");
    if (last && body->framing == BODY_CHUNKED)
        buffer_add_text(out, LAST_CHUNK);
}

/* These would hide a reply from the mask, or later requests from us. */
static bool is_withheld(const struct proxy *proxy, const char *name)
{
    static const char *const withheld[] = {"Accept-Encoding", "TE", "Sec-WebSocket-Extensions"};
    for (size_t i = 0; i < COUNT_OF(withheld); i++) {
        if (strcasecmp(name, withheld[i]) == 0)
            return true;
    }
    return strcasecmp(name, "Upgrade") == 0 && !proxy->wants_websocket;
}

/* A whole URL is passed on as its path, which it may lack. */
static const char *missing_slash(void)
{
    return head.authority && head.target[0] != '/' ? "/" : "";
}

static void write_request(struct proxy *proxy)
{
    const char *upgrade = http_header(&head, "Upgrade");
    proxy->wants_websocket = upgrade && strcasecmp(upgrade, "websocket") == 0;
    buffer_print(proxy->to_server, "%s %s%s %s\r\n", head.method, missing_slash(), head.target,
                 head.version);
    for (size_t i = 0; i < head.count; i++) {
        if (!is_withheld(proxy, head.headers[i].name))
            inject_header(proxy->to, &head.headers[i], proxy->to_server);
    }
    inject_whole_headers(proxy->to, proxy->to_server);
    buffer_add_text(proxy->to_server, "Accept-Encoding: identity\r\n\r\n");
    inject_prepare_mask(proxy->to, &proxy->mask);
}

static bool check_host(const struct proxy *proxy, struct reason *reason)
{
    char asked[NET_NAME_SIZE];
    char text[INET6_ADDRSTRLEN];
    const char *host = destination_host(proxy->to, text);
    if (!http_host(&head, asked))
        return refuse(reason, "malformed", "the request has no well-formed Host");
    if (!http_target_is_on(&head, host, proxy->to->port))
        return refuse(reason, "other_host", "the connection to %s asked for another's URL", host);
    return strcmp(asked, host) == 0 ||
           refuse(reason, "other_host", "the connection to %s asked for %s", host, asked);
}

/* Each of these steps returns whether it finished its part of a message. */

static bool read_request(struct proxy *proxy)
{
    enum http_result result = http_read_request(proxy->from_guest, &head);
    if (result == HTTP_BAD)
        deny_malformed(proxy, HTTP_FORBIDDEN);
    if (result != HTTP_DONE)
        return false;
    struct reason reason;
    if (proxy->failure.cause) {
        deny(proxy, HTTP_BAD_GATEWAY, &proxy->failure);
        return false;
    }
    if (is_forwarding(proxy) ? !forward_check(&head, proxy->to, &reason)
                             : !check_host(proxy, &reason)) {
        deny(proxy, HTTP_FORBIDDEN, &reason);
        return false;
    }
    if (is_forwarding(proxy))
        forward_write(&head, proxy->to, proxy->to_server, &proxy->mask);
    else
        write_request(proxy);
    proxy->method = strdup(head.method);
    /* A query often holds tokens of the guest's own. */
    proxy->path = strndup(head.target, strcspn(head.target, "?"));
    if (!proxy->method || !proxy->path)
        abort();
    proxy->request = head.body;
    proxy->sending = true;
    return true;
}

static bool read_request_body(struct proxy *proxy)
{
    enum http_result result =
        http_read_body(proxy->from_guest, &proxy->request, &proxy->request_content);
    write_content(&proxy->request_content, &proxy->request, result == HTTP_DONE, proxy->to_server);
    if (result == HTTP_BAD)
        deny_malformed(proxy, HTTP_FORBIDDEN);
    proxy->sending = result != HTTP_DONE;
    return result == HTTP_DONE;
}

static void write_masked(struct proxy *proxy, const char *text, const char *end)
{
    mask_stream(&proxy->mask, text, strlen(text), true, proxy->to_guest);
    buffer_add_text(proxy->to_guest, end);
}

static void write_response(struct proxy *proxy)
{
    buffer_print(proxy->to_guest, "%s %u ", head.version, head.status);
    write_masked(proxy, head.phrase, "\r\n");
    for (size_t i = 0; i < head.count; i++) {
        write_masked(proxy, head.headers[i].name, ": ");
        write_masked(proxy, head.headers[i].value, "\r\n");
    }
    buffer_add_text(proxy->to_guest, "\r\n");
}

static bool can_mask_response(const struct proxy *proxy)
{
    if (head.status == HTTP_SWITCHING_PROTOCOLS)
        return proxy->wants_websocket;
    bool has_body = head.body.framing != BODY_COUNTED || head.body.left > 0;
    for (size_t i = 0; i < head.count && has_body && !is_forwarding(proxy); i++) {
        const struct http_header *header = &head.headers[i];
        if (strcasecmp(header->name, "Content-Encoding") == 0 && header->value[0] &&
            strcasecmp(header->value, "identity") != 0)
            return false;
    }
    return true;
}

static bool read_response(struct proxy *proxy)
{
    enum http_result result =
        http_read_response(proxy->from_server, strcmp(proxy->method, "HEAD") == 0, &head);
    if (result == HTTP_BAD)
        deny_malformed(proxy, HTTP_BAD_GATEWAY);
    if (result != HTTP_DONE)
        return false;
    if (is_forwarding(proxy) && head.status == HTTP_PROXY_AUTHENTICATION_REQUIRED) {
        struct reason reason;
        upstream_explain(proxy->to, head.status, &reason);
        deny(proxy, HTTP_BAD_GATEWAY, &reason);
        return false;
    }
    if (!can_mask_response(proxy)) {
        end_request(proxy, head.status);
        deny(proxy, HTTP_BAD_GATEWAY,
             &(struct reason){"encoded", "the server encoded its response unasked, so the gateway "
                                         "cannot check it for secrets"});
        return false;
    }
    write_response(proxy);
    proxy->is_websocket = head.status == HTTP_SWITCHING_PROTOCOLS;
    if (head.status >= HTTP_OK || proxy->is_websocket) {
        end_request(proxy, head.status);
        proxy->response = head.body;
        proxy->receiving = true;
        proxy->is_error = head.status >= HTTP_CLIENT_ERROR;
    }
    return true;
}

/*
 * The upstream proxy's error pages may quote the request, with its credentials. Such a page is held
 * back whole, since holding only what looks like their start would let the guest test guesses.
 */
static void mask_content(struct proxy *proxy, bool last, struct buffer *masked)
{
    struct buffer *content = &proxy->response_content;
    if (!is_forwarding(proxy))
        mask_stream(&proxy->mask, content->data, content->length, last, masked);
    else if (!proxy->is_error || !proxy->mask.needles)
        buffer_add(masked, content->data, content->length);
    else if (last || content->length >= ERROR_PAGE_MAX)
        mask_stream(&proxy->mask, content->data, content->length, true, masked);
    else
        return;
    buffer_consume(content, content->length);
}

static bool read_response_body(struct proxy *proxy, bool server_has_ended)
{
    struct buffer masked = {0};
    enum http_result result =
        http_read_body(proxy->from_server, &proxy->response, &proxy->response_content);
    if (server_has_ended && proxy->response.framing == BODY_UNTIL_CLOSE)
        result = HTTP_DONE;
    bool last = result == HTTP_DONE;
    mask_content(proxy, last, &masked);
    write_content(&masked, &proxy->response, last, proxy->to_guest);
    buffer_free(&masked);
    if (result == HTTP_BAD)
        deny_malformed(proxy, HTTP_BAD_GATEWAY);
    proxy->receiving = !last;
    return last;
}

/* A message may end like the start of a secret, and holding that back would stall the client. */
static void pass_websocket(struct proxy *proxy)
{
    struct buffer *from_server = proxy->from_server;
    buffer_add(proxy->to_server, proxy->from_guest->data, proxy->from_guest->length);
    buffer_consume(proxy->from_guest, proxy->from_guest->length);
    mask_stream(&proxy->mask, from_server->data, from_server->length, true, proxy->to_guest);
    buffer_consume(from_server, from_server->length);
}

static bool step(struct proxy *proxy, bool server_has_ended)
{
    if (proxy->is_websocket) {
        pass_websocket(proxy);
        return false;
    }
    if (proxy->sending && (read_request_body(proxy) || proxy->state != PROXY_OPEN))
        return true;
    if (proxy->receiving)
        return read_response_body(proxy, server_has_ended);
    if (proxy->method)
        return read_response(proxy);
    /* What a server says unasked, such as that it has timed out, ends the connection. */
    if (proxy->from_server->length > 0)
        proxy->state = PROXY_CLOSED;
    if (proxy->state != PROXY_OPEN || proxy->sending || (server_has_ended && !proxy->failure.cause))
        return false;
    return read_request(proxy);
}

void proxy_run(struct proxy *proxy, bool server_has_ended)
{
    while (proxy->state == PROXY_OPEN && step(proxy, server_has_ended))
        continue;
    if (proxy->state == PROXY_OPEN && server_has_ended && !proxy->failure.cause)
        proxy->state = proxy->receiving && !proxy->is_websocket ? PROXY_BROKEN : PROXY_CLOSED;
}

bool proxy_is_holding(const struct proxy *proxy)
{
    return proxy->from_guest->length > 0 && !proxy->sending && (proxy->method || proxy->receiving);
}

void proxy_clear(struct proxy *proxy)
{
    end_request(proxy, 0);
    mask_free(&proxy->mask);
    buffer_free(&proxy->request_content);
    buffer_free(&proxy->response_content);
}
