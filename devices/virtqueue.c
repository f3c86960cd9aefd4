#include "devices/virtqueue.h"

#include <string.h>

STATE_LAYOUT(virtqueue_state, VIRTQUEUE_FIELDS);

#define read_shared(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define write_shared(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_RELEASE)

/* Each side stores its index and then loads the other's. Without this both can miss the other. */
static void full_barrier(void)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

static void *ring_at(const struct memory *memory, uint64_t address, size_t size, size_t alignment)
{
    return address % alignment == 0 ? memory_at(memory, address, size) : NULL;
}

bool virtqueue_start(struct virtqueue *queue, const struct memory *memory, bool has_event_index)
{
    const struct virtqueue_state *state = &queue->state;
    size_t size = state->size;
    if (size == 0 || size > VIRTQUEUE_SIZE_MAX || !powerof2(size))
        return false;
    size_t event_size = sizeof(uint16_t);
    queue->descriptors = ring_at(memory, state->descriptors_address,
                                 size * sizeof(struct vring_desc), VRING_DESC_ALIGN_SIZE);
    queue->available = ring_at(memory, state->available_address,
                               sizeof(struct vring_avail) + size * sizeof(uint16_t) + event_size,
                               VRING_AVAIL_ALIGN_SIZE);
    queue->used =
        ring_at(memory, state->used_address,
                sizeof(struct vring_used) + size * sizeof(struct vring_used_elem) + event_size,
                VRING_USED_ALIGN_SIZE);
    if (!queue->descriptors || !queue->available || !queue->used)
        return false;
    queue->memory = memory;
    queue->has_event_index = has_event_index;
    queue->published = state->next_used;
    return true;
}

static uint16_t count_available(struct virtqueue *queue)
{
    uint16_t next = queue->state.next_available;
    uint16_t count = (uint16_t)(read_shared(&queue->available->idx) - next);
    if (count > 0 || !queue->has_event_index)
        return count;
    uint16_t *kick_at = (uint16_t *)&queue->used->ring[queue->state.size];
    /* Writing the same again would cost a clone a private copy of the page. */
    if (read_shared(kick_at) != next)
        write_shared(kick_at, next);
    full_barrier();
    return (uint16_t)(read_shared(&queue->available->idx) - next);
}

static bool add_part(const struct virtqueue *queue, struct chain *chain,
                     const struct vring_desc *descriptor)
{
    bool is_writable = descriptor->flags & VRING_DESC_F_WRITE;
    int count = chain->readable.count + chain->writable.count;
    void *data = memory_at(queue->memory, descriptor->addr, descriptor->len);
    /* The cap on the count also ends a loop of descriptors. */
    if (!data || count == VIRTQUEUE_SIZE_MAX || (!is_writable && chain->writable.count > 0) ||
        chain->readable.length + chain->writable.length + descriptor->len > UINT32_MAX)
        return false;
    struct spans *side = is_writable ? &chain->writable : &chain->readable;
    chain->parts[count] = (struct iovec){.iov_base = data, .iov_len = descriptor->len};
    side->count++;
    side->length += descriptor->len;
    return true;
}

static bool walk_chain(const struct virtqueue *queue, struct chain *chain)
{
    const uint8_t *table = (const uint8_t *)queue->descriptors;
    uint32_t table_size = queue->state.size;
    bool is_indirect = false;
    for (uint32_t index = chain->head; index < table_size;) {
        struct vring_desc descriptor;
        memcpy(&descriptor, table + index * sizeof descriptor, sizeof descriptor);
        /* Keeps the compiler from reading the guest's copy again after ours was checked. */
        __asm__ volatile("" : "+m"(descriptor));

        if (descriptor.flags & VRING_DESC_F_INDIRECT) {
            table = memory_at(queue->memory, descriptor.addr, descriptor.len);
            if (!table || is_indirect || (descriptor.flags & VRING_DESC_F_NEXT) ||
                descriptor.len % sizeof descriptor != 0)
                return false;
            table_size = descriptor.len / sizeof descriptor;
            is_indirect = true;
            index = 0;
            continue;
        }
        if (!add_part(queue, chain, &descriptor))
            return false;
        if (!(descriptor.flags & VRING_DESC_F_NEXT))
            return true;
        index = descriptor.next;
    }
    return false;
}

bool virtqueue_pop(struct virtqueue *queue, struct chain *chain)
{
    struct virtqueue_state *state = &queue->state;
    uint16_t count = queue->memory && !queue->is_broken ? count_available(queue) : 0;
    if (count == 0)
        return false;
    chain->head = read_shared(&queue->available->ring[state->next_available % state->size]);
    chain->readable = chain->writable = (struct spans){.parts = chain->parts};
    if (count > state->size || !walk_chain(queue, chain)) {
        queue->is_broken = true;
        return false;
    }
    chain->writable.parts += chain->readable.count;
    state->next_available++;
    return true;
}

void virtqueue_unpop(struct virtqueue *queue)
{
    queue->state.next_available--;
}

void virtqueue_push(struct virtqueue *queue, const struct chain *chain, size_t written)
{
    struct virtqueue_state *state = &queue->state;
    queue->used->ring[state->next_used++ % state->size] =
        (struct vring_used_elem){.id = chain->head, .len = (uint32_t)written};
}

bool virtqueue_publish(struct virtqueue *queue)
{
    uint16_t before = queue->published;
    uint16_t now = queue->state.next_used;
    if (!queue->memory || now == before)
        return false;
    queue->published = now;
    write_shared(&queue->used->idx, now);
    full_barrier();
    if (queue->has_event_index)
        return vring_need_event(read_shared(&queue->available->ring[queue->state.size]), now,
                                before);
    return !(read_shared(&queue->available->flags) & VRING_AVAIL_F_NO_INTERRUPT);
}

void virtqueue_save(const struct virtqueue *queue, struct buffer *encoder)
{
    encode_state(encoder, &virtqueue_state_layout, &queue->state);
}

int32_t virtqueue_load(struct virtqueue *queue, struct decoder *decoder, thaw_error *error)
{
    *queue = (struct virtqueue){0};
    return decode_state(decoder, &virtqueue_state_layout, &queue->state, error);
}
