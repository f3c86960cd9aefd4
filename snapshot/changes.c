#include "snapshot/changes.h"

#include <string.h>

#include "base/io.h"

static int32_t put_on_socket(struct sink *sink, const void *data, size_t length, thaw_error *error)
{
    const struct socket_stream *stream = CONTAINER_OF(sink, struct socket_stream, sink);
    if (!io_send_all(stream->fd, data, length, stream->deadline))
        return fail_errno(error, "cannot send the sandbox's state");
    return THAW_OK;
}

static int32_t get_from_socket(struct source *source, void *data, size_t length, thaw_error *error)
{
    const struct socket_stream *stream = CONTAINER_OF(source, struct socket_stream, source);
    if (!io_receive_all(stream->fd, data, length, stream->deadline))
        return fail_errno(error, "cannot receive the sandbox's state");
    return THAW_OK;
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
