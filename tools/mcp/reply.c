#include "tools/mcp/reply.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/utf8.h"
#include "tools/common/command.h"

#define MAX_IMAGES 8

static void keep_last(struct buffer *buffer, size_t length)
{
    if (buffer->length > length)
        buffer_consume(buffer, buffer->length - length);
}

void reply_add(struct reply *reply, const void *text, size_t length)
{
    if (!length)
        return;
    size_t first = MIN(length, reply->limit / 2 - reply->head.length);
    reply->length += length;
    buffer_add(&reply->head, text, first);
    buffer_add(&reply->tail, (const char *)text + first, length - first);
    if (reply->tail.length > 2 * reply->limit)
        keep_last(&reply->tail, reply->limit - reply->head.length);
}

static void end_line(struct buffer *text)
{
    if (text->length && text->data[text->length - 1] != '\n')
        buffer_add(text, "\n", 1);
}

void reply_add_line(struct reply *reply, const void *text, size_t length)
{
    const struct buffer *last = reply->tail.length ? &reply->tail : &reply->head;
    reply_add(reply, "\n", last->length && last->data[last->length - 1] != '\n');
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
    buffer_print(&reply->notes, "[%s]", note);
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
    struct buffer *text = &reply->head, *tail = &reply->tail;
    if (reply->length > reply->limit) {
        keep_last(tail, reply->limit - text->length);
        for (int i = 1; i < UTF8_BYTES_MAX && utf8_is_continuation(tail->data[0]); i++)
            keep_last(tail, tail->length - 1);
        text->length = utf8_whole_length(buffer_text(text), text->length);
        buffer_print(text, "\n[output cut: %" PRIu64 " of %" PRIu64 " bytes left out]\n",
                     reply->length - text->length - tail->length, reply->length);
    }
    buffer_add(text, tail->data, tail->length);
}

json_t *reply_finish(struct reply *reply)
{
    if (reply->images_left_out)
        reply_note(reply, "images left out: %u; a reply holds %d, of up to %s each",
                   reply->images_left_out, MAX_IMAGES, size_text(MAX_IMAGE_BYTES).text);
    if (!reply->length && !reply->notes.length && !reply->images)
        reply_note(reply, "no output");
    struct buffer *text = &reply->head;
    join_head_and_tail(reply);
    if (reply->notes.length)
        end_line(text);
    buffer_add(text, reply->notes.data, reply->notes.length);

    json_t *content = reply->images ? reply->images : json_array();
    if (text->length)
        json_array_insert_new(content, 0,
                              json_pack("{s:s, s:o}", "type", "text", "text",
                                        json_from_bytes(buffer_text(text), text->length)));
    buffer_free(&reply->head);
    buffer_free(&reply->tail);
    buffer_free(&reply->notes);
    return content;
}
