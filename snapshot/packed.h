/* The frame of an export or a stream: a magic word, a version, and then one gzip stream. */
#ifndef SNAPSHOT_PACKED_H
#define SNAPSHOT_PACKED_H

#include "snapshot/changes.h"

/* Where the bytes come from, or go. Only one of the two functions is used. */
struct byte_stream {
    thaw_read_fn read;
    thaw_write_fn write;
    void *context;
};

struct packed;

/* What these two open needs closing even after a failure. */
int32_t packed_create(struct packed **packed, struct byte_stream to, uint32_t version,
                      bool compresses, thaw_error *error);
int32_t packed_open(struct packed **packed, struct byte_stream from, uint32_t *version,
                    thaw_error *error);

struct sink *packed_sink(struct packed *packed);
struct source *packed_source(struct packed *packed);

/* Writes the rest, and the checksum of it all. */
int32_t packed_finish(struct packed *packed, thaw_error *error);

/* Nothing that was read can be relied on until this has found the checksum, and then the end. */
int32_t packed_check_end(struct packed *packed, thaw_error *error);

void packed_close(struct packed **packed);
#define AUTO_CLOSE_PACKED __attribute__((cleanup(packed_close)))

#endif
