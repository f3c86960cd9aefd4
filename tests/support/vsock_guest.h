/* The guest's side of the vsock device, a packet at a time, for the test files that share it. */
#pragma once

#include <string.h>
#include <sys/socket.h>

#include "devices/vsock_table.h"
#include "tests/support/driver.h"
#include "tests/support/suite.h"
#include "tests/support/volumes.h"

#define RECEIVE 0
#define TRANSMIT 1
#define PORT 1234
#define PACKET_MAX (64 * 1024U)
#define HEADER ((uint32_t)sizeof(struct virtio_vsock_hdr))
#define SENT_HEADER DRIVER_BUFFERS
#define SENT_DATA (2 * DRIVER_BUFFERS)
#define GOT_HEADER (DRIVER_HIGH_ADDRESS + MIB)
#define GOT_DATA DRIVER_HIGH_ADDRESS
#define OP(name) VIRTIO_VSOCK_OP_##name
#define SHUT(name) VIRTIO_VSOCK_SHUTDOWN_##name

struct stream {
    int host; /* the caller's end */
    struct ports ports;
    uint32_t window;
    uint32_t consumed;
};

static struct driver driver;
static bool has_offered_buffer;

static void set_up_vsock(void)
{
    driver_open(&driver, &vsock_type);
    driver_start(&driver, 0, VIRTQUEUE_SIZE_MAX);
}

static void tear_down_vsock(void)
{
    driver_close(&driver);
}

static inline uint32_t live_connections(void)
{
    return ((struct vsock *)driver.device)->live_count;
}

static inline struct virtio_vsock_hdr *write_header(const struct stream *stream, uint16_t operation)
{
    struct virtio_vsock_hdr *header = driver_at(&driver, SENT_HEADER);
    *header = (struct virtio_vsock_hdr){
        .src_cid = VSOCK_GUEST_CID,
        .dst_cid = VSOCK_HOST_CID,
        .src_port = stream->ports.guest,
        .dst_port = stream->ports.host,
        .type = VIRTIO_VSOCK_TYPE_STREAM,
        .op = operation,
        .buf_alloc = stream->window,
        .fwd_cnt = stream->consumed,
    };
    return header;
}

/* Sends the header that was written last, and says whether the device took it. */
static inline bool transmit(uint32_t data_length)
{
    OFFER(&driver, TRANSMIT, {SENT_HEADER, HEADER, false}, {SENT_DATA, data_length, false});
    return driver_finish(&driver, TRANSMIT) == 0;
}

static inline void say(const struct stream *stream, uint16_t operation, uint32_t flags)
{
    write_header(stream, operation)->flags = flags;
    REQUIRE(transmit(0));
}

static inline void say_data(const struct stream *stream, uint32_t length)
{
    write_header(stream, OP(RW))->len = length;
    REQUIRE(transmit(length));
}

/* The device's next packet, whose data is at GOT_DATA. Its operation is 0 if there is none. */
static inline struct virtio_vsock_hdr hear(void)
{
    struct virtio_vsock_hdr header = {0};
    if (!has_offered_buffer)
        OFFER(&driver, RECEIVE, {GOT_HEADER, 10, true}, {GOT_HEADER + 10, HEADER - 10, true},
              {GOT_DATA, 100, true}, {GOT_DATA + 100, 2 * PACKET_MAX, true});
    int64_t length = driver_finish(&driver, RECEIVE);
    has_offered_buffer = length < 0;
    if (length >= 0) {
        memcpy(&header, driver_at(&driver, GOT_HEADER), HEADER);
        REQUIRE(length == HEADER + header.len && header.len <= PACKET_MAX);
        REQUIRE(header.src_cid == VSOCK_HOST_CID && header.dst_cid == VSOCK_GUEST_CID);
    }
    return header;
}

static inline struct virtio_vsock_hdr expect(const struct stream *stream, uint16_t operation)
{
    struct virtio_vsock_hdr header = hear();
    ck_assert_int_eq(header.op, operation);
    REQUIRE(header.src_port == stream->ports.host && header.dst_port == stream->ports.guest);
    return header;
}

/* The device's end blocks, as the library's sockets do. */
static inline int make_pair(struct stream *stream)
{
    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    *stream = (struct stream){.host = pair[0], .window = VSOCK_WINDOW};
    return pair[1];
}

static inline struct stream request_stream(uint32_t flags)
{
    struct stream stream;
    vsock_connect(driver.device, PORT, flags, make_pair(&stream));
    struct virtio_vsock_hdr request = hear();
    REQUIRE(request.op == OP(REQUEST) && request.dst_port == PORT);
    stream.ports = (struct ports){.guest = PORT, .host = request.src_port};
    return stream;
}

static inline struct stream open_stream(uint32_t flags, uint32_t window)
{
    struct stream stream = request_stream(flags);
    stream.window = window;
    say(&stream, OP(RESPONSE), 0);
    return stream;
}

static inline ssize_t host_read(const struct stream *stream, void *data, size_t length)
{
    return recv(stream->host, data, length, MSG_DONTWAIT);
}

static inline ssize_t host_write(const struct stream *stream, const void *data, size_t length)
{
    return send(stream->host, data, length, MSG_DONTWAIT);
}

static inline bool host_sees_end(const struct stream *stream)
{
    return host_read(stream, (char[1]){0}, 1) == 0;
}
