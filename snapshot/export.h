/*
 * A snapshot or an image as bytes for another store. An export of version 1 is self-contained, and
 * names no layer. One of version 2, a stream, carries some or all of the layers as they are.
 */
#ifndef SNAPSHOT_EXPORT_H
#define SNAPSHOT_EXPORT_H

#include "snapshot/packed.h"
#include "snapshot/stream.h"

#define EXPORT_VERSION 1
#define STREAM_VERSION 2

/* Both refuse data that does not match its checksums, before they write anything. */
int32_t export_write(const struct manifest *manifest, int fd, thaw_error *error);
int32_t export_write_stream(const struct manifest *manifest, const struct stream_layers *list,
                            struct byte_stream to, bool compresses, thaw_error *error);

/* An export of either version that is being read. */
struct export_reader {
    struct packed *packed;
    uint32_t version;
    struct manifest *manifest;
    struct stream_layers list; /* empty in version 1 */
};

/* Reads as far as the state, into an empty manifest. Both need closing even after a failure. */
int32_t export_open(struct export_reader *reader, struct byte_stream from,
                    struct manifest *manifest, thaw_error *error);

/* Refuses one that leaves layers out, and gives the rest new ids, so that it can share none. */
int32_t export_isolate(struct export_reader *reader, thaw_error *error);

/* Gives the manifest its layers, in `layers`, and checks all that was read. */
int32_t export_read_rest(struct export_reader *reader, struct layer_directory *layers,
                         thaw_error *error);

void export_close(struct export_reader *reader);
#define AUTO_CLOSE_EXPORT __attribute__((cleanup(export_close)))

/* All three steps, for a file. */
int32_t export_read(struct manifest *manifest, int fd, struct layer_directory *layers,
                    thaw_error *error);

#endif
