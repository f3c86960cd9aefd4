#include "gateway/inspect.h"

#include <string.h>

#include "base/util.h"
#include "gateway/hello.h"
#include "gateway/report.h"

#define SSH_BANNER "SSH-"

static bool check_name(const char *name, const struct destination *to, struct reason *reason)
{
    struct destination other = {.port = to->port};
    memcpy(other.name, name, strlen(name));
    if (strcmp(name, to->name) == 0 || policy_allows(&other, reason))
        return true;
    return refuse(reason, "other_host", "the connection to %s asked for %s", to->name, name);
}

static bool choose_protocol(struct inspector *inspector, const struct destination *to,
                            struct reason *reason)
{
    const uint8_t *data = inspector->seen.data;
    size_t length = inspector->seen.length;
    if (data[0] == TLS_RECORD_HANDSHAKE && (length == 1 || data[1] == TLS_MAJOR_VERSION)) {
        inspector->stage = length == 1 ? INSPECT_START : INSPECT_HELLO;
        return true;
    }
    enum http_guess guess = http_guess_protocol(&inspector->seen);
    if (guess == GUESS_HTTP)
        inspector->stage = INSPECT_REQUEST;
    if (guess != GUESS_OTHER)
        return true;
    bool is_ssh = length > strlen(SSH_BANNER) && memcmp(data, SSH_BANNER, strlen(SSH_BANNER)) == 0;
    if (to->port == HTTP_PORT || (to->port == HTTPS_PORT && !is_ssh))
        return refuse(reason, "malformed", "on this port the gateway passes only HTTP/1 and TLS");
    inspector->stage = INSPECT_NOTHING;
    return true;
}

static bool check_hello(struct inspector *inspector, const struct destination *to,
                        struct reason *reason)
{
    char name[NET_NAME_SIZE];
    enum hello_result result = hello_parse(inspector->seen.data, inspector->seen.length, name);
    if (result == HELLO_MORE)
        return true;
    if (result == HELLO_BAD)
        return refuse(reason, "malformed", "the TLS hello is malformed");
    if (name[0] && !check_name(name, to, reason))
        return false;
    inspector->stage = INSPECT_NOTHING;
    return true;
}

bool inspect_request(const struct http_head *head, const struct destination *to,
                     struct reason *reason)
{
    char name[NET_NAME_SIZE];
    if (!http_target_is_on(head, to->name, to->port))
        return refuse(reason, "other_host", "the connection to %s asked for another's URL",
                      to->name);
    if (http_host(head, name))
        return check_name(name, to, reason);
    return !http_header(head, "Host") || refuse(reason, "malformed", "the Host is malformed");
}

static bool check_requests(struct inspector *inspector, const struct destination *to,
                           struct reason *reason)
{
    static struct http_head head;
    for (;;) {
        bool in_body = inspector->stage == INSPECT_BODY;
        enum http_result result = in_body ? http_read_body(&inspector->seen, &inspector->body, NULL)
                                          : http_read_request(&inspector->seen, &head);
        if (result == HTTP_MORE)
            return true;
        if (result == HTTP_BAD)
            return refuse(reason, "malformed", "the request is not plain, well-formed HTTP/1");
        inspector->stage = in_body ? INSPECT_REQUEST : INSPECT_BODY;
        if (in_body)
            continue;
        if (!inspect_request(&head, to, reason))
            return false;
        inspector->body = head.body;
        upgrade_note_request(&inspector->upgrade, &head);
    }
}

static bool check(struct inspector *inspector, const struct destination *to, struct reason *reason)
{
    if (inspector->stage == INSPECT_START && !choose_protocol(inspector, to, reason))
        return false;
    if (inspector->stage == INSPECT_HELLO)
        return check_hello(inspector, to, reason);
    if (inspector->stage == INSPECT_REQUEST || inspector->stage == INSPECT_BODY)
        return check_requests(inspector, to, reason);
    return true;
}

bool inspect_from_guest(struct inspector *inspector, const struct destination *to,
                        const uint8_t *data, size_t length, struct buffer *answer)
{
    static const uint8_t access_denied_alert[] = {0x15, 3, 3, 0, 2, 2, 49};
    if (inspector->stage == INSPECT_NOTHING || !to->name[0] || length == 0)
        return true;
    buffer_add(&inspector->seen, data, length);
    struct reason reason;
    if (check(inspector, to, &reason)) {
        if (inspector->stage == INSPECT_NOTHING)
            inspector_clear(inspector);
        return true;
    }
    report_denial(inspector->stage == INSPECT_HELLO ? "tls" : "http", to, &reason);
    if (inspector->stage == INSPECT_HELLO)
        buffer_add(answer, access_denied_alert, sizeof access_denied_alert);
    else
        http_write_refusal(answer, HTTP_FORBIDDEN, reason.text);
    return false;
}

void inspect_from_server(struct inspector *inspector, const uint8_t *data, size_t length)
{
    if (inspector->stage == INSPECT_NOTHING ||
        !upgrade_note_response(&inspector->upgrade, data, length))
        return;
    inspector->stage = INSPECT_NOTHING;
    inspector_clear(inspector);
}

void inspect_for_distrust(const struct destination *to, const uint8_t *data, size_t length)
{
    static const uint8_t fatal_alert[] = {0x15, 3, 3, 0, 2, 2};
    static const uint8_t about_certificate[] = {42, 46, 48}; /* bad, unknown, of an unknown CA */
    if (length != sizeof fatal_alert + 1 || memcmp(data, fatal_alert, sizeof fatal_alert) != 0 ||
        !memchr(about_certificate, data[length - 1], sizeof about_certificate))
        return;
    struct reason reason;
    refuse(&reason, "unverified",
           "the client did not trust the certificate; if the proxy %s intercepts TLS, give its CA "
           "with --ca-file",
           to->route.proxy);
    report_denial("tls", to, &reason);
}

void inspector_clear(struct inspector *inspector)
{
    buffer_free(&inspector->seen);
    buffer_free(&inspector->upgrade.seen);
}
