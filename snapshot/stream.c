/* What both ends of a stream know of its layers. */
#include "snapshot/stream.h"

#include <inttypes.h>

#include "snapshot/checksums.h"

int32_t layer_describe(const struct layer *layer, struct layer_note *note, thaw_error *error)
{
    struct layer_trailer trailer;
    TRY(layer_read_trailer(layer, &trailer, error));
    *note = (struct layer_note){.flags = trailer_has_checksums(&trailer) ? LAYER_HAS_CHECKSUMS : 0,
                                .checksum_count = trailer.checksum_count,
                                .table_crc = trailer.table_crc};
    return THAW_OK;
}

bool stream_layer_is(const struct stream_layer *meant, const struct layer *layer)
{
    struct layer_note found;
    return layer->id == meant->layer->id && layer->end == meant->layer->end &&
           layer_describe(layer, &found, NULL) == THAW_OK &&
           found.flags == (meant->note.flags & LAYER_HAS_CHECKSUMS) &&
           found.checksum_count == meant->note.checksum_count &&
           found.table_crc == meant->note.table_crc;
}

uint32_t stream_layer_data_end(const struct stream_layer *item)
{
    return item->layer->end - checksums_table_blocks(item->note.checksum_count);
}

int32_t stream_plan(struct stream_layers *list, struct manifest *manifest, thaw_error *error)
{
    list->count = 0;
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        for (uint32_t j = 0; j < manifest->volumes[i].layer_count; j++) {
            struct stream_layer *item = &list->items[list->count++];
            item->layer = &manifest->volumes[i].layers[j];
            TRY(layer_describe(item->layer, &item->note, error));
        }
    }
    return THAW_OK;
}

static bool is_possible_note(const struct stream_layer *item)
{
    const struct layer_note *note = &item->note;
    if (note->flags & ~(uint32_t)(LAYER_IS_SENT | LAYER_HAS_CHECKSUMS))
        return false;
    if (!(note->flags & LAYER_HAS_CHECKSUMS))
        return note->checksum_count == 0 && note->table_crc == 0;
    return range_fits(note->checksum_count, checksums_table_blocks(note->checksum_count),
                      item->layer->end);
}

/* Its blocks must lie within the volume, and the map may not lead into its checksums. */
static bool fits_volume(const struct stream_layer *item, const struct volume *volume,
                        uint32_t number)
{
    uint32_t data_end = stream_layer_data_end(item);
    for (uint32_t i = 0; i < volume->map.count; i++) {
        if (volume->map.items[i].layer == number && volume->map.items[i].end > data_end)
            return false;
    }
    return data_end <= volume_blocks(volume);
}

static bool is_new_id(const struct stream_layers *list, uint64_t id)
{
    for (uint32_t i = 0; i < list->count; i++) {
        if (list->items[i].layer->id == id)
            return false;
    }
    return id != LAYER_FOREIGN;
}

int32_t stream_get_notes(struct source *source, struct stream_layers *list,
                         struct manifest *manifest, thaw_error *error)
{
    list->count = 0;
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        struct volume *volume = &manifest->volumes[i];
        for (uint32_t j = 0; j < volume->layer_count; j++) {
            struct stream_layer item = {.layer = &volume->layers[j]};
            TRY(source->get(source, &item.note, sizeof item.note, error));
            if (!is_new_id(list, item.layer->id) || !is_possible_note(&item) ||
                !fits_volume(&item, volume, j))
                return fail(error, THAW_E_CORRUPT, "it describes an impossible layer, %016" PRIx64,
                            item.layer->id);
            list->items[list->count++] = item;
        }
    }
    return THAW_OK;
}
