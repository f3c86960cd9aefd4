/* Layers, streams and files that live in memory. */
#pragma once

#include "snapshot/export.h"
#include "tests/support/require.h"

struct test_layers {
    struct layer_directory base;
    uint64_t refused_id;  /* a layer that cannot be adopted */
    uint32_t layer_count; /* how many were made or adopted */
};

struct test_layers test_layers(void);

/* What is put in comes out again. Free `bytes.data` when done. */
struct tape {
    struct sink sink;
    struct source source;
    struct buffer bytes;
    size_t position;
};

struct tape blank_tape(void);

/* Adds a run of blocks that are full of `byte`. */
void tape_put_blocks(struct tape *tape, uint32_t first, uint32_t count, uint8_t byte);

/* Ends the tape's stream, makes `volume` the next one, and frees the tape. */
void commit_tape(struct volume *volume, struct tape *tape);

int file_holding(const void *data, size_t length);

/* The caller frees it. */
uint8_t *contents_of(int fd, size_t *length);

/* Makes a state file's length and checksum fit its body, whatever that is. */
void mend_state_file(uint8_t *file, size_t length);

/* An export file around any contents. */
int export_holding(const void *contents, size_t length);
int stream_holding(const void *contents, size_t length);

/* Writes to the end of the tape, and reads from its position, a few bytes at a time. */
struct byte_stream tape_stream(struct tape *tape);

/* Checks all that the readers of a volume rely on. */
void require_sound_volume(const struct volume *volume, uint32_t extents_max);

/* Whether the block holds nothing but `byte`. */
bool block_is(const struct volume *volume, uint32_t block, uint8_t byte);

uint32_t count_open_files(void);
