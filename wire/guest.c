#include "wire/guest.h"

#include <endian.h>
#include <string.h>
#include <sys/socket.h>

#include "base/util.h"

/* Enough for a usual request or a run of short frames, and small, as each page costs a fault. */
#define READ_AHEAD 1024

static void store_word(uint8_t *place, size_t value)
{
    uint32_t word = htole32((uint32_t)value);
    memcpy(place, &word, sizeof word);
}

static uint32_t load_word(const uint8_t *place)
{
    uint32_t word;
    memcpy(&word, place, sizeof word);
    return le32toh(word);
}

void guest_header(uint8_t header[GUEST_HEADER_SIZE], uint32_t type, size_t length)
{
    store_word(header, type);
    store_word(header + sizeof type, length);
}

void guest_begin(struct buffer *buffer, uint32_t type)
{
    uint8_t header[GUEST_HEADER_SIZE];
    guest_header(header, type, 0);
    buffer_add(buffer, header, sizeof header);
    buffer->open_length = sizeof header;
}

void guest_put_plain(struct buffer *buffer, const void *data, size_t length)
{
    if (!range_fits(buffer->open_length - GUEST_HEADER_SIZE, length, GUEST_FRAME_MAX))
        buffer->failed = true;
    buffer_add(buffer, data, length);
    if (buffer->failed)
        return;
    buffer->open_length += length;
    uint8_t *header = buffer->data + buffer->length - buffer->open_length;
    store_word(header + sizeof(uint32_t), buffer->open_length - GUEST_HEADER_SIZE);
}

void guest_put_bytes(struct buffer *buffer, uint32_t tag, const void *data, size_t length)
{
    uint8_t header[GUEST_HEADER_SIZE];
    guest_header(header, tag, length);
    guest_put_plain(buffer, header, sizeof header);
    guest_put_plain(buffer, data, length);
}

void guest_put_number(struct buffer *buffer, uint32_t tag, uint64_t number)
{
    uint64_t encoded = htole64(number);
    guest_put_bytes(buffer, tag, &encoded, sizeof encoded);
}

void guest_put_text(struct buffer *buffer, uint32_t tag, const char *text)
{
    if (text)
        guest_put_bytes(buffer, tag, text, strlen(text) + 1);
}

void guest_put_texts(struct buffer *buffer, uint32_t tag, const char *const *texts)
{
    for (; texts && *texts; texts++)
        guest_put_text(buffer, tag, *texts);
}

bool guest_flush(int fd, struct buffer *buffer)
{
    while (!buffer->failed && buffer->length > 0) {
        ssize_t count = send(fd, buffer->data, buffer->length, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count >= 0)
            buffer_consume(buffer, (size_t)count);
        else if (errno != EINTR)
            return errno == EAGAIN;
    }
    return !buffer->failed;
}

bool guest_split(struct guest_frame *rest, struct guest_frame *first)
{
    if (rest->length < GUEST_HEADER_SIZE)
        return false;
    uint32_t length = load_word(rest->data + sizeof first->type);
    if (length > rest->length - GUEST_HEADER_SIZE)
        return false;
    *first = (struct guest_frame){load_word(rest->data), length, rest->data + GUEST_HEADER_SIZE};
    rest->data += GUEST_HEADER_SIZE + length;
    rest->length -= GUEST_HEADER_SIZE + length;
    return true;
}

static bool well_formed(const struct guest_frame *frame)
{
    if (frame->type < GUEST_OK)
        return frame->length > 0;
    struct guest_frame rest = *frame;
    struct guest_frame field;
    while (guest_split(&rest, &field))
        continue;
    return rest.length == 0;
}

enum guest_read guest_read(int fd, struct buffer *buffer, struct guest_frame *frame)
{
    for (;;) {
        struct guest_frame held = guest_content(buffer);
        if (guest_split(&held, frame)) {
            if (!well_formed(frame))
                return GUEST_READ_BAD;
            buffer_consume(buffer, GUEST_HEADER_SIZE + frame->length);
            return GUEST_READ_FRAME;
        }
        size_t wanted = READ_AHEAD;
        if (held.length >= GUEST_HEADER_SIZE) {
            uint32_t length = load_word(held.data + sizeof frame->type);
            if (length > GUEST_FRAME_MAX)
                return GUEST_READ_BAD;
            /* With the next header, a stream costs one call for each frame. */
            wanted = length + 2 * GUEST_HEADER_SIZE - held.length;
        }
        uint8_t *room = buffer_reserve(buffer, wanted);
        if (!room)
            return GUEST_READ_BAD;
        ssize_t count = recv(fd, room, wanted, MSG_DONTWAIT);
        if (count > 0)
            buffer->length += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count < 0 && errno == EAGAIN ? GUEST_READ_WAIT : GUEST_READ_CLOSED;
    }
}

bool guest_frame_waits(const struct buffer *buffer)
{
    struct guest_frame held = guest_content(buffer);
    struct guest_frame frame;
    return guest_split(&held, &frame);
}

bool guest_field(const struct guest_frame *frame, uint32_t tag, struct guest_frame *field)
{
    for (struct guest_frame rest = *frame; guest_split(&rest, field);) {
        if (field->type == tag)
            return true;
    }
    return false;
}

uint64_t guest_number(const struct guest_frame *frame, uint32_t tag)
{
    struct guest_frame field;
    uint64_t encoded = 0;
    if (guest_field(frame, tag, &field) && field.length == sizeof encoded)
        memcpy(&encoded, field.data, sizeof encoded);
    return le64toh(encoded);
}

static bool is_text(const struct guest_frame *field)
{
    return field->length > 0 && field->data[field->length - 1] == '\0';
}

const char *guest_text(const struct guest_frame *frame, uint32_t tag)
{
    struct guest_frame field;
    return guest_field(frame, tag, &field) && is_text(&field) ? (const char *)field.data : NULL;
}

const char **guest_texts(const struct guest_frame *frame, uint32_t tag)
{
    struct guest_frame field;
    size_t count = 0;
    for (struct guest_frame rest = *frame; guest_split(&rest, &field);)
        count += field.type == tag;
    const char **texts = calloc(count + 1, sizeof *texts);
    count = 0;
    for (struct guest_frame rest = *frame; texts && guest_split(&rest, &field);) {
        if (field.type == tag && is_text(&field))
            texts[count++] = (const char *)field.data;
    }
    return texts;
}

bool guest_unknown_field(const struct guest_frame *frame, uint32_t *tag)
{
    struct guest_frame field;
    for (struct guest_frame rest = *frame; guest_split(&rest, &field);) {
        *tag = field.type;
        if (field.type >= TAG_FIRST_UNKNOWN && field.type < TAG_FIRST_OPTIONAL)
            return true;
    }
    return false;
}
