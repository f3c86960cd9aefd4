#include "vmm/learned_profile.h"

#include <string.h>

#include "base/io.h"
#include "snapshot/private_pages.h"
#include "vmm/huge_pages.h"
#include "vmm/working_set.h"

#define MAGIC "THAWHINT"
#define VERSION 1

/* A profile within both is faulted in unasked, so these bound what a wrong one can cost. */
#define SMALL_BLOCKS_MAX 1024
#define SMALL_WRITTEN_BLOCKS_MAX 256

/* A larger one waits until the guest has done one part in this many by itself. */
#define PROOF_RATIO 16
#define PROOF_UNITS 2U
#define UNITS_MAX 256

/* A prefetched page looks used. So one run in this many is forgotten, and has to earn its place. */
#define FORGET_RATIO 8

struct tally {
    uint32_t blocks;
    uint32_t written;
    uint32_t written_again; /* by this guest */
};

static struct tally tally_pages(struct decoder runs, const struct memory *memory)
{
    struct tally tally = {0};
    const struct bitmap *private = &memory->private_blocks;
    for (struct run run; working_set_next_run(&runs, private->size, &run);) {
        tally.blocks += run.count;
        if (run.is_written) {
            tally.written += run.count;
            tally.written_again += bitmap_count(private, run.first, run.first + run.count);
        }
    }
    return tally;
}

/* The vCPUs must be paused. */
static void apply_pages(struct hint_list *pages, struct vm *vm)
{
    working_set_mark_written(pages->runs, &vm->memory.guessed_blocks);
    working_set_fault_in(vm, pages->runs, (struct decoder){0});
    pages->is_applied = true;
}

/* Takes a list as far as it rises, stays within the memory and has at most `budget` blocks. */
static struct decoder decode_runs(struct decoder *file, uint32_t blocks, uint32_t budget)
{
    struct decoder rest = decode_bytes(file), sound = {.data = rest.data};
    uint32_t end = 0;
    for (struct run run; working_set_next_run(&rest, blocks, &run); end = run.first + run.count) {
        if (run.first < end || run.count > budget)
            break;
        budget -= run.count;
        sound.length += sizeof run;
    }
    return sound;
}

void learned_profile_close(struct learned_profile *profile)
{
    free(profile->file);
    *profile = (struct learned_profile){0};
}

void learned_profile_load(struct learned_profile *profile, struct memory *memory, int fd)
{
    uint64_t size;
    learned_profile_close(profile);
    if (!io_size(fd, &size) || size <= strlen(MAGIC) || size > LEARNED_PROFILE_SIZE_MAX)
        return;
    profile->file = malloc(size);
    if (!profile->file || !io_read_at(fd, profile->file, size, 0) ||
        memcmp(profile->file, MAGIC, strlen(MAGIC)) != 0)
        return;
    struct decoder rest = {.data = profile->file + strlen(MAGIC), .length = size - strlen(MAGIC)};
    if (decode_u32(&rest) != VERSION)
        return;
    uint32_t blocks = memory->private_blocks.size;
    profile->pages.runs = decode_runs(&rest, blocks, WORKING_SET_BLOCKS_MAX);
    profile->units.runs = decode_runs(&rest, blocks, UNITS_MAX * UNIT_BLOCKS);

    struct tally tally = tally_pages(profile->pages.runs, memory);
    profile->is_small =
        tally.blocks <= SMALL_BLOCKS_MAX && tally.written <= SMALL_WRITTEN_BLOCKS_MAX;
    profile->next_check = tally.blocks / PROOF_RATIO;
    if (profile->is_small)
        working_set_mark_written(profile->pages.runs, &memory->guessed_blocks);
}

void learned_profile_start(struct learned_profile *profile, struct vm *vm)
{
    if (profile->is_small)
        apply_pages(&profile->pages, vm);
}

static void follow_pages(struct learned_profile *profile, struct vm *vm, uint64_t faults)
{
    if (profile->pages.is_applied || faults < profile->next_check)
        return;
    profile->next_check = faults + faults / 2 + 1;
    if (memory_find_private_blocks(&vm->memory, NULL) != THAW_OK)
        return;
    struct tally tally = tally_pages(profile->pages.runs, &vm->memory);
    if (tally.written_again < tally.written / PROOF_RATIO)
        return;
    vcpus_pause(vm);
    apply_pages(&profile->pages, vm);
    vcpus_resume(vm);
}

