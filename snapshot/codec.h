/* The encoding of saved state. Numbers are little-endian, as every supported host is. */
#ifndef SNAPSHOT_CODEC_H
#define SNAPSHOT_CODEC_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/util.h"

void encode_u32(struct buffer *encoder, uint32_t value);
void encode_u64(struct buffer *encoder, uint64_t value);
void encode_bytes(struct buffer *encoder, const void *data, size_t length);

/* Failures stick, as a buffer's do, and every later value reads as 0. */
struct decoder {
    const uint8_t *data;
    size_t length;
    bool failed;
};

uint32_t decode_u32(struct decoder *decoder);
uint64_t decode_u64(struct decoder *decoder);
struct decoder decode_bytes(struct decoder *decoder);

/*
 * One list of fields yields a struct and its encoding, so none can be left unsaved:
 *
 *     #define LAMP_FIELDS(FIELD) FIELD(uint32_t, brightness, ) FIELD(uint8_t, colour, [3])
 *     STATE_STRUCT(lamp_state, LAMP_FIELDS);
 *     STATE_LAYOUT(lamp_state, LAMP_FIELDS);    // defines lamp_state_layout
 *
 * Whatever an older snapshot lacks loads as zeros. So a later release may append fields and
 * lengthen arrays, if zero means "as before", but may never reorder or remove them.
 */
struct state_field {
    uint32_t offset;
    uint32_t size;
};

struct state_layout {
    const char *name;
    const struct state_field *fields;
    uint32_t field_count;
};

#define STATE_MEMBER(type, name, dimensions) type name dimensions;
#define STATE_STRUCT(name, FIELDS)                                                                 \
    struct name {                                                                                  \
        FIELDS(STATE_MEMBER)                                                                       \
    }

/* A file has one layout at most, so the struct's short name cannot clash. */
#define STATE_FIELD(type, name, dimensions) {offsetof(laid_out, name), sizeof(type dimensions)},
#define STATE_LAYOUT(name, FIELDS)                                                                 \
    typedef struct name laid_out;                                                                  \
    static const struct state_field name##_fields[] = {FIELDS(STATE_FIELD)};                       \
    static const struct state_layout name##_layout = {#name, name##_fields, COUNT_OF(name##_fields)}

void encode_state(struct buffer *encoder, const struct state_layout *layout, const void *state);
int32_t decode_state(struct decoder *decoder, const struct state_layout *layout, void *state,
                     thaw_error *error);

#endif
