/* A split virtqueue, from the device's side. The guest may change anything in it at any time. */
#ifndef DEVICES_VIRTQUEUE_H
#define DEVICES_VIRTQUEUE_H

#include <linux/virtio_ring.h>

#include "base/spans.h"
#include "snapshot/codec.h"
#include "snapshot/memory.h"

#define VIRTQUEUE_SIZE_MAX 256

#define VIRTQUEUE_FIELDS(FIELD)                                                                    \
    FIELD(uint32_t, size, )                                                                        \
    FIELD(uint32_t, ready, )                                                                       \
    FIELD(uint64_t, descriptors_address, )                                                         \
    FIELD(uint64_t, available_address, )                                                           \
    FIELD(uint64_t, used_address, )                                                                \
    FIELD(uint16_t, next_available, )                                                              \
    FIELD(uint16_t, next_used, )
STATE_STRUCT(virtqueue_state, VIRTQUEUE_FIELDS);

struct virtqueue {
    struct virtqueue_state state;
    const struct memory *memory; /* NULL until the queue is started */
    struct vring_desc *descriptors;
    struct vring_avail *available;
    struct vring_used *used;
    bool has_event_index;
    bool is_broken; /* the guest broke a rule, and nothing is popped until a reset */
    uint16_t published;
};

/* One request: what the device may read, then what it may write. It points into itself. */
struct chain {
    uint16_t head;
    struct spans readable;
    struct spans writable;
    struct iovec parts[VIRTQUEUE_SIZE_MAX];
};

/* Checks the state, which must then be changed by these functions alone. */
bool virtqueue_start(struct virtqueue *queue, const struct memory *memory, bool has_event_index);

/* False when there is none, in which case the guest will kick for the next. */
bool virtqueue_pop(struct virtqueue *queue, struct chain *chain);

/* Leaves the chain that was popped last for later. */
void virtqueue_unpop(struct virtqueue *queue);

void virtqueue_push(struct virtqueue *queue, const struct chain *chain, size_t written);

/* Shows the guest what was pushed, and says whether it wants an interrupt for that. */
bool virtqueue_publish(struct virtqueue *queue);

void virtqueue_save(const struct virtqueue *queue, struct buffer *encoder);
int32_t virtqueue_load(struct virtqueue *queue, struct decoder *decoder, thaw_error *error);

#endif
