#include "tests/support/layer_model.h"

#include <string.h>
#include <sys/stat.h>

#define REFUSAL_ODDS 25
#define STAT_BLOCK 512
#define CHECKSUM_SIZE 8

void fill_with_news(uint8_t *data, size_t length)
{
    uint8_t pattern[251];
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (uint8_t)random() | 1;
    for (size_t done = 0; done < length; done += sizeof pattern)
        memcpy(data + done, pattern, MIN(sizeof pattern, length - done));
}

static uint64_t blocks_owned(const struct volume *volume, uint64_t id)
{
    uint64_t owned = 0;
    for (uint32_t i = 0; i < volume->map.count; i++) {
        const struct extent *extent = &volume->map.items[i];
        if (extent->layer != LAYER_NONE && volume->layers[extent->layer].id == id)
            owned += extent->end - extents_start(&volume->map, i);
    }
    return owned;
}

/* But for the first, a layer's file is at most twice its live blocks, a table and a trailer. */
static void check_space(const struct volume *volume)
{
    /* In a memory file, a block that stands alone takes a whole host page. */
    uint64_t page = (uint64_t)getpagesize();
    for (uint32_t i = 0; i < volume->layer_count; i++) {
        struct stat file;
        uint64_t owned = blocks_owned(volume, volume->layers[i].id);
        REQUIRE(owned > 0 && fstat(volume->layers[i].fd, &file) == 0);
        uint64_t table = round_up(2 * owned * CHECKSUM_SIZE, page);
        REQUIRE(i == 0 || (uint64_t)file.st_blocks * STAT_BLOCK <= (2 * owned + 1) * page + table);
    }
}

/* False if a layer was merged, or if scraps may have been. */
static bool needed_no_merge(const struct volume *base, const struct volume *next,
                            uint64_t changed_runs, uint32_t extents_max)
{
    for (uint32_t i = 0; i < base->layer_count; i++) {
        if (blocks_owned(next, base->layers[i].id) == 0)
            return false;
    }
    return base->map.count + 2 * changed_runs <= extents_max;
}

static uint64_t count_runs(const struct tape *changes)
{
    uint64_t runs = 0;
    struct run_header run;
    for (size_t at = 0; at < changes->bytes.length; at += sizeof run) {
        memcpy(&run, changes->bytes.data + at, sizeof run);
        /* Zeros among data split it further. */
        runs += run.kind == RUN_DATA ? run.count : 1;
        at += run.kind == RUN_DATA ? run.count * VOLUME_BLOCK : 0;
    }
    return runs;
}

static void compare(const struct volume *volume, const uint8_t *model)
{
    static uint8_t data[COPY_BLOCKS * VOLUME_BLOCK];
    for (uint64_t offset = 0; offset < volume->size; offset += sizeof data) {
        size_t length = MIN(sizeof data, volume->size - offset);
        REQUIRE(volume_read_flat(volume, data, length, offset));
        REQUIRE(memcmp(data, model + offset, length) == 0);
    }
}

struct volume commit_and_check(const struct volume *base, struct tape *changes,
                               const uint8_t *model, uint64_t changed_blocks,
                               struct history *history)
{
    struct volume next = {0};
    struct test_layers layers = test_layers();
    if (base->layer_count > 0 && random_below(REFUSAL_ODDS) == 0)
        layers.refused_id = base->layers[random_below(base->layer_count)].id;
    REQUIRE_OK(
        volume_commit(&next, base, &changes->source, history->extents_max, &layers.base, error));
    REQUIRE(changes->position == changes->bytes.length);
    require_sound_volume(&next, history->extents_max);
    compare(&next, model);
    check_space(&next);
    /* A layer that was linked and then merged would lie in the snapshot's folder for ever. */
    REQUIRE(layers.layer_count == next.layer_count);

    if (needed_no_merge(base, &next, count_runs(changes), history->extents_max))
        REQUIRE(layers.base.written_bytes <= changed_blocks * VOLUME_BLOCK);
    else
        history->merges++;
    history->commits++;
    history->changed_bytes += changed_blocks * VOLUME_BLOCK;
    history->written_bytes += layers.base.written_bytes;
    buffer_free(&changes->bytes);
    return next;
}
