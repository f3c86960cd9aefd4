/*
 * Writes a stream's layers. A file that a guest has read or written is on its disk and in its page
 * cache, so a block that the receiver has by then is sent as a reference.
 */
#include "base/io.h"
#include "snapshot/block_index.h"
#include "snapshot/checksums.h"
#include "snapshot/stream.h"

struct sender {
    struct sink *sink;
    const struct stream_layers *list;
    struct block_index index;
    uint8_t blocks[COPY_BLOCKS * VOLUME_BLOCK];
    uint8_t compared[VOLUME_BLOCK];
};

static bool is_sent(const struct stream_layer *item)
{
    return item->note.flags & LAYER_IS_SENT;
}

/* Half of the index is kept for what is sent. Damaged checksums only mean fewer references. */
static void index_layers_left_out(struct sender *sender)
{
    for (uint32_t i = 0; i < sender->list->count; i++) {
        AUTO_CHECKSUMS struct checksums checksums = {0};
        const struct stream_layer *item = &sender->list->items[i];
        if (is_sent(item) || checksums_read(&checksums, item->layer, NULL) != THAW_OK)
            continue;
        const struct checksum *all = checksums_items(&checksums);
        for (uint32_t j = 0; j < checksums_count(&checksums); j++) {
            if (sender->index.count < BLOCK_INDEX_MAX / 2)
                block_index_add(&sender->index, all[j].crc, (struct block_place){i, all[j].block});
        }
    }
}

/* An equal block that the receiver has, or NULL. In that case this one is noted for later. */
static const struct block_place *find_or_note(struct sender *sender, struct block_place here,
                                              const uint8_t *data)
{
    uint32_t crc = block_crc(data);
    const struct block_place *found = block_index_find(&sender->index, crc);
    if (!found) {
        block_index_add(&sender->index, crc, here);
        return NULL;
    }
    int fd = sender->list->items[found->layer].layer->fd;
    bool is_equal = io_read_at(fd, sender->compared, VOLUME_BLOCK, found->block * VOLUME_BLOCK) &&
                    memcmp(sender->compared, data, VOLUME_BLOCK) == 0;
    return is_equal ? found : NULL;
}

static int32_t put_copy(struct sink *sink, uint32_t block, const struct block_place *original,
                        thaw_error *error)
{
    struct run_header header = {.kind = RUN_COPY, .first = block, .count = 1};
    TRY(sink->put(sink, &header, sizeof header, error));
    return sink->put(sink, original, sizeof *original, error);
}

/* Sends the blocks `from` to `to` of the buffer, whose first is the layer's block `first`. */
static int32_t put_data(struct sender *sender, uint32_t first, uint32_t from, uint32_t to,
                        thaw_error *error)
{
    if (from == to)
        return THAW_OK;
    return changes_put_run(sender->sink, first + from, to - from,
                           sender->blocks + from * VOLUME_BLOCK, error);
}

static int32_t put_buffer(struct sender *sender, uint32_t layer, uint32_t first, uint32_t count,
                          thaw_error *error)
{
    uint32_t unsent = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint8_t *data = sender->blocks + i * VOLUME_BLOCK;
        bool is_zeros = is_zero_block(data);
        const struct block_place *original =
            is_zeros ? NULL : find_or_note(sender, (struct block_place){layer, first + i}, data);
        if (!is_zeros && !original)
            continue;
        TRY(put_data(sender, first, unsent, i, error));
        if (original)
            TRY(put_copy(sender->sink, first + i, original, error));
        unsent = i + 1;
    }
    return put_data(sender, first, unsent, count, error);
}

static int32_t put_layer(struct sender *sender, uint32_t number, thaw_error *error)
{
    const struct stream_layer *item = &sender->list->items[number];
    uint32_t first = 0;
    uint32_t end = stream_layer_data_end(item);
    while ((first = layer_next_data(item->layer, first, end)) < end) {
        uint32_t count = MIN(COPY_BLOCKS, end - first);
        if (!io_read_at(item->layer->fd, sender->blocks, count * VOLUME_BLOCK,
                        first * VOLUME_BLOCK))
            return fail_errno(error, "cannot read a layer");
        TRY(put_buffer(sender, number, first, count, error));
        first += count;
    }
    return changes_put_end(sender->sink, error);
}

static int32_t put_layers(struct sender *sender, thaw_error *error)
{
    index_layers_left_out(sender);
    for (uint32_t i = 0; i < sender->list->count; i++) {
        if (is_sent(&sender->list->items[i]))
            TRY(put_layer(sender, i, error));
    }
    return THAW_OK;
}

int32_t stream_put(struct sink *sink, const struct stream_layers *list, thaw_error *error)
{
    bool sends_any = false;
    uint64_t blocks = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        const struct stream_layer *item = &list->items[i];
        TRY(sink->put(sink, &item->note, sizeof item->note, error));
        sends_any |= is_sent(item);
        blocks += item->note.checksum_count ?: item->layer->first_owned;
    }
    if (!sends_any)
        return THAW_OK;

    AUTO_FREE struct sender *sender = calloc(1, sizeof *sender);
    if (!sender || !block_index_open(&sender->index, blocks))
        return fail_no_memory(error);
    sender->sink = sink;
    sender->list = list;
    int32_t status = put_layers(sender, error);
    block_index_close(&sender->index);
    return status;
}
