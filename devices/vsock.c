#include "devices/vsock_table.h"

#include <linux/virtio_ids.h>
#include <sys/socket.h>

#include "base/io.h"

enum {
    RECEIVE_QUEUE,
    TRANSMIT_QUEUE,
    EVENT_QUEUE,
    QUEUE_COUNT
};

#define SHUTDOWN_BOTH (VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND)
#define PAYLOAD_MAX (64 * 1024U)
#define PACKETS_PER_PASS 256
/* Credit is returned when this fraction of the window has been used. */
#define CREDIT_FRACTION 4

typedef struct virtio_vsock_hdr packet_header;

/* ---- From the guest to the host ---- */

/* Consumes what the socket takes. If the host has stopped reading, that is everything. */
static size_t forward(struct connection *connection, struct spans *data)
{
    if (!connection->may_write || data->length == 0)
        return 0;
    ssize_t count = writev(connection->fd, data->parts, data->count);
    if (count < 0 && errno != EAGAIN) {
        connection->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
        count = (ssize_t)data->length;
    }
    size_t taken = count < 0 ? 0 : (size_t)count;
    connection->may_write = taken == data->length;
    connection->forwarded += (uint32_t)taken;
    spans_skip(data, taken);
    return taken;
}

static bool keep_for_later(struct connection *connection, struct spans *data)
{
    if (data->length > 0 && !connection->backlog)
        connection->backlog = malloc(VSOCK_WINDOW);
    while (data->length > 0 && connection->backlog) {
        uint32_t end = (connection->backlog_start + connection->backlog_length) % VSOCK_WINDOW;
        uint32_t step = (uint32_t)MIN(data->length, VSOCK_WINDOW - end);
        spans_get(data, connection->backlog + end, step);
        connection->backlog_length += step;
    }
    return data->length == 0;
}

static bool take_data(struct connection *connection, struct spans *data, uint32_t length)
{
    if (length > data->length || length > VSOCK_WINDOW - connection->backlog_length ||
        (connection->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND))
        return false;
    spans_truncate(data, length);
    if (connection->backlog_length == 0)
        forward(connection, data);
    return keep_for_later(connection, data);
}

/* Forwards the backlog, and once that is gone, the guest's half-close or close. */
static void settle(struct connection *connection)
{
    bool had_backlog = connection->backlog_length > 0;
    while (connection->backlog_length > 0 && connection->may_write) {
        uint32_t start = connection->backlog_start;
        size_t length = MIN(connection->backlog_length, VSOCK_WINDOW - start);
        struct iovec part = {.iov_base = connection->backlog + start, .iov_len = length};
        struct spans data = {.parts = &part, .count = 1, .length = length};
        uint32_t taken = (uint32_t)forward(connection, &data);
        connection->backlog_start = (start + taken) % VSOCK_WINDOW;
        connection->backlog_length -= taken;
    }
    if (connection->backlog_length > 0)
        return;
    if (had_backlog)
        free(TAKE_POINTER(connection->backlog));
    if (connection->guest_shutdown == SHUTDOWN_BOTH)
        connection_abort(connection); /* a reset is the proper answer to a close */
    else if (connection->guest_shutdown == VIRTIO_VSOCK_SHUTDOWN_SEND)
        shutdown(connection->fd, SHUT_WR);
}

static void take_shutdown(struct connection *connection, uint32_t flags)
{
    connection->guest_shutdown |= flags & SHUTDOWN_BOTH;
    if (connection->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_RCV)
        shutdown(connection->fd, SHUT_RD);
    settle(connection);
}

/* False if the packet breaks the protocol. */
static bool take_packet(struct connection *connection, const packet_header *header,
                        struct spans *data)
{
    if (header->op == VIRTIO_VSOCK_OP_RST) {
        connection->phase = PHASE_DRAINING;
        take_shutdown(connection, SHUTDOWN_BOTH);
        return true;
    }
    if (header->op == VIRTIO_VSOCK_OP_RESPONSE && connection->phase == PHASE_CONNECTING) {
        connection_opened(connection);
        return true;
    }
    if (connection->phase != PHASE_OPEN)
        return false;
    switch (header->op) {
    case VIRTIO_VSOCK_OP_RW:
        return take_data(connection, data, header->len);
    case VIRTIO_VSOCK_OP_SHUTDOWN:
        take_shutdown(connection, header->flags);
        return true;
    case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
        connection->credit_requested = true;
        return true;
    default:
        return header->op == VIRTIO_VSOCK_OP_CREDIT_UPDATE;
    }
}

