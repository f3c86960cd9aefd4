/* The vsock device's connections. vsock_table.c makes and ends them; vsock.c moves their data. */
#ifndef DEVICES_VSOCK_TABLE_H
#define DEVICES_VSOCK_TABLE_H

#include <linux/virtio_vsock.h>

#include "devices/vsock.h"

/* Every connection may end in a reset, and some may still owe their first packet. */
#define SIGNALS_MAX (2 * VSOCK_CONNECTIONS_MAX)

enum phase {
    PHASE_FREE,
    PHASE_OFFERED,    /* a socket of the host's that waits for a guest to connect */
    PHASE_BACKLOGGED, /* a guest's request that waits for such a socket */
    PHASE_CONNECTING,
    PHASE_OPEN,
    PHASE_DRAINING, /* the guest has gone, but the host has not taken all that it sent */
};

struct ports {
    uint32_t guest;
    uint32_t host;
};

struct connection {
    struct watch watch;
    struct vsock *vsock;
    enum phase phase;
    struct ports ports;
    int fd;
    uint32_t flags; /* STREAM_ */

    /* The socket is edge-triggered, so a stalled stream costs no CPU. */
    bool may_read;
    bool may_write;
    bool host_hung_up;

    /* VIRTIO_VSOCK_SHUTDOWN_ flags. */
    uint32_t guest_shutdown;
    uint32_t host_shutdown;
    uint32_t told_shutdown;

    /* Credit. The counters wrap, and only their differences matter. */
    uint32_t guest_window;
    uint32_t guest_consumed;
    uint32_t sent;
    uint32_t forwarded;
    uint32_t told_forwarded;
    bool credit_requested;

    /* A ring of VSOCK_WINDOW bytes from the guest, which exists only while the socket is full. */
    uint8_t *backlog;
    uint32_t backlog_start;
    uint32_t backlog_length;
};

/* A packet with no data. They go out in order, and before any data. */
struct signal {
    struct ports ports;
    uint32_t operation;
};

struct vsock {
    struct device device;
    uint32_t next_host_port;
    deadline_t last_busy;
    uint32_t listener_count;
    uint32_t listeners[LISTENERS_MAX];
    uint32_t first_signal;
    uint32_t signal_count;
    uint32_t live_count;
    uint32_t table_end; /* no connection from here on is in use */
    uint32_t last_served;
    struct signal signals[SIGNALS_MAX];
    struct connection table[VSOCK_CONNECTIONS_MAX];
};

/* Whether there is room for a new connection's signals, or for one more reset. */
bool vsock_has_room(const struct vsock *vsock);
void vsock_signal(struct vsock *vsock, struct ports ports, uint32_t operation);

/* A connection that the guest knows of, or NULL. */
struct connection *vsock_find(struct vsock *vsock, struct ports ports);

/* Takes a request from the guest. NULL if nobody listens or too many wait. */
struct connection *vsock_admit(struct vsock *vsock, struct ports ports);

void connection_opened(struct connection *connection);

/* Frees it. The first tells the guest nothing; the second resets its end, if it has one. */
void connection_release(struct connection *connection);
void connection_abort(struct connection *connection);

void vsock_drop_connections(struct device *device);
void vsock_close(struct device *device);
void vsock_save(struct device *device, struct buffer *encoder);
int32_t vsock_load(struct device *device, struct decoder *decoder, thaw_error *error);

#endif
