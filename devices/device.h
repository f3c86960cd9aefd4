/* What all virtio devices share: their life cycle here, and their registers in mmio.c. */
#ifndef DEVICES_DEVICE_H
#define DEVICES_DEVICE_H

#include <linux/virtio_config.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/loop.h"
#include "devices/virtqueue.h"

#define DEVICE_QUEUES_MAX 3
#define DEVICE_CONFIG_MAX 256
#define FEATURE(bit) (1ULL << (bit))

/* The machine, as a device sees it. */
struct device_host {
    struct memory *memory;
    /* Sends one edge on a slot's line. Any thread may call it. */
    void (*interrupt)(struct device_host *host, uint32_t slot);
    /* Ends the machine, for a failure of the host that the guest must not be left to live with. */
    void (*give_up)(struct device_host *host, const thaw_error *error);
};

struct device;

/* The functions run under the device's lock, and all but `serve` are optional. */
struct device_type {
    uint32_t virtio_id;
    uint64_t features;
    uint32_t queue_count;
    size_t size; /* of the type's own struct, which starts with a struct device */

    void (*open)(struct device *device);
    void (*close)(struct device *device);
    void (*read_config)(struct device *device, void *config);
    /* Does a bounded amount of whatever can be done, and returns whether more is left. */
    bool (*serve)(struct device *device);
    /* Forgets the driver. */
    void (*reset)(struct device *device);
    void (*save)(struct device *device, struct buffer *encoder);
    int32_t (*load)(struct device *device, struct decoder *decoder, thaw_error *error);
};

#define TRANSPORT_FIELDS(FIELD)                                                                    \
    FIELD(uint32_t, virtio_id, )                                                                   \
    FIELD(uint32_t, status, )                                                                      \
    FIELD(uint32_t, pending_interrupts, )                                                          \
    FIELD(uint32_t, device_features_page, )                                                        \
    FIELD(uint32_t, driver_features_page, )                                                        \
    FIELD(uint64_t, driver_features, )                                                             \
    FIELD(uint32_t, selected_queue, )
STATE_STRUCT(transport_state, TRANSPORT_FIELDS);

struct device {
    const struct device_type *type;
    struct device_host *host;
    uint32_t slot;
    uint64_t features;
    struct loop *loop;
    int kick_fd;
    int timer_fd;
    struct watch wake;

    /* Held through a whole request, so a vCPU that handles an interrupt must not need it. */
    pthread_mutex_t lock;
    /* Set before the lock is taken, so that a busy device stops after its present request. */
    atomic_bool is_paused;
    struct transport_state transport; /* pending_interrupts is atomic, and needs no lock */
    struct virtqueue queues[DEVICE_QUEUES_MAX];
};

/* A new device is paused. It does its work on the thread that runs `loop`. */
int32_t device_create(const struct device_type *type, struct device_host *host, uint32_t slot,
                      struct loop *loop, struct device **device, thaw_error *error);
void device_destroy(struct device *device);

/* Returns once no request is under way. Until the resume, guest memory is left alone. */
void device_pause(struct device *device);
void device_resume(struct device *device);

/* While paused. */
void device_save(struct device *device, struct buffer *encoder);
int32_t device_load(struct device *device, struct decoder *decoder, thaw_error *error);

/* An access by a vCPU to the device's page of registers. */
void device_mmio(struct device *device, uint64_t offset, void *data, uint32_t length,
                 bool is_write);

/* For the types. */

/* Serves now, on the loop's thread, without the lock held; or soon, from anywhere. */
void device_serve(struct device *device);
void device_kick(struct device *device);
void device_kick_at(struct device *device, deadline_t moment);

/* Calls `handle`, which returns how much it wrote, for a queue's worth of requests at most. */
bool device_serve_queue(struct device *device, uint32_t queue,
                        size_t (*handle)(struct device *device, struct chain *chain));

/* Tells the guest about finished requests before `serve` returns. */
void device_publish(struct device *device);

/* Under the lock. The last two are for mmio.c. */
bool device_is_live(const struct device *device);
void device_reset(struct device *device);
void device_start(struct device *device);

#endif
