/* A 16550 UART that only sends: the guest's console. */
#ifndef DEVICES_SERIAL_H
#define DEVICES_SERIAL_H

#include <pthread.h>

#include "snapshot/codec.h"

#define SERIAL_REGISTERS 8

#define SERIAL_FIELDS(FIELD)                                                                       \
    FIELD(uint8_t, registers, [SERIAL_REGISTERS])                                                  \
    FIELD(uint8_t, divisor, [2])                                                                   \
    FIELD(uint8_t, interrupt_pending, )
STATE_STRUCT(serial_state, SERIAL_FIELDS);

/* Both functions are called under the lock. */
struct serial {
    void (*output)(struct serial *serial, uint8_t byte);
    void (*interrupt)(struct serial *serial);
    pthread_mutex_t lock;
    struct serial_state state;
};

void serial_access(struct serial *serial, uint64_t offset, uint8_t *byte, bool is_write);

/* While no vCPU runs. */
void serial_save(const struct serial *serial, struct buffer *encoder);
int32_t serial_load(struct serial *serial, struct decoder *decoder, thaw_error *error);

#endif
