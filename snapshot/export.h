/* One self-contained, compressed file that holds a snapshot or an image, and names no file. */
#ifndef SNAPSHOT_EXPORT_H
#define SNAPSHOT_EXPORT_H

#include "snapshot/commit.h"
#include "snapshot/manifest.h"

#define EXPORT_VERSION 1

/* Refuses data that does not match its checksums. */
int32_t export_write(const struct manifest *manifest, int fd, thaw_error *error);

/* Fills an empty manifest, which needs closing even after a failure, with layers in `layers`. */
int32_t export_read(struct manifest *manifest, int fd, struct layer_directory *layers,
                    thaw_error *error);

#endif
