#include "snapshot/memory.h"

#include <string.h>
#include <sys/mman.h>

#include "snapshot/patches.h"
#include "snapshot/private_pages.h"

/* Overwritten pages stay private, and cost time at every later reset, so there is a cap. */
#define OVERWRITE_BLOCKS_MAX 8192

static bool map_at(uint8_t *start, size_t length, int fd, uint64_t offset)
{
    int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
    return mmap(start, length, PROT_READ | PROT_WRITE, flags, fd, fd < 0 ? 0 : (off_t)offset) !=
           MAP_FAILED;
}

/* The advice belongs to a mapping, so each new one needs it again. */
static void advise(const struct memory *memory, uint64_t offset, uint64_t length)
{
    madvise(memory->host + offset, length,
            memory->has_huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

int32_t memory_open(struct memory *memory, uint64_t size, const struct memory_layout *layout,
                    int pagemap, thaw_error *error)
{
    *memory = (struct memory){.size = size, .layout = *layout, .pagemap = pagemap};
    memory->layout.low_size = MIN(size, layout->low_size);
    /* The margins stay inaccessible, and let the start be aligned for huge pages. */
    uint8_t *room = mmap(NULL, size + 2 * MEMORY_UNIT, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return fail_errno(error, "cannot map the guest's memory");
    memory->room = room;
    memory->host = room + MEMORY_UNIT - (uintptr_t)room % MEMORY_UNIT;
    if (!map_at(memory->host, size, -1, 0) ||
        !bitmap_open(&memory->private_blocks, (uint32_t)(size / VOLUME_BLOCK)) ||
        !bitmap_open(&memory->guessed_blocks, (uint32_t)(size / VOLUME_BLOCK)) ||
        !bitmap_open(&memory->released_units, (uint32_t)(size / MEMORY_UNIT)) ||
        !bitmap_open(&memory->copied_units, (uint32_t)(size / MEMORY_UNIT)))
        return fail_errno(error, "cannot map the guest's memory");
    return THAW_OK;
}

void memory_close(struct memory *memory)
{
    if (memory->room)
        munmap(memory->room, memory->size + 2 * MEMORY_UNIT);
    bitmap_close(&memory->private_blocks);
    bitmap_close(&memory->guessed_blocks);
    bitmap_close(&memory->released_units);
    bitmap_close(&memory->copied_units);
    extents_free(&memory->mapped);
    close_fd(&memory->pagemap);
}

void memory_use_huge_pages(struct memory *memory, bool is_wanted)
{
    if (memory->has_huge_pages == is_wanted)
        return;
    memory->has_huge_pages = is_wanted;
    advise(memory, 0, memory->size);
}

void *memory_at(const struct memory *memory, uint64_t address, uint64_t length)
{
    const struct memory_layout *layout = &memory->layout;
    if (address >= layout->low_address &&
        range_fits(address - layout->low_address, length, layout->low_size))
        return memory->host + (address - layout->low_address);
    if (address >= layout->high_address &&
        range_fits(address - layout->high_address, length, memory->size - layout->low_size))
        return memory->host + layout->low_size + (address - layout->high_address);
    return NULL;
}

void memory_release(struct memory *memory, const void *start, size_t length)
{
    uint64_t offset = (uint64_t)((const uint8_t *)start - memory->host);
    uint64_t first = round_up(offset, MEMORY_UNIT);
    uint64_t end = round_down(offset + length, MEMORY_UNIT);
    /* MADV_DONTNEED would bring back the snapshot's bytes, and keep them in later ones. */
    if (first >= end || !map_at(memory->host + first, end - first, -1, 0))
        return;
    advise(memory, first, end - first);
    uint32_t first_unit = (uint32_t)(first / MEMORY_UNIT), end_unit = (uint32_t)(end / MEMORY_UNIT);
    bitmap_assign(&memory->released_units, first_unit, end_unit, true);
    bitmap_assign(&memory->copied_units, first_unit, end_unit, false);
}

/* A touch of its first page brings in its last one too, if it is huge. */
static bool fault_in_huge_page(const struct memory *memory, uint8_t *start)
{
    size_t page = (size_t)getpagesize();
    uint64_t word = 0;
    struct bitmap found = {.words = &word, .size = (uint32_t)(page / VOLUME_BLOCK)};
    madvise(start, MEMORY_UNIT, MADV_HUGEPAGE);
    *(volatile uint8_t *)start = 0;
    return mapped_pages_find(memory->pagemap, start + MEMORY_UNIT - page, page, &found) && word;
}

/* NULL if memory runs out. */
static uint8_t *map_aligned_unit(void)
{
    uint8_t *room = mmap(NULL, 2 * MEMORY_UNIT, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    size_t before = round_up((uintptr_t)room, MEMORY_UNIT) - (uintptr_t)room;
    munmap(room, before);
    munmap(room + before + MEMORY_UNIT, MEMORY_UNIT - before);
    return room + before;
}

bool memory_copy_unit(struct memory *memory, uint32_t unit)
{
    uint8_t *place = memory->host + unit * MEMORY_UNIT;
    uint8_t *copy = map_aligned_unit();
    if (!copy)
        return false;
    if (!fault_in_huge_page(memory, copy) ||
        mremap(memcpy(copy, place, MEMORY_UNIT), MEMORY_UNIT, MEMORY_UNIT,
               MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED) {
        munmap(copy, MEMORY_UNIT);
        return false;
    }
    bitmap_assign(&memory->copied_units, unit, unit + 1, true);
    bitmap_assign(&memory->released_units, unit, unit + 1, false);
    return true;
}

bool memory_unit_is_new(const struct memory *memory, uint32_t unit)
{
    const struct extent *extent = extents_find(&memory->base->map, unit * UNIT_BLOCKS);
    return (extent->layer == LAYER_NONE && extent->end >= (unit + 1) * UNIT_BLOCKS) ||
           bitmap_has(&memory->released_units, unit);
}

int32_t memory_find_private_blocks(struct memory *memory, thaw_error *error)
{
    struct bitmap *found = &memory->private_blocks;
    bitmap_assign(found, 0, found->size, false);
    if (!private_pages_find(memory->pagemap, memory->host, memory->size, found))
        return fail_errno(error, "cannot find the changed pages in /proc/self/pagemap");
    return THAW_OK;
}

/* The end of the run of blocks at `block` that are all in these units, or all not. */
static uint32_t unit_run_end(const struct bitmap *units, uint32_t block, uint32_t end)
{
    uint32_t end_unit = (end + UNIT_BLOCKS - 1) / UNIT_BLOCKS;
    return MIN(end, UNIT_BLOCKS * bitmap_run_end(units, block / UNIT_BLOCKS, end_unit));
}

static bool is_released(const struct memory *memory, uint32_t block)
{
    return bitmap_has(&memory->released_units, block / UNIT_BLOCKS);
}

static uint32_t blocks_in_page(void)
{
    return (uint32_t)((uint64_t)getpagesize() / VOLUME_BLOCK);
}

static bool page_equals_base(const struct memory *memory, uint32_t first)
{
    uint8_t stored[VOLUME_BLOCK];
    for (uint32_t block = first; block < first + blocks_in_page(); block++) {
        if (!volume_read_flat(memory->base, stored, sizeof stored, block * VOLUME_BLOCK) ||
            memcmp(stored, memory->host + block * VOLUME_BLOCK, sizeof stored) != 0)
            return false;
    }
    return true;
}

static bool page_equals_its_layer(const struct memory *memory, uint32_t first)
{
    return extents_find(&memory->base->map, first)->layer != LAYER_NONE &&
           page_equals_base(memory, first);
}

/* In a released unit, a page that is not sent would count as zeros. */
static bool was_copied_ahead(const struct memory *memory, uint32_t block)
{
    return bitmap_has(&memory->copied_units, block / UNIT_BLOCKS) ||
           (bitmap_has(&memory->guessed_blocks, block) && !is_released(memory, block));
}

/* Only its content tells whether a page that the monitor has made private was changed. */
static void compare_pages_copied_ahead(struct memory *memory)
{
    const struct bitmap *private = &memory->private_blocks;
    for (uint32_t block = 0; block < private->used;) {
        if (!bitmap_has(private, block)) {
            block = bitmap_run_end(private, block, private->used);
            continue;
        }
        if (was_copied_ahead(memory, block))
            bitmap_assign(&memory->private_blocks, block, block + blocks_in_page(),
                          !page_equals_base(memory, block));
        block += blocks_in_page();
    }
}

/*
 * A private page need not have changed: when KVM has to wait for the host's disk, it copies even a
 * page that the guest only reads. Leaving those out at the ends of a run never splits an extent.
 */
static int32_t put_private_run(const struct memory *memory, uint32_t first, uint32_t end,
                               struct sink *sink, thaw_error *error)
{
    uint32_t page_blocks = blocks_in_page();
    while (first < end && page_equals_its_layer(memory, first))
        first += page_blocks;
    if (first == end)
        return THAW_OK;
    while (end - page_blocks > first && page_equals_its_layer(memory, end - page_blocks))
        end -= page_blocks;
    return changes_put_run(sink, first, end - first, memory->host + first * VOLUME_BLOCK, error);
}

int32_t memory_put_changes(struct memory *memory, struct sink *sink, thaw_error *error)
{
    TRY(memory_find_private_blocks(memory, error));
    compare_pages_copied_ahead(memory);
    uint32_t blocks = memory->private_blocks.size;
    for (uint32_t block = 0, end; block < blocks; block = end) {
        end = bitmap_run_end(&memory->private_blocks, block, blocks);
        TRY(bitmap_has(&memory->private_blocks, block)
                ? put_private_run(memory, block, end, sink, error)
                : changes_put_zeros(sink, &memory->released_units, UNIT_BLOCKS, block, end, error));
    }
    return changes_put_end(sink, error);
}

/* The layer that is mapped at `block`, or NULL for zeros. Lowers `end` to where that changes. */
static const struct layer *layer_at(const struct volume *volume, const struct extents *map,
                                    uint32_t block, uint32_t *end)
{
    if (!volume)
        return NULL;
    const struct extent *extent = extents_find(map, block);
    *end = MIN(*end, extent->end);
    return extent->layer == LAYER_NONE ? NULL : &volume->layers[extent->layer];
}

/* Maps only what differs, since the guest faults again on every page of a new mapping. */
static int32_t remap(struct memory *memory, const struct volume *base, const struct extents *plan,
                     thaw_error *error)
{
    uint32_t blocks = volume_blocks(base);
    /* Filling a hole is quicker than splitting a mapping. Nothing else maps memory meanwhile. */
    bool is_hole = !memory->base && munmap(memory->host, memory->size) == 0;
    for (uint32_t block = 0, end; block < blocks; block = end) {
        end = blocks;
        const struct layer *wanted = layer_at(base, plan, block, &end);
        const struct layer *mapped = layer_at(memory->base, &memory->mapped, block, &end);
        end = unit_run_end(&memory->released_units, block, end);
        end = unit_run_end(&memory->copied_units, block, end);
        if (is_released(memory, block))
            mapped = NULL;
        bool is_same = wanted == mapped || (wanted && mapped && wanted->id == mapped->id);
        if (is_same && !is_hole && !bitmap_has(&memory->copied_units, block / UNIT_BLOCKS))
            continue;
        uint64_t offset = block * VOLUME_BLOCK;
        if ((offset | end * VOLUME_BLOCK) % (uint64_t)getpagesize() != 0)
            return fail(error, THAW_E_INCOMPATIBLE,
                        "it was made on a host with smaller pages than this one's %d bytes",
                        getpagesize());
        if (!map_at(memory->host + offset, (end - block) * VOLUME_BLOCK, wanted ? wanted->fd : -1,
                    offset))
            return fail_errno(error, "cannot map the snapshot's memory");
        /* It means nothing to a short part of a file. */
        if (!wanted || end - block >= UNIT_BLOCKS)
            advise(memory, offset, (end - block) * VOLUME_BLOCK);
    }
    memory->base = base;
    bitmap_clear(&memory->guessed_blocks);
    bitmap_clear(&memory->released_units);
    bitmap_clear(&memory->copied_units);
    return THAW_OK;
}

static int32_t undo_private_blocks(struct memory *memory, enum rebase_way way, thaw_error *error)
{
    TRY(memory_find_private_blocks(memory, error));
    const struct bitmap *changed = &memory->private_blocks;
    uint32_t budget = way == REBASE_OVERWRITE ? OVERWRITE_BLOCKS_MAX : 0;
    for (uint32_t block = 0, end; block < changed->size; block = end) {
        end = bitmap_run_end(changed, block, changed->size);
        if (!bitmap_has(changed, block))
            continue;
        uint64_t offset = block * VOLUME_BLOCK;
        size_t length = (end - block) * VOLUME_BLOCK;
        bool overwrites = end - block <= budget;
        budget -= overwrites ? end - block : 0;
        if (overwrites ? !volume_read_flat(memory->base, memory->host + offset, length, offset)
                       : madvise(memory->host + offset, length, MADV_DONTNEED) != 0)
            return fail_errno(error, "cannot roll the guest's memory back");
    }
    return THAW_OK;
}

int32_t memory_rebase(struct memory *memory, const struct volume *base, enum rebase_way way,
                      thaw_error *error)
{
    bool was_used = memory->base != NULL;
    struct extents plan = {0};
    /* Patches come only with the first, so undoing a change never has to put one back. */
    if (was_used)
        extents_append_from(&plan, volume_blocks(base), &base->map);
    else
        patches_plan(base, &memory->guessed_blocks, &plan);
    int32_t status = plan.failed ? fail_no_memory(error) : remap(memory, base, &plan, error);
    extents_free(&memory->mapped);
    memory->mapped = plan;
    TRY(status);
    if (was_used)
        return undo_private_blocks(memory, way, error);
    if (!patches_apply(base, &plan, memory->host))
        return fail_errno(error, "cannot read the snapshot's memory");
    return THAW_OK;
}
