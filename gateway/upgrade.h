/*
 * Follows a server's responses on a plain HTTP/1 connection, to learn when it has agreed to switch
 * protocols. The guest may choose what a body says, so only the start of a response counts.
 */
#ifndef GATEWAY_UPGRADE_H
#define GATEWAY_UPGRADE_H

#include "gateway/http.h"

/* Zero it to start. */
struct upgrade_watch {
    bool is_lost; /* where responses start is no longer known, so no switch will be believed */
    bool is_in_body;
    struct http_body body;
    struct buffer seen;

    /* The requests that await their responses. The lowest bit of each set is the oldest's. */
    unsigned waiting;
    uint64_t head_requests;
    uint64_t upgrade_requests;
};

void upgrade_note_request(struct upgrade_watch *watch, const struct http_head *request);

/* Takes the server's next bytes, and returns whether it has switched. */
bool upgrade_note_response(struct upgrade_watch *watch, const uint8_t *data, size_t length);

#endif
