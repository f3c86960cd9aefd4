/* The probe's virtio-vsock driver. */
#ifndef DEV_PROBE_DRIVER_H
#define DEV_PROBE_DRIVER_H

#include <linux/virtio_vsock.h>
#include <stdbool.h>
#include <stdint.h>

#define PACKET_DATA_MAX 4000

struct packet {
    struct virtio_vsock_hdr header;
    uint8_t data[PACKET_DATA_MAX];
};

void driver_start(void);

/* The next packet from the host, or NULL. It is the driver's again after driver_consume. */
const struct packet *driver_peek(void);
void driver_consume(void);

/* A packet to fill in, which goes out on driver_send. */
struct packet *driver_draft(void);
void driver_send(void);

/* Tells the device of all that was sent and consumed. */
void driver_kick(void);
void driver_acknowledge_interrupt(void);

#endif
