#include "snapshot/commit.h"

#include <fcntl.h>
#include <sys/random.h>

#include "base/io.h"
#include "snapshot/checksums.h"

/* Stands for the new layer in a map, until the layers are numbered anew. */
#define LAYER_NEW VOLUME_LAYERS_MAX

/* A shorter stretch of zeros becomes a hole in the new layer, and not an extent of its own. */
#define ZERO_EXTENT_MIN_BLOCKS 512

/* Bounds the memory that a stream of scattered runs can make its reader use. */
#define RAW_EXTENTS_MAX (16U << 20)

struct commit {
    const struct volume *base;
    struct layer_directory *layers;
    struct layer layer;
    uint8_t *buffer;
    struct extents actual;  /* where each block is, once the changes are written */
    struct extents planned; /* where it shall be */
    uint64_t owned[LAYER_NEW + 1];
    struct checksums checksums; /* of the new layer */
};

static int32_t open_new_layer(struct commit *commit, thaw_error *error)
{
    struct layer *layer = &commit->layer;
    if (layer->fd >= 0)
        return THAW_OK;
    while (layer->id == LAYER_FOREIGN) {
        if (getrandom(&layer->id, sizeof layer->id, 0) < 0)
            return fail_errno(error, "cannot name a layer");
    }
    return commit->layers->create(commit->layers, layer, error);
}

/* Writes the buffer's blocks, but for zeros. With a `map`, notes there which were which. */
static int32_t store_buffer(struct commit *commit, uint32_t first, uint32_t count,
                            struct extents *map, bool needs_checksums, thaw_error *error)
{
    for (uint32_t done = 0, step; done < count; done += step) {
        const uint8_t *data = commit->buffer + done * VOLUME_BLOCK;
        bool are_zeros;
        step = leading_alike_blocks(data, count - done, &are_zeros);
        if (map)
            extents_append(map, first + done + step, are_zeros ? LAYER_NONE : LAYER_NEW);
        if (are_zeros)
            continue;
        TRY(open_new_layer(commit, error));
        if (!io_write_at(commit->layer.fd, data, step * VOLUME_BLOCK,
                         (first + done) * VOLUME_BLOCK))
            return fail_errno(error, "cannot write a layer");
        if (needs_checksums)
            checksums_add(&commit->checksums, first + done, step, data);
        commit->layers->written_bytes += step * VOLUME_BLOCK;
    }
    return THAW_OK;
}

static int32_t receive_run(struct commit *commit, struct source *changes,
                           const struct run_header *run, thaw_error *error)
{
    struct extents *actual = &commit->actual;
    if ((run->kind != RUN_DATA && run->kind != RUN_ZEROS) || run->count == 0 ||
        run->first < extents_end(actual) ||
        !range_fits(run->first, run->count, volume_blocks(commit->base)))
        return fail(error, THAW_E_CORRUPT, "a run of blocks is out of order or out of range");

    extents_append_from(actual, run->first, &commit->base->map);
    uint32_t end = run->first + run->count;
    for (uint32_t block = run->first, step; run->kind == RUN_DATA && block < end; block += step) {
        step = MIN(COPY_BLOCKS, end - block);
        TRY(changes->get(changes, commit->buffer, step * VOLUME_BLOCK, error));
        TRY(store_buffer(commit, block, step, actual, true, error));
        if (actual->count > RAW_EXTENTS_MAX)
            break;
    }
    extents_append(actual, end, LAYER_NONE);
    if (actual->count > RAW_EXTENTS_MAX)
        return fail(error, THAW_E_LIMIT, "the changes are scattered over more than %u places",
                    RAW_EXTENTS_MAX);
    return actual->failed ? fail_no_memory(error) : THAW_OK;
}

static int32_t receive_changes(struct commit *commit, struct source *changes, thaw_error *error)
{
    while (changes) {
        struct run_header run;
        TRY(changes->get(changes, &run, sizeof run, error));
        if (run.kind == RUN_END)
            break;
        TRY(receive_run(commit, changes, &run, error));
    }
    extents_append_from(&commit->actual, volume_blocks(commit->base), &commit->base->map);
    return commit->actual.failed ? fail_no_memory(error) : THAW_OK;
}

/* Memory is mapped in host pages, which may be larger than blocks, so zeros end on those. */
static int32_t align_zeros(struct commit *commit, thaw_error *error)
{
    uint64_t page_blocks = (uint64_t)getpagesize() / VOLUME_BLOCK;
    struct extents aligned = {0};
    for (uint32_t i = 0; i < commit->actual.count; i++) {
        struct extent extent = commit->actual.items[i];
        if (extent.layer == LAYER_NONE) {
            uint64_t start = round_up(extents_end(&aligned), page_blocks);
            extents_append(&aligned, (uint32_t)MIN(start, extent.end), LAYER_NEW);
            extents_append(&aligned, (uint32_t)round_down(extent.end, page_blocks), LAYER_NONE);
            extent.layer = LAYER_NEW;
        }
        extents_append(&aligned, extent.end, extent.layer);
    }
    extents_free(&commit->actual);
    commit->actual = aligned;
    return aligned.failed ? fail_no_memory(error) : THAW_OK;
}

