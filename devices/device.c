#include "devices/device.h"

#include <linux/virtio_mmio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

STATE_LAYOUT(transport_state, TRANSPORT_FIELDS);

#define COMMON_FEATURES                                                                            \
    (FEATURE(VIRTIO_F_VERSION_1) | FEATURE(VIRTIO_RING_F_INDIRECT_DESC) |                          \
     FEATURE(VIRTIO_RING_F_EVENT_IDX))

static void on_wake(struct watch *watch, uint32_t events)
{
    (void)events;
    device_serve(CONTAINER_OF(watch, struct device, wake));
}

int32_t device_create(const struct device_type *type, struct device_host *host, uint32_t slot,
                      struct loop *loop, struct device **device, thaw_error *error)
{
    struct device *made = calloc(1, type->size);
    if (!made)
        return fail_no_memory(error);
    *made = (struct device){
        .type = type,
        .host = host,
        .slot = slot,
        .features = type->features | COMMON_FEATURES,
        .loop = loop,
        .kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .timer_fd = -1,
        .wake.ready = on_wake,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .is_paused = true,
        .transport.virtio_id = type->virtio_id,
    };
    if (type->open)
        type->open(made);
    /* Every write makes a new edge, so the counter never has to be read. */
    if (made->kick_fd < 0 || !loop_add(loop, made->kick_fd, EPOLLIN | EPOLLET, &made->wake)) {
        int32_t status = fail_errno(error, "cannot set up a device");
        device_destroy(made);
        return status;
    }
    *device = made;
    return THAW_OK;
}

void device_destroy(struct device *device)
{
    if (device->type->close)
        device->type->close(device);
    close_fd(&device->kick_fd);
    close_fd(&device->timer_fd);
    free(device);
}

static void raise_interrupt(struct device *device, uint32_t causes)
{
    __atomic_fetch_or(&device->transport.pending_interrupts, causes, __ATOMIC_SEQ_CST);
    device->host->interrupt(device->host, device->slot);
}

static void ask_for_reset(struct device *device)
{
    device->transport.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
    if (device->type->reset)
        device->type->reset(device);
    raise_interrupt(device, VIRTIO_MMIO_INT_CONFIG);
}

bool device_is_live(const struct device *device)
{
    uint32_t telling = VIRTIO_CONFIG_S_DRIVER_OK | VIRTIO_CONFIG_S_NEEDS_RESET;
    return (device->transport.status & telling) == VIRTIO_CONFIG_S_DRIVER_OK;
}

void device_reset(struct device *device)
{
    struct transport_state *transport = &device->transport;
    if (device_is_live(device) && device->type->reset)
        device->type->reset(device);
    transport->status = 0;
    transport->device_features_page = 0;
    transport->driver_features_page = 0;
    transport->driver_features = 0;
    transport->selected_queue = 0;
    __atomic_store_n(&transport->pending_interrupts, 0, __ATOMIC_SEQ_CST);
    memset(device->queues, 0, sizeof device->queues);
}

static bool start_queues(struct device *device)
{
    bool has_event_index = device->transport.driver_features & FEATURE(VIRTIO_RING_F_EVENT_IDX);
    for (uint32_t i = 0; i < device->type->queue_count; i++) {
        struct virtqueue *queue = &device->queues[i];
        if (queue->state.ready && !virtqueue_start(queue, device->host->memory, has_event_index))
            return false;
    }
    return true;
}

void device_start(struct device *device)
{
    if ((device->transport.status & VIRTIO_CONFIG_S_FEATURES_OK) && start_queues(device))
        device_kick(device);
    else
        ask_for_reset(device);
}

void device_publish(struct device *device)
{
    bool is_wanted = false;
    for (uint32_t i = 0; i < device->type->queue_count; i++)
        is_wanted |= virtqueue_publish(&device->queues[i]);
    if (is_wanted)
        raise_interrupt(device, VIRTIO_MMIO_INT_VRING);
}

