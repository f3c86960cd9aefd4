#include "devices/serial.h"

#include <linux/serial_reg.h>

STATE_LAYOUT(serial_state, SERIAL_FIELDS);

#define INTERRUPT_ENABLE_BITS 0x0f
#define IIR_FIFOS_ENABLED 0xc0

/* Sending takes no time, so the transmitter is empty whenever the guest asks to be told. */
static void report_empty(struct serial *serial)
{
    struct serial_state *state = &serial->state;
    state->interrupt_pending = (state->registers[UART_IER] & UART_IER_THRI) != 0;
    if (state->interrupt_pending)
        serial->interrupt(serial);
}

static void write_register(struct serial *serial, uint64_t offset, uint8_t byte)
{
    uint8_t *registers = serial->state.registers;
    if (offset == UART_TX) {
        if (!(registers[UART_MCR] & UART_MCR_LOOP))
            serial->output(serial, byte);
        if (!serial->state.interrupt_pending)
            report_empty(serial);
    } else if (offset == UART_IER) {
        registers[UART_IER] = byte & INTERRUPT_ENABLE_BITS;
        report_empty(serial);
    } else {
        registers[offset] = byte;
    }
}

static uint8_t read_register(struct serial_state *state, uint64_t offset)
{
    switch (offset) {
    case UART_RX:
        return 0;
    case UART_IIR: {
        uint8_t cause = state->interrupt_pending ? UART_IIR_THRI : UART_IIR_NO_INT;
        bool has_fifos = state->registers[UART_FCR] & UART_FCR_ENABLE_FIFO;
        state->interrupt_pending = false;
        return cause | (has_fifos ? IIR_FIFOS_ENABLED : 0);
    }
    case UART_LSR:
        return UART_LSR_TEMT | UART_LSR_THRE;
    case UART_MSR:
        /* In loopback, what Linux's probe sets comes back as carrier and clear-to-send. */
        return UART_MSR_DCD | UART_MSR_CTS |
               (state->registers[UART_MCR] & UART_MCR_LOOP ? 0 : UART_MSR_DSR);
    default:
        return state->registers[offset];
    }
}

void serial_access(struct serial *serial, uint64_t offset, uint8_t *byte, bool is_write)
{
    struct serial_state *state = &serial->state;
    if (offset >= SERIAL_REGISTERS)
        return;
    pthread_mutex_lock(&serial->lock);
    bool is_divisor = offset <= UART_DLM && (state->registers[UART_LCR] & UART_LCR_DLAB);
    if (is_divisor && is_write)
        state->divisor[offset] = *byte;
    else if (is_write)
        write_register(serial, offset, *byte);
    else
        *byte = is_divisor ? state->divisor[offset] : read_register(state, offset);
    pthread_mutex_unlock(&serial->lock);
}

void serial_save(const struct serial *serial, struct buffer *encoder)
{
    encode_state(encoder, &serial_state_layout, &serial->state);
}

int32_t serial_load(struct serial *serial, struct decoder *decoder, thaw_error *error)
{
    return decode_state(decoder, &serial_state_layout, &serial->state, error);
}
