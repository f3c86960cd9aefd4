#include "snapshot/private_pages.h"

#include <sys/ioctl.h>

#include "base/io.h"
#include "snapshot/volume.h"

#define BATCH 512

/* The layouts and bits below are Linux's, from Documentation/admin-guide/mm/pagemap.rst. */
struct scan_region {
    uint64_t start, end, categories;
};

struct scan_request {
    uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
    uint64_t inverted, required, any_of, returned;
};

_Static_assert(PAGEMAP_SCAN_IOCTL == _IOWR('f', 16, struct scan_request), "it holds the size");

#define SCAN_IS_FILE (1U << 2)
#define SCAN_IS_PRESENT (1U << 3)
#define SCAN_IS_SWAPPED (1U << 4)

#define ENTRY_IS_FILE (1ULL << 61)
#define ENTRY_IS_SWAPPED (1ULL << 62)
#define ENTRY_IS_PRESENT (1ULL << 63)

static void mark(struct bitmap *found, uint64_t offset, uint64_t end)
{
    bitmap_assign(found, (uint32_t)(offset / VOLUME_BLOCK), (uint32_t)(end / VOLUME_BLOCK), true);
}

/* Takes time by the pages in use, and needs Linux 6.7. */
static bool scan(int pagemap, const uint8_t *start, size_t size, uint64_t excluded,
                 struct bitmap *found)
{
    struct scan_region regions[BATCH];
    uintptr_t base = (uintptr_t)start;
    struct scan_request request = {
        .size = sizeof request,
        .start = base,
        .end = base + size,
        .regions = (uintptr_t)regions,
        .region_count = BATCH,
        .inverted = excluded,
        .required = excluded,
        .any_of = SCAN_IS_PRESENT | SCAN_IS_SWAPPED,
    };
    for (; request.start < request.end; request.start = request.walk_end) {
        int count = ioctl(pagemap, PAGEMAP_SCAN_IOCTL, &request);
        if (count < 0)
            return false;
        for (int i = 0; i < count; i++)
            mark(found, regions[i].start - base, regions[i].end - base);
    }
    return true;
}

/* Takes time by `size`, about a millisecond for each GiB. */
static bool read_entries(int pagemap, const uint8_t *start, size_t size, uint64_t excluded,
                         struct bitmap *found)
{
    uint64_t entries[BATCH];
    size_t page_size = (size_t)getpagesize();
    for (size_t offset = 0; offset < size;) {
        size_t count = MIN(BATCH, (size - offset) / page_size);
        uint64_t position = (uintptr_t)(start + offset) / page_size * sizeof entries[0];
        if (!io_read_at(pagemap, entries, count * sizeof entries[0], position))
            return false;
        for (size_t i = 0; i < count; i++, offset += page_size) {
            if ((entries[i] & (ENTRY_IS_PRESENT | ENTRY_IS_SWAPPED)) && !(entries[i] & excluded))
                mark(found, offset, offset + page_size);
        }
    }
    return true;
}

bool private_pages_find(int pagemap, const uint8_t *start, size_t size, struct bitmap *found)
{
    return scan(pagemap, start, size, SCAN_IS_FILE, found) ||
           read_entries(pagemap, start, size, ENTRY_IS_FILE, found);
}

bool mapped_pages_find(int pagemap, const uint8_t *start, size_t size, struct bitmap *found)
{
    return scan(pagemap, start, size, 0, found) || read_entries(pagemap, start, size, 0, found);
}