static void count_owned(struct commit *commit, const struct extents *map)
{
    for (uint32_t layer = 0; layer <= LAYER_NEW; layer++)
        commit->owned[layer] = 0;
    for (uint32_t i = 0; i < map->count; i++) {
        if (map->items[i].layer != LAYER_NONE)
            commit->owned[map->items[i].layer] += map->items[i].end - extents_start(map, i);
    }
}

static uint32_t smallest_kept(const struct commit *commit, const bool *kept)
{
    uint32_t smallest = LAYER_NONE;
    for (uint32_t i = 0; i < commit->base->layer_count; i++) {
        if (kept[i] && (smallest == LAYER_NONE || commit->owned[i] < commit->owned[smallest]))
            smallest = i;
    }
    return smallest;
}

/* Stops keeping the layers of which `map` uses too little, and says whether there were any. */
static bool drop_dead_layers(struct commit *commit, const struct extents *map, bool *kept)
{
    const struct volume *base = commit->base;
    bool has_dropped = false;
    count_owned(commit, map);
    for (uint32_t i = 0; i < base->layer_count; i++) {
        /* The first layer is usually a template's, and merging it would only end the sharing. */
        bool is_mostly_dead = i > 0 && 2 * commit->owned[i] < base->layers[i].first_owned;
        if (kept[i] && (commit->owned[i] == 0 || is_mostly_dead)) {
            kept[i] = false;
            has_dropped = true;
        }
    }
    return has_dropped;
}

static void make_room_for_new_layer(const struct commit *commit, bool *kept)
{
    for (uint32_t i = 0; i < VOLUME_LAYERS_MAX; i++) {
        if (!kept[i])
            return;
    }
    /* Merging all layers of like size keeps the rewrites of a block logarithmic in number. */
    uint64_t merged = commit->owned[LAYER_NEW];
    uint32_t smallest = smallest_kept(commit, kept);
    do {
        kept[smallest] = false;
        merged += commit->owned[smallest];
        smallest = smallest_kept(commit, kept);
    } while (smallest != LAYER_NONE && commit->owned[smallest] <= merged);
}

/* Gives the new layer whatever is not kept, and every other extent below `scrap_blocks`. */
static void plan(struct commit *commit, const bool *kept, uint64_t scrap_blocks)
{
    const struct extents *actual = &commit->actual;
    commit->planned.count = 0;
    for (uint32_t i = 0; i < actual->count; i++) {
        uint32_t layer = actual->items[i].layer;
        uint32_t length = actual->items[i].end - extents_start(actual, i);
        bool moves = layer == LAYER_NONE ? length < ZERO_EXTENT_MIN_BLOCKS && actual->count > 1
                                         : layer == LAYER_NEW || !kept[layer];
        extents_append(&commit->planned, actual->items[i].end,
                       moves || length < scrap_blocks ? LAYER_NEW : layer);
    }
}

static void plan_within(struct commit *commit, const bool *kept, uint32_t extents_max)
{
    uint64_t scrap_blocks = 1;
    do {
        plan(commit, kept, scrap_blocks);
        scrap_blocks += scrap_blocks / 2 + 1;
    } while (commit->planned.count > extents_max && !commit->planned.failed);
}

/* Adopting comes last, since a layer that is adopted and then merged would stay in the directory.
 */
static void choose_layers(struct commit *commit, uint32_t extents_max)
{
    const struct volume *base = commit->base;
    bool kept[VOLUME_LAYERS_MAX];
    for (uint32_t i = 0; i < VOLUME_LAYERS_MAX; i++)
        kept[i] = i < base->layer_count;
    drop_dead_layers(commit, &commit->actual, kept);
    make_room_for_new_layer(commit, kept);
    do {
        plan_within(commit, kept, extents_max);
    } while (drop_dead_layers(commit, &commit->planned, kept));

    for (uint32_t i = 0; i < base->layer_count; i++) {
        if (kept[i] && !commit->layers->adopt(commit->layers, &base->layers[i])) {
            kept[i] = false;
            plan_within(commit, kept, extents_max);
        }
    }
}