static void route_packet(struct vsock *vsock, struct spans *packet)
{
    packet_header header;
    if (!spans_get(packet, &header, sizeof header) || header.src_cid != VSOCK_GUEST_CID ||
        header.dst_cid != VSOCK_HOST_CID)
        return;
    struct ports ports = {.guest = header.src_port, .host = header.dst_port};
    bool is_stream = header.type == VIRTIO_VSOCK_TYPE_STREAM;
    struct connection *connection = is_stream ? vsock_find(vsock, ports) : NULL;
    bool is_new = is_stream && !connection && header.op == VIRTIO_VSOCK_OP_REQUEST;
    if (is_new)
        connection = vsock_admit(vsock, ports);
    if (!connection) {
        /* Answering a reset with a reset could end a later connection on the same ports. */
        if (header.op != VIRTIO_VSOCK_OP_RST)
            vsock_signal(vsock, ports, VIRTIO_VSOCK_OP_RST);
        return;
    }
    connection->guest_window = header.buf_alloc;
    connection->guest_consumed = header.fwd_cnt;
    if (!is_new && !take_packet(connection, &header, packet))
        connection_abort(connection);
}

static bool take_from_guest(struct vsock *vsock)
{
    struct virtqueue *queue = &vsock->device.queues[TRANSMIT_QUEUE];
    struct chain chain;
    for (int i = 0; i < PACKETS_PER_PASS; i++) {
        if (!vsock_has_room(vsock) || !virtqueue_pop(queue, &chain))
            return false;
        route_packet(vsock, &chain.readable);
        virtqueue_push(queue, &chain, 0);
    }
    return true;
}

/* ---- From the host to the guest ---- */

/* One of the guest's receive buffers, split into the places for a header and for data. */
struct receive_buffer {
    struct chain chain;
    struct iovec header_parts[sizeof(packet_header)];
    struct spans header;
};

static bool pop_buffer(struct vsock *vsock, struct receive_buffer *buffer)
{
    struct virtqueue *queue = &vsock->device.queues[RECEIVE_QUEUE];
    struct spans *room = &buffer->chain.writable;
    if (!virtqueue_pop(queue, &buffer->chain))
        return false;
    if (room->length <= sizeof(packet_header)) {
        queue->is_broken = true;
        return false;
    }
    buffer->header = spans_split(room, sizeof(packet_header), buffer->header_parts);
    return true;
}

static void push_packet(struct vsock *vsock, struct receive_buffer *buffer, struct ports ports,
                        packet_header *header)
{
    header->src_cid = VSOCK_HOST_CID;
    header->dst_cid = VSOCK_GUEST_CID;
    header->src_port = ports.host;
    header->dst_port = ports.guest;
    header->type = VIRTIO_VSOCK_TYPE_STREAM;
    header->buf_alloc = VSOCK_WINDOW;
    spans_put(&buffer->header, header, sizeof *header);
    virtqueue_push(&vsock->device.queues[RECEIVE_QUEUE], &buffer->chain,
                   sizeof *header + header->len);
}

static bool give_signal(struct vsock *vsock)
{
    struct receive_buffer buffer;
    if (!pop_buffer(vsock, &buffer))
        return false;
    const struct signal *signal = &vsock->signals[vsock->first_signal];
    packet_header header = {.op = (uint16_t)signal->operation};
    push_packet(vsock, &buffer, signal->ports, &header);
    vsock->first_signal = (vsock->first_signal + 1) % SIGNALS_MAX;
    vsock->signal_count--;
    return true;
}

static uint32_t credit_of(const struct connection *connection)
{
    uint32_t in_flight = connection->sent - connection->guest_consumed;
    return in_flight < connection->guest_window ? connection->guest_window - in_flight : 0;
}

static bool has_input(const struct connection *connection)
{
    return !(connection->host_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND) &&
           !(connection->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_RCV);
}

static bool owes_credit(const struct connection *connection)
{
    /* Linux sends no more than its own window, even when ours is larger. */
    uint32_t window = MIN(VSOCK_WINDOW, connection->guest_window);
    return connection->credit_requested ||
           connection->forwarded - connection->told_forwarded > window / CREDIT_FRACTION;
}

