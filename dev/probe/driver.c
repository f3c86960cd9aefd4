#include "dev/probe/driver.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <stddef.h>

#include "dev/probe/machine.h"

#define QUEUE_SIZE 16
#define VERSION_1_PAGE (VIRTIO_F_VERSION_1 / 32)
#define VERSION_1_BIT (1U << VIRTIO_F_VERSION_1 % 32)

enum {
    RECEIVE,
    TRANSMIT,
    QUEUE_COUNT
};

/* Descriptor N always points at packet N, and the device uses them in order. */
static struct queue {
    _Alignas(VRING_DESC_ALIGN_SIZE) struct vring_desc descriptors[QUEUE_SIZE];
    struct {
        uint16_t flags, index, ring[QUEUE_SIZE], unused;
    } available;
    struct {
        uint16_t flags, index;
        struct vring_used_elem ring[QUEUE_SIZE];
        uint16_t unused;
    } used;
} queues[QUEUE_COUNT];

static struct packet packets[QUEUE_COUNT][QUEUE_SIZE];
static uint16_t consumed;
static bool owes_kick;

static void set_register(uint32_t offset, uint64_t value)
{
    *machine_device_register(offset) = (uint32_t)value;
}

static uint16_t used_index(const struct queue *queue)
{
    return __atomic_load_n(&queue->used.index, __ATOMIC_ACQUIRE);
}

static void offer(struct queue *queue)
{
    __atomic_store_n(&queue->available.index, queue->available.index + 1, __ATOMIC_RELEASE);
    owes_kick = true;
}

static void start_queue(uint32_t number)
{
    struct queue *queue = &queues[number];
    for (uint16_t i = 0; i < QUEUE_SIZE; i++) {
        queue->descriptors[i] = (struct vring_desc){
            .addr = (uintptr_t)&packets[number][i],
            .len = sizeof(struct packet),
            .flags = number == RECEIVE ? VRING_DESC_F_WRITE : 0,
        };
        queue->available.ring[i] = i;
    }
    set_register(VIRTIO_MMIO_QUEUE_SEL, number);
    set_register(VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE);
    set_register(VIRTIO_MMIO_QUEUE_DESC_LOW, (uintptr_t)queue->descriptors);
    set_register(VIRTIO_MMIO_QUEUE_AVAIL_LOW, (uintptr_t)&queue->available);
    set_register(VIRTIO_MMIO_QUEUE_USED_LOW, (uintptr_t)&queue->used);
    set_register(VIRTIO_MMIO_QUEUE_READY, 1);
}

void driver_start(void)
{
    uint32_t status = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
    set_register(VIRTIO_MMIO_STATUS, status);
    set_register(VIRTIO_MMIO_DRIVER_FEATURES_SEL, VERSION_1_PAGE);
    set_register(VIRTIO_MMIO_DRIVER_FEATURES, VERSION_1_BIT);
    status |= VIRTIO_CONFIG_S_FEATURES_OK;
    set_register(VIRTIO_MMIO_STATUS, status);
    start_queue(RECEIVE);
    start_queue(TRANSMIT);
    queues[RECEIVE].available.index = QUEUE_SIZE;
    queues[TRANSMIT].available.flags = VRING_AVAIL_F_NO_INTERRUPT;
    set_register(VIRTIO_MMIO_STATUS, status | VIRTIO_CONFIG_S_DRIVER_OK);
}

const struct packet *driver_peek(void)
{
    if (consumed == used_index(&queues[RECEIVE]))
        return NULL;
    return &packets[RECEIVE][consumed % QUEUE_SIZE];
}

void driver_consume(void)
{
    consumed++;
    offer(&queues[RECEIVE]);
}

struct packet *driver_draft(void)
{
    struct queue *queue = &queues[TRANSMIT];
    while ((uint16_t)(queue->available.index - used_index(queue)) == QUEUE_SIZE)
        driver_kick();
    return &packets[TRANSMIT][queue->available.index % QUEUE_SIZE];
}

void driver_send(void)
{
    offer(&queues[TRANSMIT]);
}

void driver_kick(void)
{
    if (owes_kick)
        set_register(VIRTIO_MMIO_QUEUE_NOTIFY, TRANSMIT);
    owes_kick = false;
}

void driver_acknowledge_interrupt(void)
{
    set_register(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
}
