/* What the library and thaw-gateway say to each other, and the network that the guest sees. */
#ifndef WIRE_GATEWAY_H
#define WIRE_GATEWAY_H

#include <stdbool.h>
#include <stddef.h>

#include "base/clock.h"
#include "base/util.h"

#define GATEWAY_VERSION "1"
#define GATEWAY_CONTROL_FD 3
#define GATEWAY_MESSAGE_MAX (128 * KIB)
#define GATEWAY_FDS_MAX 2
#define GATEWAY_SEED_BYTES 32

/* The same for every sandbox. 198.18/15 is set aside for benchmarks, so no real network has it. */
#define GATEWAY_GUEST_ADDRESS "198.18.0.2/24"
#define GATEWAY_OWN_ADDRESS "198.18.0.1"
/* With frames this large, libslirp's want of window scaling matters less. */
#define GATEWAY_MTU 65520

/* Each request has one reply, whose code is a THAW_ code; a failure's one entry is its message. */
enum gateway_request {
    /*
     * version=, seed= (in hex, of the CA's key), names= (from an earlier gateway). Descriptors: the
     * frames, then a stream for lines of wire/audit_record.h if the log is on. The reply has jail=
     * (the THAW_JAIL_ layers that are up, in decimal).
     *
     * One that replaces a dead gateway also gets deaths= (how many there have been), and perhaps
     * ports= (the host ports that it had, in the policy's order and with spaces between).
     */
    GATEWAY_START = 1,
    /*
     * The list of wire/net_policy.h. Descriptors: PEM files of the CAs to trust. The reply has
     * GUEST_PORT=HOST_PORT for each published port, and with secrets ca= (the certificate in PEM).
     */
    GATEWAY_CONFIGURE = 2,
    GATEWAY_NAMES = 3,   /* replies names= */
    GATEWAY_DENIALS = 4, /* replies with one entry for each */
    GATEWAY_FLUSH = 5,   /* replies once the events so far are written */
    /* After a reset: drops every connection. Takes names=, and a new socket for the frames. */
    GATEWAY_REWIND = 6,
};

struct gateway_message {
    uint32_t code;
    uint32_t serial; /* a reply repeats its request's */
    char **entries;
    int fds[GATEWAY_FDS_MAX];
    size_t fd_count;
};

/* These return false and set errno: EMSGSIZE, EPROTO, or ECONNRESET when the peer has gone. */
bool gateway_send(int socket, const struct gateway_message *message, deadline_t deadline);
bool gateway_receive(int socket, struct gateway_message *message, deadline_t deadline);
bool gateway_decode(const char *data, size_t length, struct gateway_message *message);

/* Closes the descriptors, and wipes the entries before it frees them. */
void gateway_message_clear(struct gateway_message *message);
void gateway_entries_free(char **entries);

#endif
