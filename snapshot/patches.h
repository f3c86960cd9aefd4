/*
 * A snapshot's later layers hold many scattered pages, and each costs a restore two mappings. One
 * that is about to be copied anyway is cheaper to read over the first layer's mapping, as a patch.
 */
#ifndef SNAPSHOT_PATCHES_H
#define SNAPSHOT_PATCHES_H

#include "snapshot/bitmap.h"
#include "snapshot/volume.h"

/* Fills the empty `mapped` with the volume's map, less some extents that lie within `written`. */
void patches_plan(const struct volume *volume, const struct bitmap *written,
                  struct extents *mapped);

/* Makes `memory`, which is mapped privately by that plan, show the volume. Fails with errno. */
bool patches_apply(const struct volume *volume, const struct extents *mapped, uint8_t *memory);

#endif
