#include "snapshot/changes.h"

#include <string.h>
#include <sys/socket.h>

#include "base/io.h"

/* Most runs are a page or two, which cost less to copy than a system call and a wake-up do. */
#define BATCH_SIZE (64 * KIB)

static int32_t send_now(const struct socket_stream *stream, const void *data, size_t length,
                        thaw_error *error)
{
    if (!io_send_all(stream->fd, data, length, stream->deadline))
        return fail_errno(error, "cannot send the sandbox's state");
    return THAW_OK;
}

int32_t socket_stream_flush(struct socket_stream *stream, thaw_error *error)
{
    TRY(send_now(stream, stream->batch.data, stream->batch.length, error));
    buffer_consume(&stream->batch, stream->batch.length);
    return THAW_OK;
}

static int32_t put_on_socket(struct sink *sink, const void *data, size_t length, thaw_error *error)
{
    struct socket_stream *stream = CONTAINER_OF(sink, struct socket_stream, sink);
    if (stream->batch.length + length > BATCH_SIZE)
        TRY(socket_stream_flush(stream, error));
    if (length >= BATCH_SIZE)
        return send_now(stream, data, length, error);
    buffer_add(&stream->batch, data, length);
    return stream->batch.failed ? fail_no_memory(error) : THAW_OK;
}

/* Fills the empty batch with what has come so far. A failure is left for the next read to find. */
static void read_ahead(struct socket_stream *stream)
{
    uint8_t *room = buffer_reserve(&stream->batch, BATCH_SIZE);
    ssize_t count = room ? recv(stream->fd, room, BATCH_SIZE, MSG_DONTWAIT) : 0;
    stream->batch.length += (size_t)MAX(count, 0);
}

static int32_t get_from_socket(struct source *source, void *data, size_t length, thaw_error *error)
{
    struct socket_stream *stream = CONTAINER_OF(source, struct socket_stream, source);
    if (stream->batch.length == 0 && length < BATCH_SIZE)
        read_ahead(stream);
    size_t batched = MIN(length, stream->batch.length);
    if (batched > 0)
        memcpy(data, stream->batch.data, batched);
    buffer_consume(&stream->batch, batched);
    if (!io_receive_all(stream->fd, (uint8_t *)data + batched, length - batched, stream->deadline))
        return fail_errno(error, "cannot receive the sandbox's state");
    return THAW_OK;
}

void socket_stream_free(struct socket_stream *stream)
{
    buffer_free(&stream->batch);
}

struct socket_stream socket_stream(int fd, deadline_t deadline)
{
    return (struct socket_stream){
        .sink.put = put_on_socket, .source.get = get_from_socket, .fd = fd, .deadline = deadline};
}

int32_t changes_put_run(struct sink *sink, uint32_t first, uint32_t count, const void *data,
                        thaw_error *error)
{
    struct run_header header = {
        .kind = data ? RUN_DATA : RUN_ZEROS, .first = first, .count = count};
    TRY(sink->put(sink, &header, sizeof header, error));
    return data ? sink->put(sink, data, count * VOLUME_BLOCK, error) : THAW_OK;
}

int32_t changes_put_end(struct sink *sink, thaw_error *error)
{
    struct run_header header = {.kind = RUN_END};
    return sink->put(sink, &header, sizeof header, error);
}

int32_t changes_put_zeros(struct sink *sink, const struct bitmap *marked, uint32_t bit_blocks,
                          uint32_t block, uint32_t end, thaw_error *error)
{
    uint32_t end_bit = (end + bit_blocks - 1) / bit_blocks;
    for (uint32_t run_end; block < end; block = run_end) {
        run_end = MIN(end, bit_blocks * bitmap_run_end(marked, block / bit_blocks, end_bit));
        if (bitmap_has(marked, block / bit_blocks))
            TRY(changes_put_run(sink, block, run_end - block, NULL, error));
    }
    return THAW_OK;
}

bool is_zero_block(const uint8_t *block)
{
    return block[0] == 0 && memcmp(block, block + 1, VOLUME_BLOCK - 1) == 0;
}

uint32_t leading_alike_blocks(const uint8_t *data, uint32_t count, bool *are_zeros)
{
    uint32_t alike = 1;
    *are_zeros = is_zero_block(data);
    while (alike < count && is_zero_block(data + alike * VOLUME_BLOCK) == *are_zeros)
        alike++;
    return alike;
}

static int32_t put_data_of(struct sink *sink, const struct volume *volume, uint8_t *buffer,
                           thaw_error *error)
{
    uint32_t first = 0;
    uint32_t end = volume_blocks(volume);
    while ((first = volume_next_data(volume, first, end)) < end) {
        uint32_t count = MIN(COPY_BLOCKS, end - first);
        if (!volume_read_flat(volume, buffer, count * VOLUME_BLOCK, first * VOLUME_BLOCK))
            return fail_errno(error, "cannot read a layer");
        for (uint32_t done = 0, step; done < count; done += step) {
            const uint8_t *data = buffer + done * VOLUME_BLOCK;
            bool are_zeros;
            step = leading_alike_blocks(data, count - done, &are_zeros);
            if (!are_zeros)
                TRY(changes_put_run(sink, first + done, step, data, error));
        }
        first += count;
    }
    return changes_put_end(sink, error);
}

int32_t changes_put_volume(struct sink *sink, const struct volume *volume, thaw_error *error)
{
    uint8_t *buffer = malloc(COPY_BLOCKS * VOLUME_BLOCK);
    int32_t status = buffer ? put_data_of(sink, volume, buffer, error) : fail_no_memory(error);
    free(buffer);
    return status;
}
