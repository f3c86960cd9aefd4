/* A queue of bytes that grows as needed. All zeros is an empty one. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct buffer {
    uint8_t *data; /* NULL until something has been added */
    size_t length;
    size_t open_length; /* for a writer of frames: of the one at the end that it is building */
    bool failed;        /* memory ran out. That sticks, so one check at the end will do. */
    uint8_t *memory;
    size_t capacity;
};

#define AUTO_BUFFER __attribute__((cleanup(buffer_free)))

/* Called when memory runs out. Only memory_exit_on_failure sets it, so the library has none. */
extern void (*buffer_failure_handler)(void);

/* Returns room for `length` more bytes, or NULL. Add what was used of it to the buffer's length. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t length);
void buffer_add(struct buffer *buffer, const void *data, size_t length);
void buffer_add_text(struct buffer *buffer, const char *text);
__attribute__((format(printf, 2, 3))) void buffer_print(struct buffer *buffer, const char *format,
                                                        ...);

/* Drops bytes from the front. They stay where they are until more are added. */
void buffer_consume(struct buffer *buffer, size_t length);

/* The content with a NUL after it, good until the buffer changes. */
const char *buffer_text(const struct buffer *buffer);

/* The same for the caller to free, or NULL after a failure. It leaves the buffer empty. */
char *buffer_take_text(struct buffer *buffer);
void buffer_free(struct buffer *buffer);

#endif
