#include "gateway/nic.h"

#include <endian.h>
#include <linux/virtio_net.h>
#include <string.h>
#include <sys/socket.h>

#include "base/buffer.h"
#include "base/net_checksum.h"
#include "base/util.h"
#include "gateway/poller.h"

#define CONGESTED_BYTES MIB
#define BACKLOG_MAX (16 * MIB)
#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)

static int nic = -1;
static int slot;
static bool readable;
/* Frames, each behind its length. */
static struct buffer backlog;

void nic_open(int fd)
{
    close_fd(&nic);
    buffer_free(&backlog);
    nic = fd;
}

void nic_prepare(void)
{
    slot = poller_add(nic, POLLIN | (backlog.length ? POLLOUT : 0));
}

/* False if it should be tried again later. */
static bool transmit(const uint8_t *frame, size_t length)
{
    struct virtio_net_hdr_v1 header = {.flags = VIRTIO_NET_HDR_F_DATA_VALID};
    uint8_t addresses[2 * ETH_ALEN];
    packet_address_to_guest(addresses);
    struct iovec parts[] = {{&header, sizeof header},
                            {addresses, sizeof addresses},
                            {(void *)(frame + sizeof addresses), length - sizeof addresses}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    return sendmsg(nic, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 || errno != EAGAIN;
}

void nic_run(void)
{
    if (poller_result(slot) & (POLLHUP | POLLERR))
        close_fd(&nic);
    readable = poller_result(slot) & POLLIN;
    while (backlog.length > 0) {
        size_t length;
        memcpy(&length, backlog.data, sizeof length);
        if (!transmit(backlog.data + sizeof length, length))
            break;
        buffer_consume(&backlog, sizeof length + length);
    }
}

bool nic_receive(struct packet *packet)
{
    static uint8_t message[HEADER_SIZE + PACKET_MAX];
    ssize_t received = readable ? recv(nic, message, sizeof message, MSG_DONTWAIT) : -1;
    if (received < 0)
        return false;
    *packet = (struct packet){.kind = PACKET_IGNORED};
    if ((size_t)received < HEADER_SIZE)
        return true;

    struct virtio_net_hdr_v1 header;
    memcpy(&header, message, sizeof header);
    uint8_t *frame = message + sizeof header;
    size_t length = received - sizeof header;
    /* A segment that was left for the device to cut up is simply taken whole. */
    if (!(header.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) ||
        net_checksum_finish(frame, length, le16toh(header.csum_start), le16toh(header.csum_offset)))
        *packet = packet_parse(frame, length);
    return true;
}

void nic_send(const uint8_t *frame, size_t length)
{
    if ((backlog.length == 0 && transmit(frame, length)) || backlog.length >= BACKLOG_MAX)
        return;
    buffer_add(&backlog, &length, sizeof length);
    buffer_add(&backlog, frame, length);
}

bool nic_is_congested(void)
{
    return backlog.length >= CONGESTED_BYTES;
}
