/* One of a relay's two sockets, with TLS or without. Nothing here waits. */
#ifndef GATEWAY_SIDE_H
#define GATEWAY_SIDE_H

#include <openssl/ssl.h>
#include <stdbool.h>

#include "base/buffer.h"

/* Reading stops while this much waits for the other side. */
#define SIDE_QUEUE_MAX 131072

struct side {
    int fd;
    SSL *tls;
    struct buffer in; /* with TLS; without it, bytes go straight to the other side's `out` */
    struct buffer out;
    uint64_t written;
    bool ended;  /* nothing more will be read */
    bool shut;   /* nothing more will be written */
    bool failed; /* one of those is due to an error */
    short wants; /* poll events, from the calls that could not go on */
    int slot;
};

/* Returns how many bytes were added. */
size_t side_read(struct side *side, struct buffer *into);

/* These return whether anything happened. Once `out` is empty, `last` shuts the side. */
bool side_write(struct side *side, bool last);
bool side_shake_hands(struct side *side);

/* The next byte, left in place; or -1 if there is none yet or the side has ended. */
int side_peek(struct side *side);

/* Closes the socket, and forgets what was queued for it. */
void side_close(struct side *side);

#endif
