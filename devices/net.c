#include "devices/net.h"

#include <linux/virtio_ids.h>
#include <linux/virtio_net.h>
#include <string.h>

#include "devices/net_offload.h"
#include "devices/rate.h"

enum {
    RECEIVE_QUEUE,
    TRANSMIT_QUEUE,
    QUEUE_COUNT
};

#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)
#define FRAMES_PER_PASS 64

struct net {
    struct device device;
    int fd;
    struct rate rate; /* of both directions together */
    struct held_frame held;
    deadline_t last_busy;
};

static void open_net(struct device *device)
{
    ((struct net *)device)->fd = -1;
}

static void drop_held_frame(struct device *device)
{
    struct held_frame *held = &((struct net *)device)->held;
    held->length = held->delivered = 0;
}

static void close_net(struct device *device)
{
    struct net *net = (struct net *)device;
    if (net->fd >= 0)
        loop_remove(device->loop, net->fd);
    close_fd(&net->fd);
    drop_held_frame(device);
}

void net_attach(struct device *device, int fd, uint64_t bytes_per_second)
{
    struct net *net = (struct net *)device;
    pthread_mutex_lock(&device->lock);
    close_net(device);
    net->fd = fd;
    net->rate.bytes_per_second = bytes_per_second;
    if (!loop_add(device->loop, fd, EPOLLIN | EPOLLOUT | EPOLLET, &device->wake))
        close_fd(&net->fd);
    pthread_mutex_unlock(&device->lock);
}

deadline_t net_idle_since(struct device *device)
{
    pthread_mutex_lock(&device->lock);
    deadline_t since = ((struct net *)device)->last_busy;
    pthread_mutex_unlock(&device->lock);
    return since;
}

static void read_config(struct device *device, void *config)
{
    (void)device;
    /* Clones share it, which does no harm since each has a link of its own. */
    static const uint8_t address[ETH_ALEN] = {0x02, 't', 'h', 'a', 'w', 0x01};
    memcpy(((struct virtio_net_config *)config)->mac, address, sizeof address);
}

static bool transmit_frame(struct net *net)
{
    struct virtqueue *queue = &net->device.queues[TRANSMIT_QUEUE];
    struct chain chain;
    if (!rate_allows(&net->rate, &net->device) || !virtqueue_pop(queue, &chain))
        return false;
    const struct spans *frame = &chain.readable;
    if (net->fd >= 0 && frame->length > HEADER_SIZE &&
        frame->length <= HEADER_SIZE + NET_FRAME_SIZE_MAX) {
        if (writev(net->fd, frame->parts, frame->count) < 0 && errno == EAGAIN) {
            virtqueue_unpop(queue);
            return false;
        }
        rate_charge(&net->rate, (uint32_t)frame->length);
        net->last_busy = clock_now_ns();
    }
    virtqueue_push(queue, &chain, 0);
    return true;
}

/* These two return how much they wrote: 0 for a frame that was dropped, and -1 if there is none. */

static ssize_t read_directly(struct net *net, struct spans *room)
{
    ssize_t length = readv(net->fd, room->parts, room->count);
    if (length <= (ssize_t)HEADER_SIZE)
        return length > 0 ? 0 : -1;
    uint16_t buffer_count = 1;
    spans_skip(room, offsetof(struct virtio_net_hdr_v1, num_buffers));
    spans_put(room, &buffer_count, sizeof buffer_count);
    return length;
}

static ssize_t read_without_offloads(struct net *net, struct spans *room)
{
    struct held_frame *held = &net->held;
    if (held->length == 0) {
        struct iovec parts[] = {{&held->header, HEADER_SIZE}, {held->data, sizeof held->data}};
        ssize_t length = readv(net->fd, parts, COUNT_OF(parts));
        if (length <= (ssize_t)HEADER_SIZE)
            return length > 0 ? 0 : -1;
        held->length = MIN((size_t)length - HEADER_SIZE, sizeof held->data);
    }
    return (ssize_t)held_frame_deliver(held, net->device.transport.driver_features, room);
}

static bool receive_frame(struct net *net)
{
    struct virtqueue *queue = &net->device.queues[RECEIVE_QUEUE];
    struct chain chain;
    if (net->fd < 0 || !rate_allows(&net->rate, &net->device) || !virtqueue_pop(queue, &chain))
        return false;
    struct spans *room = &chain.writable;
    if (room->length <= HEADER_SIZE) {
        queue->is_broken = true;
        return false;
    }
    uint64_t refused = NET_RECEIVE_OFFLOADS & ~net->device.transport.driver_features;
    ssize_t length = refused ? read_without_offloads(net, room) : read_directly(net, room);
    if (length <= 0) {
        virtqueue_unpop(queue);
        return length == 0;
    }
    virtqueue_push(queue, &chain, (size_t)length);
    rate_charge(&net->rate, (uint32_t)length);
    net->last_busy = clock_now_ns();
    return true;
}

static bool serve(struct device *device)
{
    bool may_transmit = true;
    bool may_receive = true;
    for (int i = 0; i < FRAMES_PER_PASS && (may_transmit || may_receive); i++) {
        may_transmit = may_transmit && transmit_frame((struct net *)device);
        may_receive = may_receive && receive_frame((struct net *)device);
    }
    return may_transmit || may_receive;
}

const struct device_type net_type = {
    .virtio_id = VIRTIO_ID_NET,
    .features = FEATURE(VIRTIO_NET_F_MAC) | FEATURE(VIRTIO_NET_F_CSUM) |
                FEATURE(VIRTIO_NET_F_HOST_TSO4) | FEATURE(VIRTIO_NET_F_HOST_TSO6) |
                NET_RECEIVE_OFFLOADS,
    .queue_count = QUEUE_COUNT,
    .size = sizeof(struct net),
    .open = open_net,
    .close = close_net,
    .read_config = read_config,
    .serve = serve,
    .reset = drop_held_frame,
};
