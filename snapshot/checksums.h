/*
 * A layer's table of checksums, with one for each block that is not zeros. It lies between the
 * layer's last block and its trailer, where no restore reads it.
 */
#ifndef SNAPSHOT_CHECKSUMS_H
#define SNAPSHOT_CHECKSUMS_H

#include "snapshot/codec.h"
#include "snapshot/volume.h"

struct checksum {
    uint32_t block;
    uint32_t crc;
};

struct checksums {
    struct buffer table;
    bool is_absent; /* the layer is of version 1, or a file of the caller's */
};

struct checksum *checksums_items(const struct checksums *checksums);
uint32_t checksums_count(const struct checksums *checksums);

/* The room that a table of `count` checksums takes in a layer. */
uint32_t checksums_table_blocks(uint64_t count);
uint32_t block_crc(const uint8_t *block);

void checksums_free(struct checksums *checksums);
#define AUTO_CHECKSUMS __attribute__((cleanup(checksums_free)))

/* Blocks may be added in any order, but each only once. */
void checksums_add(struct checksums *checksums, uint32_t first, uint32_t count,
                   const uint8_t *data);

/* Takes over what `source` says of some blocks, so that a copy of damaged data stays damaged. */
void checksums_carry(struct checksums *checksums, const struct checksums *source, uint32_t first,
                     uint32_t end);

/* Writes the table at the layer's end, moves the end past it, and writes the trailer there. */
int32_t checksums_write(struct checksums *checksums, struct layer *layer, thaw_error *error);

/* Fills an empty table. If the stored one is damaged it stays empty, and so matches no data. */
int32_t checksums_read(struct checksums *checksums, const struct layer *layer, thaw_error *error);

/* Reads a whole layer. `checked_bytes` is what its checksums cover. Damage is THAW_E_CORRUPT. */
int32_t layer_verify(const struct layer *layer, bool *has_checksums, uint64_t *checked_bytes,
                     thaw_error *error);

/* Reads only the blocks that the volume uses. */
int32_t volume_verify(const struct volume *volume, thaw_error *error);

#endif
