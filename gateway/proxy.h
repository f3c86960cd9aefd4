/*
 * Carries HTTP, one request at a time: between the two halves of a connection whose TLS the gateway
 * has ended, or in plain to the upstream proxy. Every message is written anew, so the server cannot
 * read it otherwise than we did.
 */
#ifndef GATEWAY_PROXY_H
#define GATEWAY_PROXY_H

#include "gateway/http.h"
#include "gateway/mask.h"
#include "gateway/policy.h"

enum proxy_state {
    PROXY_OPEN,
    PROXY_CLOSED, /* all that the guest should get is in `to_guest` */
    PROXY_BROKEN, /* likewise, but it ends in the middle of a message */
};

/* Fill in the first five, and zero the rest. */
struct proxy {
    const struct destination *to;
    struct buffer *from_guest;
    struct buffer *to_server;
    struct buffer *from_server;
    struct buffer *to_guest;

    enum proxy_state state;
    struct reason failure; /* if it has a cause, this answers the next request */

    char *method; /* of the request that awaits its response */
    char *path;
    bool sending;   /* a request's body */
    bool receiving; /* a response's body */
    bool wants_websocket;
    bool is_websocket;
    bool is_error; /* the response is */
    struct http_body request;
    struct http_body response;
    struct mask mask;
    struct buffer request_content;
    struct buffer response_content;
};

/* Moves all that it can. */
void proxy_run(struct proxy *proxy, bool server_has_ended);

/* Whether something that the guest has sent waits for its turn. */
bool proxy_is_holding(const struct proxy *proxy);
void proxy_clear(struct proxy *proxy);

#endif
