/* Carries one TCP connection between libslirp and the server, and ends its TLS for a secret. */
#ifndef GATEWAY_RELAY_H
#define GATEWAY_RELAY_H

#include "base/clock.h"
#include "gateway/inspect.h"
#include "gateway/proxy.h"
#include "gateway/side.h"

struct relay {
    const struct destination *to;
    enum {
        RELAY_UNDECIDED,      /* the host has a secret, and neither side has spoken */
        RELAY_EXPECTING_HTTP, /* the upstream proxy has refused a tunnel, so nothing else will do */
        RELAY_PASSING,
        RELAY_SHAKING_HANDS,
        RELAY_PROXYING,
        RELAY_EXPLAINING, /* the gateway's own page */
        RELAY_CLOSING,    /* the guest gets what is queued, and the server is gone */
    } mode;
    bool broken; /* the guest is due a reset, and not an orderly end */
    bool started;
    deadline_t deadline; /* for the guest to speak, while HTTP is expected */
    struct side guest;
    struct side server;
    struct inspector inspector;
    struct proxy proxy;
};

/* Takes both sockets. With no server, the guest is told about the latest denials. */
struct relay *relay_new(const struct destination *to, int guest, int server);
void relay_free(struct relay *relay);
void relay_prepare(struct relay *relay);
void relay_run(struct relay *relay);

/* Like relay_run, but whatever the last poll said. */
void relay_advance(struct relay *relay);

enum relay_outcome {
    RELAY_OPEN,
    RELAY_HALF_OPEN, /* the guest has sent all that it will */
    RELAY_FINISHED,
    RELAY_BROKEN,
};

enum relay_outcome relay_outcome(const struct relay *relay);

/* Bytes that reached the server's socket, and the guest's. */
uint64_t relay_sent(const struct relay *relay);
uint64_t relay_received(const struct relay *relay);

#endif
