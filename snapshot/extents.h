/* A map from each block of a volume to the layer that holds it. */
#ifndef SNAPSHOT_EXTENTS_H
#define SNAPSHOT_EXTENTS_H

#include <stdbool.h>
#include <stdint.h>

/* The owner of blocks that no layer holds. They read as zeros. */
#define LAYER_NONE UINT32_MAX

/* Starts where the one before it ends, so a map has no gaps or overlaps. */
struct extent {
    uint32_t end;
    uint32_t layer;
};

struct extents {
    struct extent *items;
    uint32_t count;
    uint32_t capacity;
    bool failed; /* memory ran out; sticks, so check it once the map is built */
};

void extents_free(struct extents *map);

/* Gives `layer` the blocks from the map's end up to `end`, if there are any. */
void extents_append(struct extents *map, uint32_t end, uint32_t layer);

/* The same, with the owners that those blocks have in `source`. */
void extents_append_from(struct extents *map, uint32_t end, const struct extents *source);

/* The extent that holds `block`, which must lie within the map. */
const struct extent *extents_find(const struct extents *map, uint32_t block);

static inline uint32_t extents_start(const struct extents *map, uint32_t index)
{
    return index == 0 ? 0 : map->items[index - 1].end;
}

static inline uint32_t extents_end(const struct extents *map)
{
    return extents_start(map, map->count);
}

#endif
