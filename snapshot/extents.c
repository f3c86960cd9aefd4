#include "snapshot/extents.h"

#include "base/util.h"

#define FIRST_CAPACITY 16

void extents_free(struct extents *map)
{
    free(map->items);
    *map = (struct extents){0};
}

void extents_append(struct extents *map, uint32_t end, uint32_t layer)
{
    if (map->failed || end <= extents_end(map))
        return;
    if (map->count > 0 && map->items[map->count - 1].layer == layer) {
        map->items[map->count - 1].end = end;
        return;
    }
    if (map->count == map->capacity) {
        uint32_t capacity = MAX(FIRST_CAPACITY, 2 * map->capacity);
        struct extent *grown = reallocarray(map->items, capacity, sizeof *grown);
        if (!grown) {
            map->failed = true;
            return;
        }
        map->items = grown;
        map->capacity = capacity;
    }
    map->items[map->count++] = (struct extent){.end = end, .layer = layer};
}

void extents_append_from(struct extents *map, uint32_t end, const struct extents *source)
{
    while (!map->failed && extents_end(map) < end) {
        const struct extent *extent = extents_find(source, extents_end(map));
        extents_append(map, MIN(end, extent->end), extent->layer);
    }
}

const struct extent *extents_find(const struct extents *map, uint32_t block)
{
    uint32_t low = 0;
    uint32_t high = map->count - 1;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (map->items[middle].end <= block)
            low = middle + 1;
        else
            high = middle;
    }
    return &map->items[low];
}
