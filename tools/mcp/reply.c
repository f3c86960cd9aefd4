#include "tools/mcp/reply.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <sys/param.h>

#include "tools/common/command.h"

#define MAX_IMAGES 8
#define MAX_CHARACTER_BYTES 4

uint64_t reply_limit = 32 << 10;

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

size_t whole_characters(const char *text, size_t length)
{
    for (size_t back = 1; back <= MIN(length, MAX_CHARACTER_BYTES - 1); back++) {
        uint8_t byte = (uint8_t)text[length - back];
        size_t needed = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc0 ? 2 : 1;
        if (!continues_character((char)byte))
            return needed > back ? length - back : length;
    }
    return length;
}

static void keep_last(struct byte_buffer *buffer, size_t length)
{
    if (buffer->length > length) {
        memmove(buffer->bytes, buffer->bytes + buffer->length - length, length);
        buffer->length = length;
    }
}

void reply_add(struct reply *reply, const void *text, size_t length)
{
    if (!length)
        return;
    size_t first = MIN(length, reply_limit / 2 - reply->head.length);
    reply->length += length;
    byte_buffer_add(&reply->head, text, first);
    byte_buffer_add(&reply->tail, (const char *)text + first, length - first);
    if (reply->tail.length > 2 * reply_limit)
        keep_last(&reply->tail, reply_limit - reply->head.length);
}

static void end_line(struct byte_buffer *text)
{
    if (text->length && text->bytes[text->length - 1] != '\n')
        byte_buffer_add(text, "\n", 1);
}

void reply_add_line(struct reply *reply, const void *text, size_t length)
{
    const struct byte_buffer *last = reply->tail.length ? &reply->tail : &reply->head;
    reply_add(reply, "\n", last->length && last->bytes[last->length - 1] != '\n');
    reply_add(reply, text, length);
}

void reply_note(struct reply *reply, const char *format, ...)
{
    char note[THAW_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    end_line(&reply->notes);
    byte_buffer_add(&reply->notes, "[", 1);
    byte_buffer_add(&reply->notes, note, strlen(note));
    byte_buffer_add(&reply->notes, "]", 1);
}

void reply_add_image(struct reply *reply, const char *mime, const void *data, size_t length)
{
    if (length > MAX_IMAGE_BYTES || json_array_size(reply->images) == MAX_IMAGES) {
        reply->images_left_out++;
        return;
    }
    if (!reply->images)
        reply->images = allocated(json_array());
    json_array_append_new(reply->images, json_pack("{s:s, s:s, s:o}", "type", "image", "mimeType",
                                                   mime, "data", json_base64(data, length)));
}

static void join_head_and_tail(struct reply *reply)
{
    struct byte_buffer *text = &reply->head, *tail = &reply->tail;
    if (reply->length > reply_limit) {
        keep_last(tail, reply_limit - text->length);
        for (int i = 1; i < MAX_CHARACTER_BYTES && continues_character(tail->bytes[0]); i++)
            keep_last(tail, tail->length - 1);
        text->length = whole_characters(text->bytes, text->length);
        char note[128];
        snprintf(note, sizeof note, "\n[output cut: %" PRIu64 " of %" PRIu64 " bytes left out]\n",
                 reply->length - text->length - tail->length, reply->length);
        byte_buffer_add(text, note, strlen(note));
    }
    byte_buffer_add(text, tail->bytes, tail->length);
}

json_t *reply_finish(struct reply *reply)
{
    if (reply->images_left_out)
        reply_note(reply, "images left out: %u; a reply holds %d, of up to %s each",
                   reply->images_left_out, MAX_IMAGES, size_text(MAX_IMAGE_BYTES).text);
    if (!reply->length && !reply->notes.length && !reply->images)
        reply_note(reply, "no output");
    struct byte_buffer *text = &reply->head;
    join_head_and_tail(reply);
    if (reply->notes.length)
        end_line(text);
    byte_buffer_add(text, reply->notes.bytes, reply->notes.length);

    json_t *content = reply->images ? reply->images : json_array();
    if (text->length)
        json_array_insert_new(content, 0,
                              json_pack("{s:s, s:o}", "type", "text", "text",
                                        json_from_bytes(text->bytes, text->length)));
    byte_buffer_clear(&reply->head);
    byte_buffer_clear(&reply->tail);
    byte_buffer_clear(&reply->notes);
    return content;
}
