/* What the probe needs of its architecture. */
#ifndef DEV_PROBE_MACHINE_H
#define DEV_PROBE_MACHINE_H

#include <stdint.h>

/* Called by the start-up code, in user mode. */
__attribute__((noreturn)) void probe_main(void);

/* Lets the first device's interrupt end an idle. */
void machine_start(void);

volatile uint32_t *machine_device_register(uint64_t offset);
volatile uint64_t *machine_memory(uint64_t offset);
uint64_t machine_cycles(void);
void machine_print(char letter);
__attribute__((noreturn)) void machine_crash(void);

/* Waits for an interrupt, after setting the timer that many cycles ahead unless that is 0. */
void machine_idle(uint64_t timer_cycles);
extern volatile uint64_t machine_ticks;

#endif
