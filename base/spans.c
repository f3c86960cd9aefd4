#include "base/spans.h"

#include <string.h>

#include "base/util.h"

/* Consumes up to `*length` adjacent bytes, and says how many. */
static void *take_piece(struct spans *spans, size_t *length)
{
    struct iovec *part = spans->parts;
    void *piece = part->iov_base;
    *length = MIN(*length, part->iov_len);
    part->iov_base = (char *)piece + *length;
    part->iov_len -= *length;
    spans->length -= *length;
    if (part->iov_len == 0) {
        spans->parts++;
        spans->count--;
    }
    return piece;
}

void spans_skip(struct spans *spans, size_t length)
{
    for (size_t left = MIN(length, spans->length), step; left > 0; left -= step) {
        step = left;
        take_piece(spans, &step);
    }
}

void spans_truncate(struct spans *spans, size_t length)
{
    while (spans->length > length) {
        struct iovec *last = &spans->parts[spans->count - 1];
        size_t cut = MIN(last->iov_len, spans->length - length);
        last->iov_len -= cut;
        spans->length -= cut;
        if (last->iov_len == 0)
            spans->count--;
    }
}

struct spans spans_split(struct spans *spans, size_t length, struct iovec *parts)
{
    struct spans front = {.parts = parts, .length = length};
    for (size_t left = length, step; left > 0; left -= step) {
        step = left;
        void *piece = take_piece(spans, &step);
        if (step > 0)
            parts[front.count++] = (struct iovec){.iov_base = piece, .iov_len = step};
    }
    return front;
}

bool spans_get(struct spans *spans, void *data, size_t length)
{
    if (length > spans->length)
        return false;
    for (size_t done = 0, step; done < length; done += step) {
        step = length - done;
        const void *piece = take_piece(spans, &step);
        memcpy((char *)data + done, piece, step);
    }
    return true;
}

bool spans_put(struct spans *spans, const void *data, size_t length)
{
    if (length > spans->length)
        return false;
    for (size_t done = 0, step; done < length; done += step) {
        step = length - done;
        void *piece = take_piece(spans, &step);
        if (data)
            memcpy(piece, (const char *)data + done, step);
        else
            memset(piece, 0, step);
    }
    return true;
}

bool spans_put_zeros(struct spans *spans, size_t length)
{
    return spans_put(spans, NULL, length);
}

typedef ssize_t file_call(int fd, const struct iovec *parts, int count, off_t offset);

/* One call on the first `length` bytes, for which the part that straddles them is cut short. */
static ssize_t call_on_front(file_call *call, struct spans *spans, size_t length, int fd,
                             uint64_t offset)
{
    int last = 0;
    for (; spans->parts[last].iov_len < length; last++)
        length -= spans->parts[last].iov_len;
    size_t whole = spans->parts[last].iov_len;
    spans->parts[last].iov_len = length;
    ssize_t count = TEMP_FAILURE_RETRY(call(fd, spans->parts, last + 1, (off_t)offset));
    spans->parts[last].iov_len = whole;
    return count;
}

static bool transfer(file_call *call, struct spans *spans, size_t length, int fd, uint64_t offset)
{
    if (length > spans->length) {
        errno = EINVAL;
        return false;
    }
    while (length > 0) {
        ssize_t count = call_on_front(call, spans, length, fd, offset);
        if (count <= 0)
            return count == 0 && call == preadv && spans_put_zeros(spans, length);
        spans_skip(spans, (size_t)count);
        length -= (size_t)count;
        offset += (size_t)count;
    }
    return true;
}

bool spans_read_file(struct spans *spans, size_t length, int fd, uint64_t offset)
{
    return transfer(preadv, spans, length, fd, offset);
}

bool spans_write_file(struct spans *spans, size_t length, int fd, uint64_t offset)
{
    return transfer(pwritev, spans, length, fd, offset);
}
