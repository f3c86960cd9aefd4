#include "snapshot/bitmap.h"

#include <sys/mman.h>

#include "base/util.h"

#define WORD_BITS 64U

static size_t bytes_for(uint32_t bits)
{
    return (bits / WORD_BITS + 1) * sizeof(uint64_t);
}

bool bitmap_open(struct bitmap *bitmap, uint32_t size)
{
    void *words = mmap(NULL, bytes_for(size), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *bitmap = (struct bitmap){.words = words == MAP_FAILED ? NULL : words, .size = size};
    return bitmap->words != NULL;
}

void bitmap_close(struct bitmap *bitmap)
{
    if (bitmap->words)
        munmap(bitmap->words, bytes_for(bitmap->size));
    *bitmap = (struct bitmap){0};
}

void bitmap_clear(struct bitmap *bitmap)
{
    if (bitmap->used > 0)
        madvise(bitmap->words, bytes_for(bitmap->used), MADV_DONTNEED);
    bitmap->used = 0;
}

bool bitmap_has(const struct bitmap *bitmap, uint32_t bit)
{
    return bit < bitmap->used && (bitmap->words[bit / WORD_BITS] >> (bit % WORD_BITS) & 1);
}

uint32_t bitmap_assign(struct bitmap *bitmap, uint32_t first, uint32_t end, bool value)
{
    uint32_t changed = 0;
    if (value)
        bitmap->used = MAX(bitmap->used, end);
    end = MIN(end, bitmap->used);
    for (uint32_t step; first < end; first += step) {
        step = MIN(end - first, WORD_BITS - first % WORD_BITS);
        uint64_t mask = UINT64_MAX >> (WORD_BITS - step) << (first % WORD_BITS);
        uint64_t *word = &bitmap->words[first / WORD_BITS];
        uint64_t flips = (value ? ~*word : *word) & mask;
        if (flips) /* a needless write would cost a page */
            *word ^= flips;
        changed += (uint32_t)__builtin_popcountll(flips);
    }
    return changed;
}

uint32_t bitmap_run_end(const struct bitmap *bitmap, uint32_t first, uint32_t end)
{
    bool value = bitmap_has(bitmap, first);
    uint32_t limit = MIN(end, bitmap->used);
    for (uint32_t bit = first; bit < limit; bit += WORD_BITS - bit % WORD_BITS) {
        uint64_t word = bitmap->words[bit / WORD_BITS];
        uint64_t different = (value ? ~word : word) >> (bit % WORD_BITS);
        if (different)
            return MIN(end, bit + (uint32_t)__builtin_ctzll(different));
    }
    return value ? limit : end;
}

uint32_t bitmap_count(const struct bitmap *bitmap, uint32_t first, uint32_t end)
{
    uint32_t count = 0;
    for (uint32_t run_end; first < end; first = run_end) {
        run_end = bitmap_run_end(bitmap, first, end);
        count += bitmap_has(bitmap, first) ? run_end - first : 0;
    }
    return count;
}
