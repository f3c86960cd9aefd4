/* What the property tests of disks and of memory share. */
#pragma once

#include "tests/support/volumes.h"

static inline uint32_t random_below(uint64_t limit)
{
    return (uint32_t)((uint64_t)random() % limit);
}

/* Mostly short, and now and then anything up to `limit`. */
static inline uint32_t random_length(uint64_t limit)
{
    uint64_t most = limit >> random_below(12);
    return 1 + random_below(MAX(1, most));
}

/* Never zeros, and different for each call and each place. */
void fill_with_news(uint8_t *data, size_t length);

struct history {
    uint32_t extents_max;
    uint32_t commits;
    uint32_t merges;
    uint64_t changed_bytes;
    uint64_t written_bytes;
};

/*
 * Commits the changes on the tape, which it frees, and checks that the result equals `model` and
 * keeps every bound. At most `changed_blocks` have been written since `base`.
 */
struct volume commit_and_check(const struct volume *base, struct tape *changes,
                               const uint8_t *model, uint64_t changed_blocks,
                               struct history *history);
