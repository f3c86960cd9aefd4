#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

#define SMALLEST_CAPACITY 128

void (*buffer_failure_handler)(void);

static void give_up(struct buffer *buffer)
{
    if (buffer_failure_handler)
        buffer_failure_handler();
    buffer->failed = true;
}

/* There is always one byte to spare, for buffer_text. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t length)
{
    size_t start = buffer->memory ? (size_t)(buffer->data - buffer->memory) : 0;
    if (buffer->failed)
        return NULL;
    /* Moving only when at least as much was consumed keeps a long queue's cost linear. */
    if (start > 0 && start >= buffer->length &&
        start + buffer->length + length >= buffer->capacity) {
        buffer->data = memmove(buffer->memory, buffer->data, buffer->length);
        start = 0;
    }
    size_t end = start + buffer->length;
    if (end + length >= buffer->capacity) {
        size_t capacity = MAX(end + length + 1, 2 * end + SMALLEST_CAPACITY);
        uint8_t *memory = realloc(buffer->memory, capacity);
        if (!memory) {
            give_up(buffer);
            return NULL;
        }
        buffer->memory = memory;
        buffer->capacity = capacity;
        buffer->data = memory + start;
    }
    return buffer->data + buffer->length;
}

void buffer_add(struct buffer *buffer, const void *data, size_t length)
{
    uint8_t *room = data && length > 0 ? buffer_reserve(buffer, length) : NULL;
    if (!room)
        return;
    memcpy(room, data, length);
    buffer->length += length;
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_print(struct buffer *buffer, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        give_up(buffer);
        return;
    }
    buffer_add(buffer, text, (size_t)length);
    free(text);
}

void buffer_consume(struct buffer *buffer, size_t length)
{
    buffer->length -= length;
    buffer->data = buffer->length > 0 ? buffer->data + length : buffer->memory;
}

const char *buffer_text(const struct buffer *buffer)
{
    if (!buffer->data)
        return "";
    buffer->data[buffer->length] = '\0';
    return (const char *)buffer->data;
}

char *buffer_take_text(struct buffer *buffer)
{
    char *text = NULL;
    if (buffer_reserve(buffer, 0)) {
        text = memmove(buffer->memory, buffer_text(buffer), buffer->length + 1);
        buffer->memory = NULL;
    }
    buffer_free(buffer);
    return text;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->memory);
    *buffer = (struct buffer){0};
}
