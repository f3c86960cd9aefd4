#include "tests/support/driver.h"

#include <poll.h>
#include <signal.h>
#include <string.h>

#define RING_SPACE (16 * KIB)
#define HALF_BITS 32
#define TURNS_MAX 100000

static void count_interrupt(struct device_host *host, uint32_t slot)
{
    (void)slot;
    CONTAINER_OF(host, struct driver, host)->interrupts++;
}

static void note_fatal(struct device_host *host, const thaw_error *error)
{
    CONTAINER_OF(host, struct driver, host)->fatal = *error;
}

void driver_open(struct driver *driver, const struct device_type *type)
{
    struct memory_layout layout = {.low_size = DRIVER_LOW_SIZE,
                                   .high_address = DRIVER_HIGH_ADDRESS};
    *driver = (struct driver){
        .host = {.memory = &driver->memory, .interrupt = count_interrupt, .give_up = note_fatal}};
    signal(SIGPIPE, SIG_IGN); /* as in the monitor */
    REQUIRE(loop_open(&driver->loop));
    REQUIRE_OK(
        memory_open(&driver->memory, DRIVER_LOW_SIZE + DRIVER_HIGH_SIZE, &layout, -1, error));
    REQUIRE_OK(device_create(type, &driver->host, 0, &driver->loop, &driver->device, error));
    device_resume(driver->device);
}

void driver_close(struct driver *driver)
{
    device_destroy(driver->device);
    memory_close(&driver->memory);
    close(driver->loop.epoll);
}

uint32_t driver_read(struct driver *driver, uint64_t offset)
{
    uint32_t value;
    device_mmio(driver->device, offset, &value, sizeof value, false);
    return value;
}

void driver_write(struct driver *driver, uint64_t offset, uint32_t value)
{
    device_mmio(driver->device, offset, &value, sizeof value, true);
}

void *driver_at(struct driver *driver, uint64_t address)
{
    void *place = memory_at(&driver->memory, address, 1);
    REQUIRE(place);
    return place;
}

static void write_address(struct driver *driver, uint64_t offset, const void *place)
{
    driver_write(driver, offset, (uint32_t)((const uint8_t *)place - driver->memory.host));
}

static void prepare_queue(struct driver *driver, uint32_t queue, uint32_t size)
{
    struct driver_ring *ring = &driver->rings[queue];
    *ring = (struct driver_ring){0};
    void *space = memset(driver_at(driver, queue * RING_SPACE), 0, RING_SPACE);
    vring_init(&ring->vring, size, space, VRING_USED_ALIGN_SIZE);
    driver_write(driver, VIRTIO_MMIO_QUEUE_SEL, queue);
    driver_write(driver, VIRTIO_MMIO_QUEUE_NUM, size);
    write_address(driver, VIRTIO_MMIO_QUEUE_DESC_LOW, ring->vring.desc);
    write_address(driver, VIRTIO_MMIO_QUEUE_AVAIL_LOW, ring->vring.avail);
    write_address(driver, VIRTIO_MMIO_QUEUE_USED_LOW, ring->vring.used);
    driver_write(driver, VIRTIO_MMIO_QUEUE_READY, 1);
}

void driver_prepare(struct driver *driver, uint64_t unwanted, uint32_t queue_size)
{
    driver->has_event_index = !(unwanted & FEATURE(VIRTIO_RING_F_EVENT_IDX));
    driver_write(driver, VIRTIO_MMIO_STATUS, 0);
    driver_write(driver, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER);
    for (uint32_t page = 0; page < 2; page++) {
        driver_write(driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, page);
        driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, page);
        driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES,
                     driver_read(driver, VIRTIO_MMIO_DEVICE_FEATURES) &
                         ~(uint32_t)(unwanted >> page * HALF_BITS));
    }
    driver_write(driver, VIRTIO_MMIO_STATUS, STATUS_STARTED & ~VIRTIO_CONFIG_S_DRIVER_OK);
    for (uint32_t queue = 0; queue < driver->device->type->queue_count; queue++)
        prepare_queue(driver, queue, queue_size);
}

void driver_start(struct driver *driver, uint64_t unwanted, uint32_t queue_size)
{
    driver_prepare(driver, unwanted, queue_size);
    driver_write(driver, VIRTIO_MMIO_STATUS, STATUS_STARTED);
    REQUIRE(driver_read(driver, VIRTIO_MMIO_STATUS) == STATUS_STARTED);
}

void driver_offer_head(struct driver *driver, uint32_t queue, uint16_t head)
{
    struct vring *vring = &driver->rings[queue].vring;
    uint16_t before = vring->avail->idx;
    uint16_t now = before + 1;
    vring->avail->ring[before % vring->num] = head;
    __atomic_store_n(&vring->avail->idx, now, __ATOMIC_SEQ_CST);
    uint16_t kick_at = __atomic_load_n(&vring_avail_event(vring), __ATOMIC_SEQ_CST);
    if (!driver->has_event_index || vring_need_event(kick_at, now, before))
        driver_write(driver, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
}

/* Descriptors are used in turn, which suits devices that finish requests in order. */
uint16_t driver_offer(struct driver *driver, uint32_t queue, const struct part *parts, size_t count)
{
    struct driver_ring *ring = &driver->rings[queue];
    uint16_t head = ring->next_descriptor;
    for (size_t i = 0; i < count; i++) {
        struct vring_desc *descriptor = &ring->vring.desc[ring->next_descriptor];
        ring->next_descriptor = (ring->next_descriptor + 1) % ring->vring.num;
        *descriptor = (struct vring_desc){
            .addr = parts[i].address,
            .len = parts[i].length,
            .flags = (parts[i].is_writable ? VRING_DESC_F_WRITE : 0) |
                     (i + 1 < count ? VRING_DESC_F_NEXT : 0),
            .next = ring->next_descriptor,
        };
    }
    driver_offer_head(driver, queue, head);
    return head;
}

bool driver_take(struct driver *driver, uint32_t queue, struct vring_used_elem *used)
{
    struct driver_ring *ring = &driver->rings[queue];
    __atomic_store_n(&vring_used_event(&ring->vring), ring->next_used, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&ring->vring.used->idx, __ATOMIC_SEQ_CST) == ring->next_used)
        return false;
    *used = ring->vring.used->ring[ring->next_used++ % ring->vring.num];
    return true;
}

void driver_settle(struct driver *driver)
{
    struct pollfd work = {.fd = driver->loop.epoll, .events = POLLIN};
    for (int turns = 0; poll(&work, 1, 0) != 0; turns++) {
        REQUIRE(turns < TURNS_MAX);
        loop_run_once(&driver->loop, clock_now_ns());
    }
}

int64_t driver_finish(struct driver *driver, uint32_t queue)
{
    struct vring_used_elem used;
    driver_settle(driver);
    return driver_take(driver, queue, &used) ? (int64_t)used.len : -1;
}

bool driver_must_reset(struct driver *driver)
{
    driver_settle(driver);
    return driver_read(driver, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

void driver_restore(struct driver *driver)
{
    const struct device_type *type = driver->device->type;
    struct buffer saved = {0};
    device_pause(driver->device);
    device_save(driver->device, &saved);
    device_destroy(driver->device);

    struct decoder state = {.data = saved.data, .length = saved.length};
    REQUIRE_OK(device_create(type, &driver->host, 0, &driver->loop, &driver->device, error));
    REQUIRE_OK(device_load(driver->device, &state, error));
    REQUIRE(state.length == 0);
    buffer_free(&saved);
    device_resume(driver->device);
}
