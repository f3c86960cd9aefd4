/*
 * Gives a busy guest its memory 2 MiB at a time. A fault on each small page costs real work more
 * than the work itself, but huge pages from the start would multiply an idle clone's memory.
 */
#ifndef VMM_HUGE_PAGES_H
#define VMM_HUGE_PAGES_H

#include "vmm/vm.h"

struct huge_pages {
    deadline_t next_look;
    int64_t interval_ns;
    uint64_t faults_at_rebase;
    uint64_t faults_at_look;
};

/* After the memory was laid over a snapshot. */
void huge_pages_restart(struct huge_pages *pages);

/* The guest has been given work, so this has it looked at soon. */
void huge_pages_expect_work(struct huge_pages *pages);

/* From the main thread, while the guest runs. Says when it wants to be called again. */
deadline_t huge_pages_look(struct huge_pages *pages, struct vm *vm);

/* Likewise from there, for units that the guest is expected to rewrite. */
void huge_pages_copy_units(struct vm *vm, const uint32_t *units, size_t count);

#endif