static int32_t move_blocks(struct commit *commit, const struct checksums *old_checksums,
                           uint32_t block, uint32_t end, thaw_error *error)
{
    checksums_carry(&commit->checksums, old_checksums, block, end);
    while ((block = volume_next_data(commit->base, block, end)) < end) {
        uint32_t count = MIN(COPY_BLOCKS, end - block);
        if (!volume_read_flat(commit->base, commit->buffer, count * VOLUME_BLOCK,
                              block * VOLUME_BLOCK))
            return fail_errno(error, "cannot read a layer");
        TRY(store_buffer(commit, block, count, NULL, old_checksums->is_absent, error));
        block += count;
    }
    return THAW_OK;
}

/* Damage is moved with the blocks: failing here would cost a sandbox every later save. */
static int32_t move_from_layer(struct commit *commit, uint32_t layer, thaw_error *error)
{
    const struct extents *actual = &commit->actual;
    AUTO_CHECKSUMS struct checksums old_checksums = {0};
    bool has_read_checksums = false;
    for (uint32_t i = 0; i < actual->count; i++) {
        uint32_t start = extents_start(actual, i);
        if (actual->items[i].layer != layer ||
            extents_find(&commit->planned, start)->layer != LAYER_NEW)
            continue;
        if (!has_read_checksums) {
            int32_t status = checksums_read(&old_checksums, &commit->base->layers[layer], error);
            if (status != THAW_OK && status != THAW_E_CORRUPT)
                return status;
            has_read_checksums = true;
        }
        TRY(move_blocks(commit, &old_checksums, start, actual->items[i].end, error));
    }
    return THAW_OK;
}

static int32_t finish_new_layer(struct commit *commit, thaw_error *error)
{
    for (uint32_t i = 0; i < commit->base->layer_count; i++)
        TRY(move_from_layer(commit, i, error));
    for (uint32_t i = 0; i < commit->planned.count; i++) {
        if (commit->planned.items[i].layer == LAYER_NEW)
            commit->layer.end = commit->planned.items[i].end;
    }
    commit->layer.first_owned = (uint32_t)commit->owned[LAYER_NEW];
    TRY(open_new_layer(commit, error));
    TRY(checksums_write(&commit->checksums, &commit->layer, error));
    return commit->layers->seal(commit->layers, &commit->layer, error);
}

/* Builds `next` from the layers that still own something. */
static int32_t assemble(struct commit *commit, struct volume *next, thaw_error *error)
{
    uint32_t numbers[LAYER_NEW + 1] = {0};
    next->size = commit->base->size;
    next->mode = commit->base->mode;
    for (uint32_t i = 0; i <= LAYER_NEW; i++) {
        if (commit->owned[i] == 0)
            continue;
        numbers[i] = next->layer_count++;
        struct layer *layer = &next->layers[numbers[i]];
        *layer = i == LAYER_NEW ? commit->layer : commit->base->layers[i];
        layer->fd = fcntl(layer->fd, F_DUPFD_CLOEXEC, 0);
        if (layer->fd < 0)
            return fail_errno(error, "cannot share a layer");
    }
    for (uint32_t i = 0; i < commit->planned.count; i++) {
        const struct extent *extent = &commit->planned.items[i];
        extents_append(&next->map, extent->end,
                       extent->layer == LAYER_NONE ? LAYER_NONE : numbers[extent->layer]);
    }
    return next->map.failed ? fail_no_memory(error) : THAW_OK;
}

static int32_t run_commit(struct commit *commit, struct volume *next, struct source *changes,
                          uint32_t extents_max, thaw_error *error)
{
    TRY(receive_changes(commit, changes, error));
    TRY(align_zeros(commit, error));
    choose_layers(commit, extents_max);
    if (commit->planned.failed)
        return fail_no_memory(error);

    count_owned(commit, &commit->planned);
    if (commit->owned[LAYER_NEW] > 0)
        TRY(finish_new_layer(commit, error));
    return assemble(commit, next, error);
}

int32_t volume_commit(struct volume *next, const struct volume *base, struct source *changes,
                      uint32_t extents_max, struct layer_directory *layers, thaw_error *error)
{
    struct commit commit = {.base = base, .layers = layers, .layer.fd = -1};
    commit.buffer = malloc(COPY_BLOCKS * VOLUME_BLOCK);
    int32_t status = commit.buffer ? run_commit(&commit, next, changes, extents_max, error)
                                   : fail_no_memory(error);
    /* The room comes back before the guest resumes: on tmpfs, touching a hole needs some. */
    if (status != THAW_OK && commit.layer.fd >= 0)
        (void)!ftruncate(commit.layer.fd, 0);
    close_fd(&commit.layer.fd);
    extents_free(&commit.actual);
    extents_free(&commit.planned);
    checksums_free(&commit.checksums);
    free(commit.buffer);
    return status;
}
