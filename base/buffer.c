#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

#define FIRST_CAPACITY 256

void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

uint8_t *buffer_reserve(struct buffer *buffer, size_t length)
{
    size_t needed = buffer->length + length;
    if (buffer->memory && (size_t)(buffer->data - buffer->memory) + needed <= buffer->capacity)
        return buffer->data + buffer->length;
    if (buffer->memory)
        memmove(buffer->memory, buffer->data, buffer->length);
    /* With as much room again as is held, moving stays rare. */
    if (!buffer->memory || needed + buffer->length > buffer->capacity) {
        buffer->capacity = MAX(needed + buffer->length, FIRST_CAPACITY);
        uint8_t *grown = realloc(buffer->memory, buffer->capacity);
        if (!grown)
            abort();
        buffer->memory = grown;
    }
    buffer->data = buffer->memory;
    return buffer->data + buffer->length;
}

void buffer_add(struct buffer *buffer, const void *data, size_t length)
{
    if (length == 0)
        return;
    memcpy(buffer_reserve(buffer, length), data, length);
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
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    va_end(arguments);
    buffer_add_text(buffer, text);
    free(text);
}

void buffer_consume(struct buffer *buffer, size_t length)
{
    buffer->length -= length;
    buffer->data = buffer->length ? buffer->data + length : buffer->memory;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->memory);
    *buffer = (struct buffer){0};
}
