/* Guest memory in use: one private mapping, made of a volume's layers. */
#ifndef SNAPSHOT_MEMORY_H
#define SNAPSHOT_MEMORY_H

#include "snapshot/bitmap.h"
#include "snapshot/changes.h"
#include "snapshot/manifest.h"

/* The guest sees the first `low_size` bytes at one address, and any more at another. */
struct memory_layout {
    uint64_t low_address;
    uint64_t low_size;
    uint64_t high_address;
};

struct memory {
    uint8_t *room; /* the mapping, with its margins */
    uint8_t *host;
    uint64_t size;
    struct memory_layout layout;
    const struct volume *base; /* NULL until the first rebase */
    struct extents mapped;     /* its layers as they are mapped, which a patch may hide */
    int pagemap;
    bool has_huge_pages;
    struct bitmap private_blocks;
    /* Made private since the rebase, in case they are written. Before the first: about to be. */
    struct bitmap guessed_blocks;
    struct bitmap released_units; /* of MEMORY_UNIT: given back by the guest since the rebase */
    struct bitmap copied_units;   /* likewise: replaced by a private huge page */
};

#define UNIT_BLOCKS ((uint32_t)(MEMORY_UNIT / VOLUME_BLOCK))

/* Starts as all zeros. Takes `pagemap`, which is /proc/self/pagemap. */
int32_t memory_open(struct memory *memory, uint64_t size, const struct memory_layout *layout,
                    int pagemap, thaw_error *error);
void memory_close(struct memory *memory);

/* The one way from a guest address to a pointer. NULL unless the whole range is memory. */
void *memory_at(const struct memory *memory, uint64_t address, uint64_t length);

/* Gives the host back the whole units within a range that memory_at returned. They become zeros. */
void memory_release(struct memory *memory, const void *start, size_t length);

/* For memory that is in no layer. They are off from the first rebase on, unless this asks. */
void memory_use_huge_pages(struct memory *memory, bool is_wanted);

/* Whether no layer is mapped in it. */
bool memory_unit_is_new(const struct memory *memory, uint32_t unit);

/* Brings `private_blocks` up to date. */
int32_t memory_find_private_blocks(struct memory *memory, thaw_error *error);

/* For the rest, nothing else may be using the memory. */

/*
 * Replaces a unit with one huge page of the same content, after which no write to it faults. False
 * if the host has no such page to give, and the unit is then as it was.
 */
bool memory_copy_unit(struct memory *memory, uint32_t unit);

/* Sends what differs from the base. The memory stays as it is. */
int32_t memory_put_changes(struct memory *memory, struct sink *sink, thaw_error *error);

enum rebase_way {
    /* Frees every changed page, so that the next changes start from nothing. */
    REBASE_DROP,
    /* Overwrites a few changed pages in place, which spares the guest a fault on each. */
    REBASE_OVERWRITE,
};

/* Forgets all changes, and shows `base`. That is borrowed until the next rebase has returned. */
int32_t memory_rebase(struct memory *memory, const struct volume *base, enum rebase_way way,
                      thaw_error *error);

#endif
