#include "devices/balloon.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>

/* Queues of features that are not offered take no number. */
enum {
    INFLATE_QUEUE,
    DEFLATE_QUEUE,
    REPORT_QUEUE,
    QUEUE_COUNT
};

static size_t acknowledge(struct device *device, struct chain *chain)
{
    (void)device;
    (void)chain;
    return 0;
}

static bool serve_one_report(struct device *device)
{
    struct chain chain;
    if (!virtqueue_pop(&device->queues[REPORT_QUEUE], &chain))
        return false;
    for (int i = 0; i < chain.writable.count; i++) {
        const struct iovec *range = &chain.writable.parts[i];
        memory_release(device->host->memory, range->iov_base, range->iov_len);
    }
    virtqueue_push(&device->queues[REPORT_QUEUE], &chain, 0);
    return true;
}

static bool serve(struct device *device)
{
    bool has_more = device_serve_queue(device, INFLATE_QUEUE, acknowledge);
    has_more |= device_serve_queue(device, DEFLATE_QUEUE, acknowledge);
    has_more |= serve_one_report(device);
    return has_more;
}

uint16_t balloon_reports_served(struct device *device)
{
    pthread_mutex_lock(&device->lock);
    uint16_t count = device->queues[REPORT_QUEUE].state.next_used;
    pthread_mutex_unlock(&device->lock);
    return count;
}

const struct device_type balloon_type = {
    .virtio_id = VIRTIO_ID_BALLOON,
    .features = FEATURE(VIRTIO_BALLOON_F_REPORTING),
    .queue_count = QUEUE_COUNT,
    .size = sizeof(struct device),
    .serve = serve,
};
