#include "vmm/working_set.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "snapshot/private_pages.h"

/* Half of the mappings that Linux allows a process by default. */
#define PIECES_MAX 32768U
#define FEATURE_WP_ASYNC (1U << 15)
#define PIECES_PER_CACHE_CHECK 32
/* A gap that is no longer is cheaper to read than to skip. */
#define READ_GAP_BLOCKS 4

static const char *const record_names[] = {
    [WORKING_SET_START] = "working_set",
    [WORKING_SET_CELL] = "cell_working_set",
    [WORKING_SET_PYTHON] = "python_working_set",
};

struct pre_fault {
    uint64_t address, size, flags, padding[5];
};

int working_set_open_recorder(void)
{
    struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_WP_ASYNC};
    AUTO_CLOSE int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    return fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0 ? take_fd(&fd) : -1;
}

/* Nothing gets protected. Registering is enough. */
bool working_set_watch_reads(const struct memory *memory, int recorder)
{
    struct uffdio_register request = {
        .range = {.start = (uintptr_t)memory->host, .len = memory->size},
        .mode = UFFDIO_REGISTER_MODE_WP,
    };
    return recorder >= 0 && ioctl(recorder, UFFDIO_REGISTER, &request) == 0;
}

static uint64_t bytes_in_layers(const struct extents *map)
{
    uint64_t blocks = 0;
    for (uint32_t i = 0; i < map->count; i++)
        blocks += map->items[i].layer == LAYER_NONE ? 0 : map->items[i].end - extents_start(map, i);
    return blocks * VOLUME_BLOCK;
}

/* A fault never maps beyond its own mapping, and advice on every other piece makes each one. */
static void split_mappings(const struct memory *memory)
{
    const struct extents *map = &memory->base->map;
    uint64_t piece = round_up(bytes_in_layers(map) / PIECES_MAX + 1, (uint64_t)getpagesize());
    for (uint32_t i = 0; i < map->count; i++) {
        if (map->items[i].layer == LAYER_NONE)
            continue;
        uint64_t end = map->items[i].end * VOLUME_BLOCK;
        for (uint64_t offset = extents_start(map, i) * VOLUME_BLOCK; offset < end;
             offset += 2 * piece)
            madvise(memory->host + offset, MIN(piece, end - offset), MADV_RANDOM);
    }
}

/* Linux maps the neighbours of a page that is read, and they would count as touched. */
void working_set_start_recording(const struct vm *vm, int recorder)
{
    if (!working_set_watch_reads(&vm->memory, recorder))
        split_mappings(&vm->memory);
}

static void put_record(enum working_set set, struct buffer *encoder, struct buffer *runs)
{
    if (runs->length > 0 && !runs->failed) {
        encode_bytes(encoder, record_names[set], strlen(record_names[set]));
        encode_bytes(encoder, runs->data, runs->length);
    }
    buffer_free(runs);
}

void working_set_encode_runs(const struct bitmap *touched, const struct bitmap *written,
                             struct buffer *runs)
{
    uint32_t budget = WORKING_SET_BLOCKS_MAX;
    for (uint32_t block = 0, end; budget > 0 && block < written->size; block = end) {
        bool is_written = bitmap_has(written, block);
        end = is_written ? written->size : bitmap_run_end(touched, block, written->size);
        end = bitmap_run_end(written, block, end);
        if (!is_written && !bitmap_has(touched, block))
            continue;
        struct run run = {block, MIN(end - block, budget), is_written};
        buffer_add(runs, &run, sizeof run);
        budget -= run.count;
    }
}

void working_set_save_recorded(const struct vm *vm, enum working_set set, struct buffer *encoder)
{
    const struct memory *memory = &vm->memory;
    uint32_t blocks = (uint32_t)(memory->size / VOLUME_BLOCK);
    struct bitmap touched = {0};
    struct bitmap written = {0};
    struct buffer runs = {0};
    bool is_known = bitmap_open(&touched, blocks) && bitmap_open(&written, blocks) &&
                    mapped_pages_find(memory->pagemap, memory->host, memory->size, &touched) &&
                    private_pages_find(memory->pagemap, memory->host, memory->size, &written);
    if (is_known)
        working_set_encode_runs(&touched, &written, &runs);
    bitmap_close(&touched);
    bitmap_close(&written);
    put_record(set, encoder, &runs);
}

struct decoder working_set_load(enum working_set set, struct decoder *decoder)
{
    struct decoder rest = *decoder;
    struct decoder name = decode_bytes(&rest);
    struct decoder runs = decode_bytes(&rest);
    if (rest.failed || name.length != strlen(record_names[set]) ||
        memcmp(name.data, record_names[set], name.length) != 0)
        return (struct decoder){0};
    *decoder = rest;
    return runs;
}

bool working_set_next_run(struct decoder *runs, uint64_t blocks, struct run *run)
{
    run->first = decode_u32(runs);
    run->count = decode_u32(runs);
    run->is_written = decode_u32(runs);
    return !runs->failed && run->count > 0 && range_fits(run->first, run->count, blocks);
}

