/* A set of small numbers that costs memory only where it is used. */
#ifndef SNAPSHOT_BITMAP_H
#define SNAPSHOT_BITMAP_H

#include <stdbool.h>
#include <stdint.h>

struct bitmap {
    uint64_t *words;
    uint32_t size;
    uint32_t used; /* no bit from here on is set */
};

bool bitmap_open(struct bitmap *bitmap, uint32_t size);
void bitmap_close(struct bitmap *bitmap);
void bitmap_clear(struct bitmap *bitmap);
bool bitmap_has(const struct bitmap *bitmap, uint32_t bit);

uint32_t bitmap_count(const struct bitmap *bitmap, uint32_t first, uint32_t end);

/* Returns how many bits changed. */
uint32_t bitmap_assign(struct bitmap *bitmap, uint32_t first, uint32_t end, bool value);

/* The first bit after `first` that differs from it, or `end`. */
uint32_t bitmap_run_end(const struct bitmap *bitmap, uint32_t first, uint32_t end);

#endif
