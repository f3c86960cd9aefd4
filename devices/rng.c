#include "devices/rng.h"

#include <linux/virtio_ids.h>

#include "base/random.h"

/* A device may give less than was asked for, which keeps a huge request quick. */
#define REQUEST_SIZE_MAX 4096

static size_t fill(struct device *device, struct chain *chain)
{
    (void)device;
    uint8_t bytes[REQUEST_SIZE_MAX];
    ssize_t count = random_fill(bytes, MIN(sizeof bytes, chain->writable.length));
    return count > 0 && spans_put(&chain->writable, bytes, (size_t)count) ? (size_t)count : 0;
}

static bool serve(struct device *device)
{
    return device_serve_queue(device, 0, fill);
}

const struct device_type rng_type = {
    .virtio_id = VIRTIO_ID_RNG,
    .queue_count = 1,
    .size = sizeof(struct device),
    .serve = serve,
};
