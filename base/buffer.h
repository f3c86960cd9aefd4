/* A queue of bytes. Its users bound its size, so running out of memory ends the gateway. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include <stddef.h>
#include <stdint.h>

struct buffer {
    uint8_t *memory;
    size_t capacity;
    uint8_t *data;
    size_t length;
};

/* Returns room for `length` more bytes. Add what was used of it to the buffer's length. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t length);
void buffer_add(struct buffer *buffer, const void *data, size_t length);
void buffer_add_text(struct buffer *buffer, const char *text);
__attribute__((format(printf, 2, 3))) void buffer_print(struct buffer *buffer, const char *format,
                                                        ...);
void buffer_consume(struct buffer *buffer, size_t length);
void buffer_free(struct buffer *buffer);

/* Zeroed memory, on the same terms. */
void *allocate(size_t size);

#endif
