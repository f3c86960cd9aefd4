/* Reads a stream's layers, which are not trusted. */
#include <inttypes.h>

#include "base/io.h"
#include "snapshot/block_index.h"
#include "snapshot/checksums.h"
#include "snapshot/stream.h"

/* For one layer. */
struct receiver {
    struct source *source;
    const struct stream_layers *list;
    struct stream_layer *item;
    bool is_wanted; /* if the store has it already, its blocks are only passed over */
    uint32_t next_block;
    struct checksums checksums;
    uint8_t *buffer;
};

static int32_t store_buffer(struct receiver *receiver, uint32_t count, thaw_error *error)
{
    uint32_t first = receiver->next_block;
    receiver->next_block += count;
    for (uint32_t done = 0, step; receiver->is_wanted && done < count; done += step) {
        const uint8_t *data = receiver->buffer + done * VOLUME_BLOCK;
        bool are_zeros;
        step = leading_alike_blocks(data, count - done, &are_zeros);
        if (are_zeros)
            continue;
        if (!io_write_at(receiver->item->layer->fd, data, step * VOLUME_BLOCK,
                         (first + done) * VOLUME_BLOCK))
            return fail_errno(error, "cannot write a layer");
        checksums_add(&receiver->checksums, first + done, step, data);
    }
    return THAW_OK;
}

static int32_t get_data(struct receiver *receiver, uint32_t end, thaw_error *error)
{
    while (receiver->next_block < end) {
        uint32_t count = MIN(COPY_BLOCKS, end - receiver->next_block);
        TRY(receiver->source->get(receiver->source, receiver->buffer, count * VOLUME_BLOCK, error));
        TRY(store_buffer(receiver, count, error));
    }
    return THAW_OK;
}

static int32_t get_copy(struct receiver *receiver, thaw_error *error)
{
    struct block_place place;
    TRY(receiver->source->get(receiver->source, &place, sizeof place, error));
    const struct stream_layer *original =
        place.layer < receiver->list->count ? &receiver->list->items[place.layer] : NULL;
    if (!original || original->layer->fd < 0 || place.block >= stream_layer_data_end(original))
        return fail(error, THAW_E_CORRUPT, "it refers to a block that it has not brought");
    if (receiver->is_wanted && !io_read_at(original->layer->fd, receiver->buffer, VOLUME_BLOCK,
                                           place.block * VOLUME_BLOCK))
        return fail_errno(error, "cannot read a layer");
    return store_buffer(receiver, 1, error);
}

static int32_t get_runs(struct receiver *receiver, thaw_error *error)
{
    for (;;) {
        struct run_header run;
        TRY(receiver->source->get(receiver->source, &run, sizeof run, error));
        if (run.kind == RUN_END)
            return THAW_OK;
        bool is_copy = run.kind == RUN_COPY && run.count == 1;
        bool is_data = run.kind == RUN_DATA && run.count > 0;
        if ((!is_copy && !is_data) || run.first < receiver->next_block ||
            !range_fits(run.first, run.count, stream_layer_data_end(receiver->item)))
            return fail(error, THAW_E_CORRUPT, "a run of blocks is out of order or out of range");
        receiver->next_block = run.first;
        TRY(is_copy ? get_copy(receiver, error) : get_data(receiver, run.first + run.count, error));
    }
}

/* The checksums are made from what arrived, and must come out as they were at the sender. */
static int32_t finish_layer(struct receiver *receiver, thaw_error *error)
{
    const struct stream_layer *item = receiver->item;
    struct layer made = *item->layer;
    made.end = stream_layer_data_end(item);
    if (item->note.flags & LAYER_HAS_CHECKSUMS)
        TRY(checksums_write(&receiver->checksums, &made, error));
    else if (!layer_write_first_version_trailer(&made))
        return fail_errno(error, "cannot write a layer");
    if (!stream_layer_is(item, &made))
        return fail(error, THAW_E_CORRUPT, "layer %016" PRIx64 " does not match its checksums",
                    made.id);
    return THAW_OK;
}

static int32_t get_layer(struct receiver *receiver, struct layer_directory *layers,
                         thaw_error *error)
{
    if (!receiver->is_wanted)
        return get_runs(receiver, error);
    TRY(layers->create(layers, receiver->item->layer, error));
    TRY(get_runs(receiver, error));
    TRY(finish_layer(receiver, error));
    return layers->seal(layers, receiver->item->layer, error);
}

int32_t stream_get_layers(struct source *source, struct stream_layers *list,
                          struct layer_directory *layers, thaw_error *error)
{
    for (uint32_t i = 0; i < list->count; i++) {
        const struct stream_layer *item = &list->items[i];
        if (!(item->note.flags & LAYER_IS_SENT) && item->layer->fd < 0)
            return fail(error, THAW_E_NOT_FOUND,
                        "it leaves out layer %016" PRIx64 ", which this store lacks; send it again "
                        "with a new list of the store's layers",
                        item->layer->id);
    }
    uint8_t *buffer = malloc(COPY_BLOCKS * VOLUME_BLOCK);
    int32_t status = buffer ? THAW_OK : fail_no_memory(error);
    for (uint32_t i = 0; status == THAW_OK && i < list->count; i++) {
        struct stream_layer *item = &list->items[i];
        struct receiver receiver = {source, list, item, item->layer->fd < 0, .buffer = buffer};
        if (item->note.flags & LAYER_IS_SENT)
            status = get_layer(&receiver, layers, error);
        checksums_free(&receiver.checksums);
    }
    free(buffer);
    return status;
}