static uint32_t read_input(struct connection *connection, struct spans *room)
{
    spans_truncate(room, MIN(PAYLOAD_MAX, credit_of(connection)));
    ssize_t count = readv(connection->fd, room->parts, room->count);
    if (count > 0)
        return (uint32_t)count;
    connection->may_read = false;
    if (count == 0 || errno != EAGAIN)
        connection->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_SEND;
    return 0;
}

static void notice_hang_up(struct connection *connection)
{
    /* The event may be stale, or stem from our own shutdowns, so ask the socket itself. */
    bool has_hung_up = connection->host_hung_up && io_wait(connection->fd, 0, clock_now_ns());
    connection->host_hung_up = has_hung_up && has_input(connection);
    if (!has_hung_up)
        return;
    connection->host_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
    bool gives_up = (connection->flags & STREAM_ABANDON) && credit_of(connection) == 0;
    if (gives_up || !has_input(connection))
        connection->host_shutdown = SHUTDOWN_BOTH;
}

/* Gives the guest this connection's next packet, if it has one and there is a buffer. */
static bool give_packet(struct vsock *vsock, struct connection *connection)
{
    notice_hang_up(connection);
    bool may_send = connection->may_read && has_input(connection) && credit_of(connection) > 0;
    bool owes_shutdown = connection->host_shutdown != connection->told_shutdown;
    struct receive_buffer buffer;
    if (!(may_send || owes_shutdown || owes_credit(connection)) || !pop_buffer(vsock, &buffer))
        return false;

    packet_header header = {.fwd_cnt = connection->forwarded};
    header.len = may_send ? read_input(connection, &buffer.chain.writable) : 0;
    if (header.len > 0) {
        header.op = VIRTIO_VSOCK_OP_RW;
        connection->sent += header.len;
    } else if (connection->host_shutdown != connection->told_shutdown) {
        header.op = VIRTIO_VSOCK_OP_SHUTDOWN;
        header.flags = connection->told_shutdown = connection->host_shutdown;
    } else if (owes_credit(connection)) {
        header.op = VIRTIO_VSOCK_OP_CREDIT_UPDATE;
    } else {
        virtqueue_unpop(&vsock->device.queues[RECEIVE_QUEUE]);
        return false;
    }
    connection->told_forwarded = connection->forwarded;
    connection->credit_requested = false;
    push_packet(vsock, &buffer, connection->ports, &header);
    /* Whatever the guest still sends is answered with a reset, which completes its close. */
    if (connection->told_shutdown == SHUTDOWN_BOTH)
        connection_release(connection);
    return true;
}

/* Connections take turns, a packet each, so that a busy one starves no other. */
static bool give_to_guest(struct vsock *vsock)
{
    uint32_t passed_over = 0;
    for (int given = 0; given < PACKETS_PER_PASS;) {
        if (vsock->signal_count > 0) {
            if (!give_signal(vsock))
                return false;
            given++;
            continue;
        }
        if (passed_over++ >= vsock->table_end)
            return false;
        vsock->last_served = (vsock->last_served + 1) % vsock->table_end;
        struct connection *connection = &vsock->table[vsock->last_served];
        if (connection->phase == PHASE_OPEN && give_packet(vsock, connection)) {
            passed_over = 0;
            given++;
        }
    }
    return true;
}

static bool serve(struct device *device)
{
    struct vsock *vsock = (struct vsock *)device;
    bool has_more = take_from_guest(vsock);
    bool was_full = !vsock_has_room(vsock);
    for (uint32_t i = 0; i < vsock->table_end; i++) {
        if (vsock->table[i].phase != PHASE_FREE && vsock->table[i].backlog_length > 0)
            settle(&vsock->table[i]);
    }
    has_more |= give_to_guest(vsock);
    return has_more || (was_full && vsock_has_room(vsock));
}

static void read_config(struct device *device, void *config)
{
    (void)device;
    ((struct virtio_vsock_config *)config)->guest_cid = VSOCK_GUEST_CID;
}

const struct device_type vsock_type = {
    .virtio_id = VIRTIO_ID_VSOCK,
    .queue_count = QUEUE_COUNT,
    .size = sizeof(struct vsock),
    .close = vsock_close,
    .read_config = read_config,
    .serve = serve,
    .reset = vsock_drop_connections,
    .save = vsock_save,
    .load = vsock_load,
};
