/* Turns a volume and its changes into the next volume, with one new layer at most. */
#ifndef SNAPSHOT_COMMIT_H
#define SNAPSHOT_COMMIT_H

#include "snapshot/changes.h"

/* Where layers are kept. */
struct layer_directory {
    /* Makes an empty file for `layer`, open for reading and writing. */
    int32_t (*create)(struct layer_directory *layers, struct layer *layer, thaw_error *error);
    /* Makes a new layer read-only, so that its descriptor is safe to give to a monitor. */
    int32_t (*seal)(struct layer_directory *layers, struct layer *layer, thaw_error *error);
    /* Takes in an existing layer without copying it, or returns false. */
    bool (*adopt)(struct layer_directory *layers, const struct layer *layer);
    uint64_t written_bytes;
};

/*
 * Fills the empty volume `next`, which needs closing even after a failure. The changes are not
 * trusted, and may be NULL for none. Older layers are merged into the new one when they cannot be
 * adopted, are mostly dead or are too many, and so are scraps that would pass `extents_max`.
 */
int32_t volume_commit(struct volume *next, const struct volume *base, struct source *changes,
                      uint32_t extents_max, struct layer_directory *layers, thaw_error *error);

#endif