static void follow_units(struct hint_list *units, struct vm *vm)
{
    const struct bitmap *copied = &vm->memory.copied_units;
    uint32_t expected[UNITS_MAX];
    uint32_t count = 0, reached = 0;
    if (units->is_applied || copied->used == 0)
        return;
    struct decoder runs = units->runs;
    for (struct run run;
         count < UNITS_MAX && working_set_next_run(&runs, copied->size * UNIT_BLOCKS, &run);) {
        expected[count] = run.first / UNIT_BLOCKS;
        reached += bitmap_has(copied, expected[count++]);
    }
    if (reached < PROOF_UNITS)
        return;
    huge_pages_copy_units(vm, expected, count);
    units->is_applied = true;
}

void learned_profile_follow(struct learned_profile *profile, struct vm *vm, uint64_t faults)
{
    if (faults == profile->faults)
        return;
    profile->faults = faults;
    if (profile->pages.runs.length > 0)
        follow_pages(profile, vm, faults);
    if (profile->units.runs.length > 0)
        follow_units(&profile->units, vm);
}

/* What the guest has done, as far as it belongs in the next profile. */
struct usage {
    struct bitmap touched;
    struct bitmap written;
};

static void close_usage(struct usage *usage)
{
    bitmap_close(&usage->touched);
    bitmap_close(&usage->written);
}

static void leave_out(struct usage *usage, struct run run)
{
    bitmap_assign(&usage->touched, run.first, run.first + run.count, false);
    if (run.is_written)
        bitmap_assign(&usage->written, run.first, run.first + run.count, false);
}

/* Leaves out one run in `ratio`. The clock picks which, so that in time each has its turn. */
static void leave_out_runs(struct usage *usage, struct decoder runs, uint32_t ratio)
{
    uint64_t turn = (uint64_t)clock_now_ns() / NS_PER_MS;
    for (struct run run; working_set_next_run(&runs, usage->touched.size, &run);) {
        if (turn++ % ratio == 0)
            leave_out(usage, run);
    }
}

static void record_units(const struct memory *memory, struct usage *usage, struct buffer *runs)
{
    for (uint32_t unit = 0; unit < memory->copied_units.size; unit++) {
        struct run run = {unit * UNIT_BLOCKS, UNIT_BLOCKS, true};
        bool is_copied = bitmap_has(&memory->copied_units, unit);
        if (is_copied && bitmap_has(&usage->written, run.first) &&
            runs->length < UNITS_MAX * sizeof run)
            buffer_add(runs, &run, sizeof run);
        /* One fault brings all of a new unit to a busy guest. */
        if (is_copied || (memory->has_huge_pages && memory_unit_is_new(memory, unit)))
            leave_out(usage, run);
    }
}

void learned_profile_record(const struct learned_profile *profile, struct vm *vm,
                            const struct decoder inherited[WORKING_SET_COUNT], bool sees_reads,
                            struct buffer *file)
{
    const struct memory *memory = &vm->memory;
    uint32_t blocks = memory->private_blocks.size;
    __attribute__((cleanup(close_usage))) struct usage usage = {0};
    AUTO_BUFFER struct buffer pages = {0};
    AUTO_BUFFER struct buffer units = {0};
    if (!bitmap_open(&usage.touched, blocks) || !bitmap_open(&usage.written, blocks) ||
        !private_pages_find(memory->pagemap, memory->host, memory->size, &usage.written) ||
        (sees_reads &&
         !mapped_pages_find(memory->pagemap, memory->host, memory->size, &usage.touched)))
        return;

    if (profile->units.is_applied)
        leave_out_runs(&usage, profile->units.runs, FORGET_RATIO);
    record_units(memory, &usage, &units);
    if (profile->pages.is_applied)
        leave_out_runs(&usage, profile->pages.runs, FORGET_RATIO);
    for (enum working_set set = WORKING_SET_START; set < WORKING_SET_COUNT; set++)
        leave_out_runs(&usage, inherited[set], 1);
    working_set_encode_runs(&usage.touched, &usage.written, &pages);

    buffer_add_text(file, MAGIC);
    encode_u32(file, VERSION);
    encode_bytes(file, pages.data, pages.length);
    encode_bytes(file, units.data, units.length);
    file->failed |= pages.failed || units.failed;
}