void device_serve(struct device *device)
{
    pthread_mutex_lock(&device->lock);
    if (!device->is_paused && device_is_live(device)) {
        bool has_more = device->type->serve(device);
        bool is_broken = false;
        for (uint32_t i = 0; i < device->type->queue_count; i++)
            is_broken |= device->queues[i].is_broken;
        device_publish(device);
        if (is_broken)
            ask_for_reset(device);
        else if (has_more)
            device_kick(device); /* after the loop's other work has had its turn */
    }
    pthread_mutex_unlock(&device->lock);
}

bool device_serve_queue(struct device *device, uint32_t queue,
                        size_t (*handle)(struct device *device, struct chain *chain))
{
    struct chain chain;
    for (int served = 0; served < VIRTQUEUE_SIZE_MAX; served++) {
        if (!virtqueue_pop(&device->queues[queue], &chain))
            return false;
        virtqueue_push(&device->queues[queue], &chain, handle(device, &chain));
    }
    return true;
}

void device_kick(struct device *device)
{
    eventfd_write(device->kick_fd, 1);
}

void device_kick_at(struct device *device, deadline_t moment)
{
    if (device->timer_fd < 0) {
        device->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (!loop_add(device->loop, device->timer_fd, EPOLLIN | EPOLLET, &device->wake))
            close_fd(&device->timer_fd);
    }
    struct itimerspec when = {.it_value = {moment / NS_PER_SECOND, moment % NS_PER_SECOND}};
    if (timerfd_settime(device->timer_fd, TFD_TIMER_ABSTIME, &when, NULL) != 0)
        device_kick(device);
}

void device_pause(struct device *device)
{
    device->is_paused = true;
    pthread_mutex_lock(&device->lock);
    pthread_mutex_unlock(&device->lock);
}

void device_resume(struct device *device)
{
    pthread_mutex_lock(&device->lock);
    device->is_paused = false;
    /* Kicks are not saved, nor remembered through a pause, and the guest will not repeat them. */
    if (device_is_live(device))
        device_kick(device);
    if (__atomic_load_n(&device->transport.pending_interrupts, __ATOMIC_SEQ_CST))
        raise_interrupt(device, 0);
    pthread_mutex_unlock(&device->lock);
}

void device_save(struct device *device, struct buffer *encoder)
{
    pthread_mutex_lock(&device->lock);
    encode_state(encoder, &transport_state_layout, &device->transport);
    for (uint32_t i = 0; i < device->type->queue_count; i++)
        virtqueue_save(&device->queues[i], encoder);
    if (device->type->save)
        device->type->save(device, encoder);
    pthread_mutex_unlock(&device->lock);
}

static int32_t load_locked(struct device *device, struct decoder *decoder, thaw_error *error)
{
    const struct transport_state *transport = &device->transport;
    TRY(decode_state(decoder, &transport_state_layout, &device->transport, error));
    for (uint32_t i = 0; i < device->type->queue_count; i++)
        TRY(virtqueue_load(&device->queues[i], decoder, error));
    bool has_accepted = transport->status & VIRTIO_CONFIG_S_FEATURES_OK;
    if (transport->virtio_id != device->type->virtio_id ||
        (has_accepted && (transport->driver_features & ~device->features)) ||
        (device_is_live(device) && !start_queues(device)))
        return fail(error, THAW_E_CORRUPT, "the snapshot's device %u is in an impossible state",
                    device->slot);
    return device->type->load ? device->type->load(device, decoder, error) : THAW_OK;
}

int32_t device_load(struct device *device, struct decoder *decoder, thaw_error *error)
{
    pthread_mutex_lock(&device->lock);
    device_reset(device);
    int32_t status = load_locked(device, decoder, error);
    if (status != THAW_OK) {
        device_reset(device);
        device->transport.virtio_id = device->type->virtio_id;
    }
    pthread_mutex_unlock(&device->lock);
    return status;
}
