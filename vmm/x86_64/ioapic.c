/* An 82093AA I/O APIC whose lines are all edge-triggered, so each edge is simply one message. */
#include "vmm/x86_64/x86.h"

STATE_LAYOUT(ioapic_state, IOAPIC_FIELDS);

enum {
    SELECT_OFFSET = 0x00,
    WINDOW_OFFSET = 0x10
};
enum {
    ID_REGISTER = 0x00,
    VERSION_REGISTER = 0x01,
    FIRST_ROUTE_REGISTER = 0x10
};

#define VERSION_LAST_PIN_SHIFT 16
#define HALF_BITS 32

#define ROUTE_VECTOR_AND_MODE 0x7ffULL
#define ROUTE_IS_LOGICAL (1ULL << 11)
#define ROUTE_READ_ONLY (1ULL << 12 | 1ULL << 14) /* delivery status and remote IRR */
#define ROUTE_IS_MASKED (1ULL << 16)
#define ROUTE_DESTINATION_SHIFT 56

#define MESSAGE_IS_LOGICAL (1U << 2)
#define MESSAGE_DESTINATION_SHIFT 12

void ioapic_reset(struct vm *vm)
{
    for (int pin = 0; pin < IOAPIC_PINS; pin++)
        vm->arch->ioapic.routes[pin] = ROUTE_IS_MASKED;
}

static void deliver_if_held(struct vm *vm, uint32_t pin)
{
    struct ioapic_state *state = &vm->arch->ioapic;
    uint64_t route = state->routes[pin];
    if (!(state->held_pins & 1U << pin) || (route & ROUTE_IS_MASKED))
        return;
    state->held_pins &= ~(1U << pin);
    uint32_t destination = (uint32_t)(route >> ROUTE_DESTINATION_SHIFT);
    struct kvm_msi message = {
        .address_lo = LAPIC_ADDRESS | destination << MESSAGE_DESTINATION_SHIFT |
                      (route & ROUTE_IS_LOGICAL ? MESSAGE_IS_LOGICAL : 0),
        .data = route & ROUTE_VECTOR_AND_MODE,
    };
    ioctl(vm->fd, KVM_SIGNAL_MSI, &message);
}

void arch_interrupt(struct vm *vm, uint32_t line)
{
    pthread_mutex_lock(&vm->arch->ioapic_lock);
    vm->arch->ioapic.held_pins |= 1U << line;
    deliver_if_held(vm, line);
    pthread_mutex_unlock(&vm->arch->ioapic_lock);
}

static void access_route(struct vm *vm, uint32_t index, uint32_t *value, bool is_write)
{
    uint64_t *route = &vm->arch->ioapic.routes[index / 2];
    uint32_t shift = index % 2 * HALF_BITS;
    if (!is_write) {
        *value = (uint32_t)(*route >> shift);
        return;
    }
    *route &= ~((uint64_t)UINT32_MAX << shift);
    *route |= (uint64_t)*value << shift & ~ROUTE_READ_ONLY;
    deliver_if_held(vm, index / 2);
}

static void access_plain(uint32_t *stored, uint32_t *value, bool is_write)
{
    if (is_write)
        *stored = *value;
    else
        *value = *stored;
}

void ioapic_access(struct vm *vm, uint64_t offset, uint32_t *value, bool is_write)
{
    struct ioapic_state *state = &vm->arch->ioapic;
    pthread_mutex_lock(&vm->arch->ioapic_lock);
    uint32_t route_index = state->selected - FIRST_ROUTE_REGISTER;
    if (offset == SELECT_OFFSET)
        access_plain(&state->selected, value, is_write);
    else if (offset == WINDOW_OFFSET && state->selected == ID_REGISTER)
        access_plain(&state->id, value, is_write);
    else if (offset == WINDOW_OFFSET && state->selected == VERSION_REGISTER && !is_write)
        *value = (IOAPIC_PINS - 1) << VERSION_LAST_PIN_SHIFT | IOAPIC_VERSION;
    else if (offset == WINDOW_OFFSET && route_index < 2 * IOAPIC_PINS)
        access_route(vm, route_index, value, is_write);
    pthread_mutex_unlock(&vm->arch->ioapic_lock);
}

void ioapic_save(struct vm *vm, struct buffer *encoder)
{
    encode_state(encoder, &ioapic_state_layout, &vm->arch->ioapic);
}

int32_t ioapic_load(struct vm *vm, struct decoder *decoder, thaw_error *error)
{
    return decode_state(decoder, &ioapic_state_layout, &vm->arch->ioapic, error);
}
