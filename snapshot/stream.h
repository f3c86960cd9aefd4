/*
 * The layers of a snapshot on their way to another store. Each arrives as it was, under its own id,
 * so a later stream can leave it out. docs/snapshots.md gives the format.
 */
#ifndef SNAPSHOT_STREAM_H
#define SNAPSHOT_STREAM_H

#include "snapshot/commit.h"
#include "snapshot/manifest.h"

#define STREAM_LAYERS_MAX (VOLUMES_MAX * VOLUME_LAYERS_MAX)

enum {
    LAYER_IS_SENT = 1 << 0,
    LAYER_HAS_CHECKSUMS = 1 << 1,
};

/* What a stream says of a layer before any blocks. The last two are those of its trailer. */
struct layer_note {
    uint32_t flags; /* LAYER_ */
    uint32_t checksum_count;
    uint32_t table_crc;
};

struct stream_layer {
    struct layer *layer; /* in the manifest */
    struct layer_note note;
};

/* All layers of a manifest, volume after volume. */
struct stream_layers {
    uint32_t count;
    struct stream_layer items[STREAM_LAYERS_MAX];
};

/* Describes an open layer, as one that is not sent. */
int32_t layer_describe(const struct layer *layer, struct layer_note *note, thaw_error *error);

/* Whether an open layer is the one that the stream means. */
bool stream_layer_is(const struct stream_layer *meant, const struct layer *layer);

/* Where its blocks end, and its checksums start. */
uint32_t stream_layer_data_end(const struct stream_layer *item);

/* Lists and describes the manifest's open layers. The caller then marks those to be sent. */
int32_t stream_plan(struct stream_layers *list, struct manifest *manifest, thaw_error *error);
int32_t stream_put(struct sink *sink, const struct stream_layers *list, thaw_error *error);

/* Lists the layers of a manifest that was just decoded, and reads and checks their notes. */
int32_t stream_get_notes(struct source *source, struct stream_layers *list,
                         struct manifest *manifest, thaw_error *error);

/*
 * Writes the layers that follow into `layers`. Those that the caller has opened meanwhile are kept
 * as they are, and all that are not sent must be among them.
 */
int32_t stream_get_layers(struct source *source, struct stream_layers *list,
                          struct layer_directory *layers, thaw_error *error);

#endif
