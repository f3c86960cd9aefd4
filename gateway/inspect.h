/*
 * One address may serve many sites, so a connection to a name must not ask for another in its TLS
 * hello or its Host headers. This only watches: bytes are passed on as they come, up to those that
 * complete a bad message, so no protocol is ever kept waiting.
 */
#ifndef GATEWAY_INSPECT_H
#define GATEWAY_INSPECT_H

#include "gateway/http.h"
#include "gateway/policy.h"
#include "gateway/upgrade.h"

struct inspector {
    enum {
        INSPECT_START,
        INSPECT_HELLO,
        INSPECT_REQUEST,
        INSPECT_BODY,
        INSPECT_NOTHING,
    } stage;
    struct buffer seen;
    struct http_body body;
    struct upgrade_watch upgrade;
};

/* On false, none of `data` may be passed on, and `answer` has a refusal in the client's protocol.
 */
bool inspect_from_guest(struct inspector *inspector, const struct destination *to,
                        const uint8_t *data, size_t length, struct buffer *answer);
void inspect_from_server(struct inspector *inspector, const uint8_t *data, size_t length);

/* The check of one request on a connection to a name. */
bool inspect_request(const struct http_head *head, const struct destination *to,
                     struct reason *reason);

/* For a tunnel: reports it if the guest's `data` is an alert about the server's certificate. */
void inspect_for_distrust(const struct destination *to, const uint8_t *data, size_t length);

/* Frees what it holds. */
void inspector_clear(struct inspector *inspector);

#endif
