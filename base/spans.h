/* Scattered bytes that are consumed from the front, as a virtqueue hands them over. */
#ifndef BASE_SPANS_H
#define BASE_SPANS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

struct spans {
    struct iovec *parts;
    int count;
    size_t length;
};

/* Drops bytes from the front, or keeps only the first `length`. */
void spans_skip(struct spans *spans, size_t length);
void spans_truncate(struct spans *spans, size_t length);

/* Moves the first `length` bytes, which must exist, to `parts`, which has room for as many. */
struct spans spans_split(struct spans *spans, size_t length, struct iovec *parts);

/* These consume `length` bytes, and return false, doing nothing, if there are fewer. */
bool spans_get(struct spans *spans, void *data, size_t length);
bool spans_put(struct spans *spans, const void *data, size_t length);
bool spans_put_zeros(struct spans *spans, size_t length);

/* These consume `length` bytes, or set errno. What lies past the file's end reads as zeros. */
bool spans_read_file(struct spans *spans, size_t length, int fd, uint64_t offset);
bool spans_write_file(struct spans *spans, size_t length, int fd, uint64_t offset);

#endif
