#include "snapshot/block_index.h"

#include "base/util.h"

/* A guest chooses its blocks, and so their checksums. This bounds what a pile of like ones costs.
 */
#define PROBES_MAX 16

struct indexed_block {
    uint32_t crc; /* 0 in a free slot, so the rare block that has that checksum is never found */
    struct block_place place;
};

bool block_index_open(struct block_index *index, uint64_t expected_blocks)
{
    index->slot_count = 2 * (uint32_t)MIN(expected_blocks + 1, BLOCK_INDEX_MAX);
    index->slots = calloc(index->slot_count, sizeof *index->slots);
    return index->slots != NULL;
}

void block_index_close(struct block_index *index)
{
    free(index->slots);
    *index = (struct block_index){0};
}

/* The slot that has `crc`, or else a free one for it, or NULL. */
static struct indexed_block *slot_for(const struct block_index *index, uint32_t crc)
{
    for (uint32_t probe = 0; crc != 0 && probe < PROBES_MAX; probe++) {
        struct indexed_block *slot = &index->slots[(crc + probe) % index->slot_count];
        if (slot->crc == crc || slot->crc == 0)
            return slot;
    }
    return NULL;
}

void block_index_add(struct block_index *index, uint32_t crc, struct block_place place)
{
    struct indexed_block *slot = slot_for(index, crc);
    if (slot && slot->crc == 0) {
        *slot = (struct indexed_block){crc, place};
        index->count++;
    }
}

const struct block_place *block_index_find(const struct block_index *index, uint32_t crc)
{
    const struct indexed_block *slot = slot_for(index, crc);
    return slot && slot->crc == crc ? &slot->place : NULL;
}
