#include "dev/probe/machine.h"

#define RAM_ADDRESS (2UL << 30)
#define DEVICES_ADDRESS 0x0a000000UL
#define SERIAL_ADDRESS 0x09000000UL

#define DISTRIBUTOR 0x08000000UL
#define PRIVATE_FRAME 0x08110000UL /* of the first vCPU's redistributor */
#define GROUP_OFFSET 0x80
#define ENABLE_OFFSET 0x100
#define ENABLE_GROUP_1 0x12
#define ANY_PRIORITY 0xff

#define TIMER_INTERRUPT 27
#define DEVICE_INTERRUPT 33 /* KVM makes it edge-triggered from the start */
#define NO_INTERRUPT 1023

#define WRITE_REGISTER(name, value)                                                                \
    __asm__ volatile("msr " #name ", %0\nisb" : : "r"((uint64_t)(value)) : "memory")

volatile uint64_t machine_ticks;

static void enable(uint64_t frame, uint64_t interrupt)
{
    uint64_t word = frame + interrupt / 32 * sizeof(uint32_t);
    *(volatile uint32_t *)(word + GROUP_OFFSET) = 1U << interrupt % 32;
    *(volatile uint32_t *)(word + ENABLE_OFFSET) = 1U << interrupt % 32;
}

void machine_start(void)
{
    *(volatile uint32_t *)DISTRIBUTOR = ENABLE_GROUP_1;
    enable(DISTRIBUTOR, DEVICE_INTERRUPT);
    enable(PRIVATE_FRAME, TIMER_INTERRUPT);
    WRITE_REGISTER(icc_pmr_el1, ANY_PRIORITY);
    WRITE_REGISTER(icc_igrpen1_el1, 1);
}

/* What the caller has written to memory must reach the device before the register's value. */
volatile uint32_t *machine_device_register(uint64_t offset)
{
    __asm__ volatile("dmb osh" : : : "memory");
    return (volatile uint32_t *)(DEVICES_ADDRESS + offset);
}

volatile uint64_t *machine_memory(uint64_t offset)
{
    return (volatile uint64_t *)(RAM_ADDRESS + offset);
}

uint64_t machine_cycles(void)
{
    uint64_t cycles;
    __asm__ volatile("isb\nmrs %0, cntvct_el0" : "=r"(cycles));
    return cycles;
}

void machine_print(char letter)
{
    *(volatile char *)SERIAL_ADDRESS = letter;
}

/* An interrupt ends the wait even though it is masked, and is then taken by hand. */
void machine_idle(uint64_t timer_cycles)
{
    uint64_t interrupt;
    if (timer_cycles) {
        WRITE_REGISTER(cntv_tval_el0, timer_cycles);
        WRITE_REGISTER(cntv_ctl_el0, 1);
    }
    __asm__ volatile("dsb sy\nwfi\nmrs %0, icc_iar1_el1\ndsb sy" : "=r"(interrupt) : : "memory");
    if (interrupt == TIMER_INTERRUPT) {
        WRITE_REGISTER(cntv_ctl_el0, 0);
        machine_ticks++;
    }
    if (interrupt != NO_INTERRUPT)
        WRITE_REGISTER(icc_eoir1_el1, interrupt);
}
