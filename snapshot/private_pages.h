/*
 * Finds the pages of a MAP_PRIVATE mapping that this process holds its own copy of. Those are the
 * changed ones, whether a vCPU, a device or KVM wrote them, so nothing has to track writes.
 */
#ifndef SNAPSHOT_PRIVATE_PAGES_H
#define SNAPSHOT_PRIVATE_PAGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "snapshot/bitmap.h"

/*
 * Each sets one bit of `found` for every VOLUME_BLOCK of such a page, or fails with errno.
 * `pagemap` is /proc/self/pagemap.
 */

/* Takes time by the pages in use, and needs Linux 6.7. */
bool private_pages_scan(int pagemap, const uint8_t *start, size_t size, struct bitmap *found);

/* Likewise, but finds every page that is mapped, shared or not. */
bool mapped_pages_scan(int pagemap, const uint8_t *start, size_t size, struct bitmap *found);

/* Takes time by `size`, about a millisecond for each GiB. */
bool private_pages_read(int pagemap, const uint8_t *start, size_t size, struct bitmap *found);

/* PAGEMAP_SCAN, which older headers lack. The system-call filter needs it too. */
#define PAGEMAP_SCAN_IOCTL 0xc0606610U

#endif
