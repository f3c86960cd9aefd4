/*
 * Between a sandbox's holder and the processes that use it. A holder can outlast an upgrade, so no
 * number here ever changes, and a message only gains fields at the end of their tables.
 *
 * A session is one SOCK_SEQPACKET connection to the holder's socket. Each packet of the client
 * brings one end of a new stream socket: for a stream to the guest, which the holder passes on to
 * the monitor, or for one call. So no data passes through the holder, calls do not wait for each
 * other, and closing a call's socket gives it up. The holder's only packet is a thaw_error that
 * says why the session is over.
 */
#ifndef WIRE_HOLDER_H
#define WIRE_HOLDER_H

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"

/* The holder finds the socket of its HOLDER_START call here. */
#define HOLDER_START_FD 3

enum holder_socket_use {
    HOLDER_FOR_CALL = 1,
    HOLDER_FOR_REQUEST = 2, /* to guest-init */
    HOLDER_FOR_CELL = 3,
    HOLDER_FOR_RAW = 4,
    HOLDER_FOR_GREETED = 5, /* raw, and starts with the monitor's greeting */
    HOLDER_FOR_ACCEPT = 6,
};

struct holder_packet {
    uint32_t use;
    uint32_t port;
};

/* A call is one request, any number of notices, and one reply. Comments name the fields in use. */
enum holder_type {
    HOLDER_REPLY = 16,  /* `code`, and `text` for a failure */
    HOLDER_NOTICE = 17, /* `text` */
    /* The wait that the timeout was for is over. The holder bounds the rest of the work itself. */
    HOLDER_BEGUN = 18,

    /* `name`, `options`; `code` has the flags, `number` the interval, `words` the two folders */
    HOLDER_START = 32,
    HOLDER_STOP = 33, /* `number` has the flags */
    HOLDER_INFO = 34, /* replies `bytes` */
    /* Saves, and then leaves the stored files alone until the call's socket closes. */
    HOLDER_LEND = 35,
    HOLDER_RESET_STORED = 36, /* `name` */
    /* Checks `options`, and replies `options` with the defaults and `number` with HOLDER_HAS_. */
    HOLDER_JOIN = 37,
    HOLDER_CHECK = 38,
    HOLDER_HELD_UNTIL = 39, /* replies `number` */
    HOLDER_ENV = 40,        /* `words`; replies them with the network's */
    HOLDER_PAUSE = 41,
    HOLDER_RESUME = 42,
    HOLDER_SNAPSHOT = 43,     /* `name` */
    HOLDER_SAVE = 44,         /* `name` */
    HOLDER_RESET = 45,        /* `name` */
    HOLDER_LABEL = 46,        /* `name`, `text` */
    HOLDER_CONSOLE = 47,      /* replies `bytes` */
    HOLDER_USAGE = 48,        /* replies `bytes` */
    HOLDER_LISTEN = 49,       /* `number` is the port, which is free again when the socket closes */
    HOLDER_NETWORK_SET = 50,  /* `options` */
    HOLDER_NETWORK_PORT = 51, /* `number`; replies `number` */
    HOLDER_NETWORK_DENIALS = 52, /* replies `text` */
    HOLDER_MOUNT_ADD = 53,       /* `options` */
    HOLDER_MOUNT_REMOVE = 54,    /* `name` */
    HOLDER_MOUNT_LIST = 55,      /* replies `options` */
    HOLDER_LOG_CALL = 56,        /* `name`, `text`, `words` */
    HOLDER_LOG_TOOL_CALL = 57,   /* `name`, `text` */
    HOLDER_LOG_FLUSH = 58,
    /* As HOLDER_LEND. Its timeout covers the save too. Replies the log in `options`. */
    HOLDER_LEND_FOR_FORK = 59,
};

enum {
    HOLDER_HAS_OWN_AGENT = 1 << 0,
    HOLDER_HAS_LOG = 1 << 1,
};

struct holder_bytes {
    const void *data;
    size_t length;
};

struct holder_message {
    uint32_t type;
    uint32_t code;
    int64_t timeout_ms;
    uint64_t number;
    const char *name;
    const char *text;
    const char *const *words;
    struct holder_bytes bytes;
    const thaw_sandbox_options *options;
};

/* What received messages point into. All zeros is an empty one. */
struct holder_inbox {
    struct buffer input;
    struct buffer allocations;
};

#define AUTO_INBOX __attribute__((cleanup(holder_inbox_free)))
void holder_inbox_free(struct holder_inbox *inbox);

/*
 * These return false and set errno. The structs in `options` may be those of an older or a newer
 * caller. Their paths are sent as absolute ones, and a secret with its value from the environment.
 */
bool holder_send(int socket, const struct holder_message *message, deadline_t deadline);

/* The message is good until the next one. ECONNRESET when the peer has gone. */
bool holder_receive(int socket, struct holder_inbox *inbox, struct holder_message *message,
                    deadline_t deadline);

#endif
