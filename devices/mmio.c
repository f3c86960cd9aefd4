/* The registers of virtio over MMIO, version 2. */
#include "devices/device.h"

#include <linux/virtio_mmio.h>
#include <string.h>

#define MAGIC_VIRT 0x74726976
#define VENDOR_THAW 0x77616874
#define MMIO_VERSION 2
#define HALF_BITS 32

static uint32_t half_of(uint64_t value, uint32_t page)
{
    return page > 1 ? 0 : (uint32_t)(value >> (page * HALF_BITS));
}

static void set_half(uint64_t *value, uint32_t page, uint32_t half)
{
    if (page > 1)
        return;
    *value &= ~((uint64_t)UINT32_MAX << (page * HALF_BITS));
    *value |= (uint64_t)half << (page * HALF_BITS);
}

static struct virtqueue_state *selected_queue(struct device *device)
{
    uint32_t index = device->transport.selected_queue;
    return index < device->type->queue_count ? &device->queues[index].state : NULL;
}

static uint32_t read_register(struct device *device, uint64_t offset)
{
    const struct virtqueue_state *queue = selected_queue(device);
    switch (offset) {
    case VIRTIO_MMIO_MAGIC_VALUE:
        return MAGIC_VIRT;
    case VIRTIO_MMIO_VERSION:
        return MMIO_VERSION;
    case VIRTIO_MMIO_DEVICE_ID:
        return device->type->virtio_id;
    case VIRTIO_MMIO_VENDOR_ID:
        return VENDOR_THAW;
    case VIRTIO_MMIO_DEVICE_FEATURES:
        return half_of(device->features, device->transport.device_features_page);
    case VIRTIO_MMIO_QUEUE_NUM_MAX:
        return queue ? VIRTQUEUE_SIZE_MAX : 0;
    case VIRTIO_MMIO_QUEUE_READY:
        return queue ? queue->ready : 0;
    case VIRTIO_MMIO_STATUS:
        return device->transport.status;
    case VIRTIO_MMIO_SHM_LEN_LOW:
    case VIRTIO_MMIO_SHM_LEN_HIGH:
        return UINT32_MAX; /* no such region */
    default:
        return 0;
    }
}

static void write_status(struct device *device, uint32_t value)
{
    struct transport_state *transport = &device->transport;
    if (value == 0) {
        device_reset(device);
        return;
    }
    /* Short of a reset a driver only adds bits, and one of them is the device's own. */
    uint32_t added = value & ~transport->status & ~(uint32_t)VIRTIO_CONFIG_S_NEEDS_RESET;
    if (!(transport->driver_features & FEATURE(VIRTIO_F_VERSION_1)) ||
        (transport->driver_features & ~device->features))
        added &= ~(uint32_t)VIRTIO_CONFIG_S_FEATURES_OK;
    transport->status |= added;
    if (added & VIRTIO_CONFIG_S_DRIVER_OK)
        device_start(device);
}

static void write_queue_register(struct virtqueue_state *queue, uint64_t offset, uint32_t value)
{
    uint32_t page = offset / sizeof value % 2;
    switch (offset) {
    case VIRTIO_MMIO_QUEUE_NUM:
        queue->size = value;
        break;
    case VIRTIO_MMIO_QUEUE_READY:
        queue->ready = value & 1;
        break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
        set_half(&queue->descriptors_address, page, value);
        break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
        set_half(&queue->available_address, page, value);
        break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
        set_half(&queue->used_address, page, value);
        break;
    default:
        break;
    }
}

static void write_register(struct device *device, uint64_t offset, uint32_t value)
{
    struct transport_state *transport = &device->transport;
    struct virtqueue_state *queue = selected_queue(device);
    switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
        transport->device_features_page = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
        transport->driver_features_page = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
        if (!(transport->status & VIRTIO_CONFIG_S_FEATURES_OK))
            set_half(&transport->driver_features, transport->driver_features_page, value);
        break;
    case VIRTIO_MMIO_QUEUE_SEL:
        transport->selected_queue = value;
        break;
    case VIRTIO_MMIO_STATUS:
        write_status(device, value);
        break;
    default:
        /* A queue that was checked and started can be switched off, but not changed. */
        if (queue && !(transport->status & VIRTIO_CONFIG_S_DRIVER_OK))
            write_queue_register(queue, offset, value);
        else if (queue && offset == VIRTIO_MMIO_QUEUE_READY && value == 0)
            device->queues[transport->selected_queue] = (struct virtqueue){0};
    }
}

static void access_register(struct device *device, uint64_t offset, uint32_t *value, bool is_write)
{
    uint32_t *pending = &device->transport.pending_interrupts;
    if (offset == VIRTIO_MMIO_INTERRUPT_STATUS && !is_write) {
        *value = __atomic_load_n(pending, __ATOMIC_SEQ_CST);
    } else if (offset == VIRTIO_MMIO_INTERRUPT_ACK && is_write) {
        __atomic_fetch_and(pending, ~*value, __ATOMIC_SEQ_CST);
    } else if (offset == VIRTIO_MMIO_QUEUE_NOTIFY && is_write) {
        device_kick(device);
    } else {
        pthread_mutex_lock(&device->lock);
        if (is_write)
            write_register(device, offset, *value);
        else
            *value = read_register(device, offset);
        pthread_mutex_unlock(&device->lock);
    }
}

static void read_config(struct device *device, uint64_t offset, void *data, uint32_t length)
{
    _Alignas(uint64_t) uint8_t config[DEVICE_CONFIG_MAX] = {0};
    if (!device->type->read_config || !range_fits(offset, length, sizeof config))
        return;
    pthread_mutex_lock(&device->lock);
    device->type->read_config(device, config);
    pthread_mutex_unlock(&device->lock);
    memcpy(data, config + offset, length);
}

void device_mmio(struct device *device, uint64_t offset, void *data, uint32_t length, bool is_write)
{
    uint32_t value;
    if (!is_write)
        memset(data, 0, length);
    if (offset >= VIRTIO_MMIO_CONFIG) {
        if (!is_write)
            read_config(device, offset - VIRTIO_MMIO_CONFIG, data, length);
    } else if (length == sizeof value && offset % sizeof value == 0) {
        memcpy(&value, data, sizeof value);
        access_register(device, offset, &value, is_write);
        memcpy(data, &value, sizeof value);
    }
}
