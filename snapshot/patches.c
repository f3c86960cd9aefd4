#include "snapshot/patches.h"

/* A patch is copied twice, which for more blocks than this costs as much as the mappings. */
#define PATCH_BLOCKS_MAX 8
#define FIRST_LAYER 0

/* Writing a patch faults in the page beneath, which must be in its file and need no disk. */
static bool can_lie_beneath(const struct layer *layer, uint32_t first, uint32_t end)
{
    return end <= layer->end && layer_is_cached(layer, first);
}

void patches_plan(const struct volume *volume, const struct bitmap *written, struct extents *mapped)
{
    const struct extents *map = &volume->map;
    uint32_t beneath = LAYER_NONE;
    for (uint32_t i = 0; i < map->count; i++) {
        uint32_t first = extents_start(map, i), end = map->items[i].end;
        uint32_t layer = map->items[i].layer;
        /* On tmpfs a hole takes room once touched, and only a template's is touched anyway. */
        bool is_patch = beneath == FIRST_LAYER && layer != LAYER_NONE &&
                        end - first <= PATCH_BLOCKS_MAX &&
                        bitmap_count(written, first, end) == end - first &&
                        layer_is_cached(&volume->layers[layer], first) &&
                        can_lie_beneath(&volume->layers[beneath], first, end);
        beneath = is_patch ? beneath : layer;
        extents_append(mapped, end, beneath);
    }
}

bool patches_apply(const struct volume *volume, const struct extents *mapped, uint8_t *memory)
{
    const struct extents *map = &volume->map;
    for (uint32_t i = 0; i < map->count; i++) {
        uint32_t first = extents_start(map, i);
        uint64_t offset = first * VOLUME_BLOCK;
        if (extents_find(mapped, first)->layer != map->items[i].layer &&
            !volume_read_flat(volume, memory + offset, map->items[i].end * VOLUME_BLOCK - offset,
                              offset))
            return false;
    }
    return true;
}
