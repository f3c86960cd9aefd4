#include "snapshot/codec.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied as they are");

void encode_u32(struct buffer *encoder, uint32_t value)
{
    buffer_add(encoder, &value, sizeof value);
}

void encode_u64(struct buffer *encoder, uint64_t value)
{
    buffer_add(encoder, &value, sizeof value);
}

void encode_bytes(struct buffer *encoder, const void *data, size_t length)
{
    encode_u32(encoder, (uint32_t)length);
    buffer_add(encoder, data, length);
}

static struct decoder take(struct decoder *decoder, size_t length)
{
    if (decoder->failed || !decoder->data || length > decoder->length) {
        decoder->failed = true;
        return (struct decoder){.failed = true};
    }
    struct decoder part = {.data = decoder->data, .length = length};
    decoder->data += length;
    decoder->length -= length;
    return part;
}

static uint64_t decode_number(struct decoder *decoder, size_t size)
{
    uint64_t value = 0;
    struct decoder part = take(decoder, size);
    if (!part.failed)
        memcpy(&value, part.data, size);
    return value;
}

uint32_t decode_u32(struct decoder *decoder)
{
    return (uint32_t)decode_number(decoder, sizeof(uint32_t));
}

uint64_t decode_u64(struct decoder *decoder)
{
    return decode_number(decoder, sizeof(uint64_t));
}

struct decoder decode_bytes(struct decoder *decoder)
{
    return take(decoder, decode_u32(decoder));
}

void encode_state(struct buffer *encoder, const struct state_layout *layout, const void *state)
{
    encode_bytes(encoder, layout->name, strlen(layout->name));
    encode_u32(encoder, layout->field_count);
    for (uint32_t i = 0; i < layout->field_count; i++) {
        const uint8_t *field = (const uint8_t *)state + layout->fields[i].offset;
        /* Dropping the zeros at its end makes a roomy array cost only what it holds. */
        size_t length = layout->fields[i].size;
        while (length > 0 && field[length - 1] == 0)
            length--;
        encode_bytes(encoder, field, length);
    }
}

int32_t decode_state(struct decoder *decoder, const struct state_layout *layout, void *state,
                     thaw_error *error)
{
    struct decoder name = decode_bytes(decoder);
    uint32_t saved_count = decode_u32(decoder);
    if (name.failed || name.length != strlen(layout->name) ||
        memcmp(name.data, layout->name, name.length) != 0)
        return fail(error, THAW_E_CORRUPT, "the snapshot lacks its %s", layout->name);

    bool is_newer = saved_count > layout->field_count;
    for (uint32_t i = 0; i < layout->field_count && !is_newer; i++) {
        uint8_t *field = (uint8_t *)state + layout->fields[i].offset;
        struct decoder saved = i < saved_count ? decode_bytes(decoder) : (struct decoder){0};
        is_newer = saved.length > layout->fields[i].size;
        memset(field, 0, layout->fields[i].size);
        if (saved.length > 0 && !is_newer)
            memcpy(field, saved.data, saved.length);
    }
    if (decoder->failed)
        return fail(error, THAW_E_CORRUPT, "the snapshot's %s is cut short", layout->name);
    if (is_newer)
        return fail(error, THAW_E_INCOMPATIBLE, "the snapshot's %s needs a newer thaw",
                    layout->name);
    return THAW_OK;
}
