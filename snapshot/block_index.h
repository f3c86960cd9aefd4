/* Finds a block of some layer by its checksum, so that a stream carries equal blocks only once. */
#ifndef SNAPSHOT_BLOCK_INDEX_H
#define SNAPSHOT_BLOCK_INDEX_H

#include <stdbool.h>
#include <stdint.h>

/* A layer by its number in the stream, and a block of it. */
struct block_place {
    uint32_t layer;
    uint32_t block;
};

/* Bounds its memory to 96 MiB. Blocks that it has no room for are just sent again. */
#define BLOCK_INDEX_MAX (4U << 20)

struct block_index {
    struct indexed_block *slots;
    uint32_t slot_count;
    uint32_t count;
};

bool block_index_open(struct block_index *index, uint64_t expected_blocks);
void block_index_close(struct block_index *index);

/* Keeps the first place for each checksum. */
void block_index_add(struct block_index *index, uint32_t crc, struct block_place place);

/* The block there has this checksum, but perhaps other contents. NULL if there is none. */
const struct block_place *block_index_find(const struct block_index *index, uint32_t crc);

#endif
