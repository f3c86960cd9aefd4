/* Plays a guest's virtio driver against one device, with no KVM and no second thread. */
#pragma once

#include <linux/virtio_mmio.h>

#include "devices/device.h"
#include "tests/support/require.h"

/* The memory has two ranges. The rings are at its start, and the rest is for buffers. */
#define DRIVER_LOW_SIZE (32 * MIB)
#define DRIVER_HIGH_ADDRESS (4 * GIB)
#define DRIVER_HIGH_SIZE (32 * MIB)
#define DRIVER_BUFFERS (64 * KIB)

#define STATUS_STARTED                                                                             \
    (VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER | VIRTIO_CONFIG_S_FEATURES_OK |          \
     VIRTIO_CONFIG_S_DRIVER_OK)

struct driver_ring {
    struct vring vring;
    uint16_t next_descriptor;
    uint16_t next_used;
};

struct driver {
    struct device_host host;
    struct memory memory;
    struct loop loop;
    struct device *device;
    bool has_event_index;
    atomic_uint interrupts;
    thaw_error fatal; /* why the device gave up, if it has */
    struct driver_ring rings[DEVICE_QUEUES_MAX];
};

struct part {
    uint64_t address;
    uint32_t length;
    bool is_writable;
};

/* The device is running, but no register has been touched. */
void driver_open(struct driver *driver, const struct device_type *type);
void driver_close(struct driver *driver);

uint32_t driver_read(struct driver *driver, uint64_t offset);
void driver_write(struct driver *driver, uint64_t offset, uint32_t value);

/* Resets the device, and accepts all its features but the `unwanted`. The first stops short. */
void driver_prepare(struct driver *driver, uint64_t unwanted, uint32_t queue_size);
void driver_start(struct driver *driver, uint64_t unwanted, uint32_t queue_size);

void *driver_at(struct driver *driver, uint64_t address);

/* Both kick only if the device asks for it, as a real driver would. */
void driver_offer_head(struct driver *driver, uint32_t queue, uint16_t head);
uint16_t driver_offer(struct driver *driver, uint32_t queue, const struct part *parts,
                      size_t count);

#define OFFER(driver, queue, ...)                                                                  \
    driver_offer(driver, queue, (struct part[]){__VA_ARGS__},                                      \
                 COUNT_OF(((struct part[]){__VA_ARGS__})))

/* Takes a finished request, or asks for an interrupt when there is one. */
bool driver_take(struct driver *driver, uint32_t queue, struct vring_used_elem *used);

/* Runs the device until it has nothing to do, and fails if that never happens. */
void driver_settle(struct driver *driver);

/* Settles, and returns how much the device wrote for the next request, or -1 if it is not done. */
int64_t driver_finish(struct driver *driver, uint32_t queue);

bool driver_must_reset(struct driver *driver);

/* Saves the device, and goes on with a new one that has loaded the state. */
void driver_restore(struct driver *driver);
