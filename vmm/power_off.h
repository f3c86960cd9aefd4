/*
 * Notices that the guest has powered off. With no ACPI, Linux does that by halting, which makes no
 * exit. Its last words on the console are the hint to look, but any program can print those.
 */
#ifndef VMM_POWER_OFF_H
#define VMM_POWER_OFF_H

#include "vmm/vm.h"

#define POWER_OFF_LINE_KEPT 128

struct power_off {
    struct vm *vm;
    struct loop *loop;
    struct watch look;
    _Atomic int timer; /* -1 until the first hint */
    _Atomic int64_t next_delay_ms;
    char line[POWER_OFF_LINE_KEPT];
    size_t line_length;
};

/* `loop` must be that of the thread which pauses and resumes the VM. */
void power_off_open(struct power_off *power_off, struct vm *vm, struct loop *loop);

/* One thread at a time. */
void power_off_read_console(struct power_off *power_off, uint8_t byte);

#endif
