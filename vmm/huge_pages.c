#include "vmm/huge_pages.h"

#include <sys/resource.h>

/* A guest that has made fewer faults than this since its last snapshot may yet stay small. */
#define SMALL_GUEST_FAULTS 512

/* Looks come about this many faults apart, whatever the host's speed. */
#define FAULTS_PER_LOOK 64
#define INTERVAL_MIN_NS NS_PER_MS
#define INTERVAL_MAX_NS NS_PER_SECOND
/* Where finding the private pages is slow, it gets at most one part in this many of the time. */
#define REST_FACTOR 3

/* Copying a unit costs as much as reading and then writing about this many of its pages. */
#define DENSE_BLOCKS 96
#define AHEAD_UNITS_MAX 8U

/* Each takes one of the 65,530 mappings that Linux allows a process by default. */
#define COPIED_UNITS_MAX 8192

/* Those that KVM handles for the guest count too. */
static uint64_t count_faults(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (uint64_t)(usage.ru_minflt + usage.ru_majflt);
}

void huge_pages_restart(struct huge_pages *pages)
{
    pages->faults_at_rebase = pages->faults_at_look = count_faults();
    pages->next_look = DEADLINE_NEVER;
    huge_pages_expect_work(pages);
}

void huge_pages_expect_work(struct huge_pages *pages)
{
    pages->interval_ns = INTERVAL_MIN_NS;
    pages->next_look = MIN(pages->next_look, clock_now_ns() + 2 * INTERVAL_MIN_NS);
}

static uint32_t written_blocks(const struct memory *memory, uint32_t unit)
{
    return bitmap_count(&memory->private_blocks, unit * UNIT_BLOCKS, (unit + 1) * UNIT_BLOCKS);
}

/* New memory has its huge pages anyway, and a unit that is all private has nothing to gain. */
static bool can_gain(const struct memory *memory, uint32_t unit)
{
    return !memory_unit_is_new(memory, unit) && !bitmap_has(&memory->copied_units, unit) &&
           written_blocks(memory, unit) <= UNIT_BLOCKS - DENSE_BLOCKS;
}

static bool is_dense(const struct memory *memory, uint32_t unit)
{
    return written_blocks(memory, unit) >= DENSE_BLOCKS && can_gain(memory, unit);
}

/* Besides the main thread, only the vCPUs and the disks write to the memory. */
static void hold_writers(struct vm *vm, bool holds)
{
    (holds ? vcpus_pause : vcpus_resume)(vm);
    for (uint32_t i = 0; i < vm->device_count; i++) {
        if (vm->devices[i]->loop == vm->disk_loop)
            (holds ? device_pause : device_resume)(vm->devices[i]);
    }
}

/*
 * A guest that has come to a dense unit from others is on its way through a large region. So, as
 * in a file's read-ahead, as many units are copied in front of it as it has left behind.
 */
static bool copy_around(struct memory *memory, uint32_t unit)
{
    const struct bitmap *copied = &memory->copied_units;
    uint32_t below = bitmap_count(copied, unit - MIN(unit, AHEAD_UNITS_MAX), unit);
    uint32_t above = bitmap_count(copied, unit, MIN(unit + 1 + AHEAD_UNITS_MAX, copied->size));
    uint32_t end = MIN(unit + 1 + below, copied->size);
    for (uint32_t next = unit - MIN(unit, above); next < end; next++) {
        if (can_gain(memory, next) && !memory_copy_unit(memory, next))
            return false;
    }
    return true;
}

/* False if no more can be copied for now. */
static bool copy_dense_units(struct vm *vm)
{
    struct memory *memory = &vm->memory;
    const struct bitmap *copied = &memory->copied_units;
    bool is_held = false, goes_on = true;
    for (uint32_t unit = 0; goes_on && unit * UNIT_BLOCKS < memory->private_blocks.used; unit++) {
        if (!is_dense(memory, unit))
            continue;
        if (!is_held)
            hold_writers(vm, true);
        is_held = true;
        goes_on =
            bitmap_count(copied, 0, copied->size) < COPIED_UNITS_MAX && copy_around(memory, unit);
    }
    if (is_held)
        hold_writers(vm, false);
    return goes_on;
}

void huge_pages_copy_units(struct vm *vm, const uint32_t *units, size_t count)
{
    hold_writers(vm, true);
    for (size_t i = 0; i < count; i++) {
        if (can_gain(&vm->memory, units[i]) && !memory_copy_unit(&vm->memory, units[i]))
            break;
    }
    hold_writers(vm, false);
}

/* Returns how long to rest at the least. */
static int64_t help_busy_guest(struct vm *vm)
{
    memory_use_huge_pages(&vm->memory, true);
    int64_t began_ns = clock_now_ns();
    if (memory_find_private_blocks(&vm->memory, NULL) != THAW_OK)
        return INTERVAL_MAX_NS;
    int64_t search_ns = clock_now_ns() - began_ns;
    return copy_dense_units(vm) ? REST_FACTOR * search_ns : INTERVAL_MAX_NS;
}

deadline_t huge_pages_look(struct huge_pages *pages, struct vm *vm)
{
    if (clock_now_ns() < pages->next_look)
        return pages->next_look;
    uint64_t faults = count_faults();
    uint64_t recent = faults - pages->faults_at_look;
    int64_t interval_ns = recent < FAULTS_PER_LOOK / 2
                              ? 2 * pages->interval_ns
                              : pages->interval_ns * FAULTS_PER_LOOK / (int64_t)recent;
    pages->interval_ns = MIN(MAX(interval_ns, INTERVAL_MIN_NS), INTERVAL_MAX_NS);
    int64_t rest_ns = 0;
    if (recent >= FAULTS_PER_LOOK / 2 && faults - pages->faults_at_rebase >= SMALL_GUEST_FAULTS) {
        rest_ns = help_busy_guest(vm);
        faults = count_faults();
    }
    pages->faults_at_look = faults;
    pages->next_look = clock_now_ns() + MAX(pages->interval_ns, rest_ns);
    return pages->next_look;
}
