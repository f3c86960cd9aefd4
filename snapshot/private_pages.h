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
 * Sets one bit of `found` for every VOLUME_BLOCK of such a page, or fails with errno. `pagemap` is
 * /proc/self/pagemap.
 */
bool private_pages_find(int pagemap, const uint8_t *start, size_t size, struct bitmap *found);

/* Likewise, but finds every page that is mapped, shared or not. */
bool mapped_pages_find(int pagemap, const uint8_t *start, size_t size, struct bitmap *found);

/* PAGEMAP_SCAN, which older headers lack. The system-call filter needs it too. */
#define PAGEMAP_SCAN_IOCTL 0xc0606610U

#endif
