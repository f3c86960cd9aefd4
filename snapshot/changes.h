/*
 * A volume's changed blocks as a stream: runs in rising order, then an end mark. A monitor sends
 * one for each volume when it is saved, and an export holds each volume's changes from all zeros.
 */
#ifndef SNAPSHOT_CHANGES_H
#define SNAPSHOT_CHANGES_H

#include "base/buffer.h"
#include "base/clock.h"
#include "snapshot/bitmap.h"
#include "snapshot/volume.h"

enum run_kind {
    RUN_END = 1,
    RUN_DATA = 2, /* the blocks follow */
    RUN_ZEROS = 3,
    RUN_COPY = 4, /* only among the layers of stream.h: the place of an equal block follows */
};

struct run_header {
    uint32_t kind;
    uint32_t first;
    uint32_t count;
};

/* Each moves exactly `length` bytes, or fails. */
struct sink {
    int32_t (*put)(struct sink *sink, const void *data, size_t length, thaw_error *error);
};

struct source {
    int32_t (*get)(struct source *source, void *data, size_t length, thaw_error *error);
};

/* Either end of the stream between a monitor and its caller. Short pieces travel in batches. */
struct socket_stream {
    struct sink sink;
    struct source source;
    int fd;
    deadline_t deadline;
    struct buffer batch;
};

struct socket_stream socket_stream(int fd, deadline_t deadline);
int32_t socket_stream_flush(struct socket_stream *stream, thaw_error *error);

/* Leaves the socket open. */
void socket_stream_free(struct socket_stream *stream);
#define AUTO_SOCKET_STREAM __attribute__((cleanup(socket_stream_free)))

/* Copies go through a buffer of this many blocks. */
#define COPY_BLOCKS 64U

/* NULL `data` makes it a run of zeros. */
int32_t changes_put_run(struct sink *sink, uint32_t first, uint32_t count, const void *data,
                        thaw_error *error);
int32_t changes_put_end(struct sink *sink, thaw_error *error);

/* Sends as zeros those blocks up to `end` that `marked` has, with `bit_blocks` to each bit. */
int32_t changes_put_zeros(struct sink *sink, const struct bitmap *marked, uint32_t bit_blocks,
                          uint32_t block, uint32_t end, thaw_error *error);

/* Sends every block that is not zeros. */
int32_t changes_put_volume(struct sink *sink, const struct volume *volume, thaw_error *error);

bool is_zero_block(const uint8_t *block);

/* How many blocks at the start of `data` are alike in being all zeros, or in not being. */
uint32_t leading_alike_blocks(const uint8_t *data, uint32_t count, bool *are_zeros);

#endif