struct decoder working_set_peek(enum working_set set, const struct manifest *snapshot)
{
    AUTO_BUFFER struct buffer name = {0};
    encode_bytes(&name, record_names[set], strlen(record_names[set]));
    const uint8_t *found =
        name.failed || !snapshot->machine
            ? NULL
            : memmem(snapshot->machine, snapshot->machine_length, name.data, name.length);
    if (!found)
        return (struct decoder){0};
    size_t rest = snapshot->machine_length - (size_t)(found - snapshot->machine);
    return working_set_load(set, &(struct decoder){.data = found, .length = rest});
}

void working_set_mark_written(struct decoder runs, struct bitmap *blocks)
{
    uint32_t budget = WORKING_SET_BLOCKS_MAX;
    for (struct run run; working_set_next_run(&runs, blocks->size, &run) && run.count <= budget;
         budget -= run.count) {
        if (run.is_written)
            bitmap_assign(blocks, run.first, run.first + run.count, true);
    }
}

void working_set_save_inherited(enum working_set set, struct decoder runs, struct buffer *encoder)
{
    struct buffer kept = {0};
    buffer_add(&kept, runs.data, runs.length);
    put_record(set, encoder, &kept);
}

/* Fills KVM's own page tables too, so the guest makes no exit. x86-64 has it from 6.11. */
static bool map_for_guest(const struct vm *vm, uint64_t offset, uint64_t length)
{
    const struct memory_layout *layout = &vm->memory.layout;
    struct pre_fault range = {
        .address = offset < layout->low_size ? layout->low_address + offset
                                             : layout->high_address + (offset - layout->low_size),
        .size = length,
    };
    return ioctl(vm->cpus[0].fd, _IOWR(KVMIO, KVM_PRE_FAULT_NUMBER, range), &range) == 0;
}

/* Goes through a set, less the pages that an earlier one has dealt with. Both lists rise. */
struct walk {
    struct decoder runs;
    struct decoder earlier_runs;
    struct run rest; /* of the present run */
    struct run earlier;
    uint32_t budget;
    uint64_t memory_blocks;
};

static uint64_t end_of(const struct run *run)
{
    return (uint64_t)run->first + run->count;
}

static bool take_run(struct walk *walk)
{
    struct run *run = &walk->rest;
    if (!working_set_next_run(&walk->runs, walk->memory_blocks, run) || run->count > walk->budget)
        return false;
    walk->budget -= run->count;
    return true;
}

static bool next_piece(struct walk *walk, struct run *piece)
{
    struct run *rest = &walk->rest, *earlier = &walk->earlier;
    while (rest->count > 0 || take_run(walk)) {
        while (end_of(earlier) <= rest->first) {
            if (!working_set_next_run(&walk->earlier_runs, walk->memory_blocks, earlier))
                *earlier = (struct run){.first = UINT32_MAX};
        }
        bool overlaps = earlier->first <= rest->first;
        *piece = *rest;
        piece->count =
            (uint32_t)MIN(rest->count, (overlaps ? end_of(earlier) : earlier->first) - rest->first);
        rest->first += piece->count;
        rest->count -= piece->count;
        if (!overlaps || (piece->is_written && !earlier->is_written))
            return true;
    }
    return false;
}

static bool is_cached(const struct volume *volume, uint32_t block)
{
    uint32_t layer = extents_find(&volume->map, block)->layer;
    return layer == LAYER_NONE || layer_is_cached(&volume->layers[layer], block);
}

/* Has the host read all of it at once, where each fault would wait for a read of its own. */
static void read_ahead(const struct memory *memory, struct walk walk)
{
    struct run piece = {0}, stretch = {0};
    for (bool goes_on = true; goes_on;) {
        goes_on = next_piece(&walk, &piece);
        if (goes_on && stretch.count > 0 && piece.first - end_of(&stretch) <= READ_GAP_BLOCKS) {
            stretch.count = (uint32_t)(end_of(&piece) - stretch.first);
            continue;
        }
        madvise(memory->host + stretch.first * VOLUME_BLOCK, stretch.count * VOLUME_BLOCK,
                MADV_WILLNEED);
        stretch = piece;
    }
}

void working_set_fault_in(const struct vm *vm, struct decoder runs, struct decoder earlier_runs)
{
    const struct memory *memory = &vm->memory;
    struct walk walk = {.runs = runs,
                        .earlier_runs = earlier_runs,
                        .budget = WORKING_SET_BLOCKS_MAX,
                        .memory_blocks = memory->size / VOLUME_BLOCK};
    bool can_map_for_guest = true, has_read_ahead = !memory->base;
    struct run piece;
    struct walk from_here = walk;
    for (uint32_t done = 0; next_piece(&walk, &piece); done++, from_here = walk) {
        if (!has_read_ahead && done % PIECES_PER_CACHE_CHECK == 0 &&
            !is_cached(memory->base, piece.first)) {
            read_ahead(memory, from_here);
            has_read_ahead = true;
        }
        uint64_t offset = piece.first * VOLUME_BLOCK;
        uint64_t length = piece.count * VOLUME_BLOCK;
        /* A page that is private already gets mapped for writing by the first fault, or by none. */
        if (piece.is_written)
            madvise(memory->host + offset, length, MADV_POPULATE_WRITE);
        can_map_for_guest = can_map_for_guest && map_for_guest(vm, offset, length);
        /* The guest then exits on each page, but KVM finds it mapped. */
        if (!can_map_for_guest && !piece.is_written)
            madvise(memory->host + offset, length, MADV_POPULATE_READ);
    }
}
