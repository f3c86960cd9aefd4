#include "dev/probe/machine.h"

#define DEVICES_ADDRESS 0xd0000000UL
#define LOW_MEMORY_SIZE (3UL << 30)
#define MEMORY_HOLE_SIZE (1UL << 30)
#define SERIAL_PORT 0x3f8

#define IOAPIC_SELECT 0xfec00000UL
#define IOAPIC_WINDOW 0xfec00010UL
#define FIRST_DEVICE_ROUTE (0x10 + 2 * 5)
#define DEVICE_VECTOR 32

volatile uint64_t machine_ticks;

/* In start.S. Sets the timer to `tsc` unless that is 0. */
void halt_until(uint64_t tsc);

void machine_start(void)
{
    *(volatile uint32_t *)IOAPIC_SELECT = FIRST_DEVICE_ROUTE;
    *(volatile uint32_t *)IOAPIC_WINDOW = DEVICE_VECTOR;
}

volatile uint32_t *machine_device_register(uint64_t offset)
{
    return (volatile uint32_t *)(DEVICES_ADDRESS + offset);
}

volatile uint64_t *machine_memory(uint64_t offset)
{
    return (volatile uint64_t *)(offset < LOW_MEMORY_SIZE ? offset : offset + MEMORY_HOLE_SIZE);
}

uint64_t machine_cycles(void)
{
    return __builtin_ia32_rdtsc();
}

void machine_print(char letter)
{
    __asm__ volatile("outb %0, %1" : : "a"(letter), "d"((uint16_t)SERIAL_PORT) : "rcx");
}

/* Ring 0 answers an invalid opcode with a triple fault. */
void machine_crash(void)
{
    __builtin_trap();
}

void machine_idle(uint64_t timer_cycles)
{
    halt_until(timer_cycles ? machine_cycles() + timer_cycles : 0);
}
