#include "snapshot/checksums.h"

#include <inttypes.h>
#include <zlib.h>

#include "base/io.h"
#include "snapshot/changes.h"
#include "snapshot/crc.h"

struct checksum *checksums_items(const struct checksums *checksums)
{
    return (struct checksum *)checksums->table.data;
}

uint32_t checksums_count(const struct checksums *checksums)
{
    return (uint32_t)(checksums->table.length / sizeof(struct checksum));
}

uint32_t checksums_table_blocks(uint64_t count)
{
    return (uint32_t)(round_up(count * sizeof(struct checksum), VOLUME_BLOCK) / VOLUME_BLOCK);
}

uint32_t block_crc(const uint8_t *block)
{
    return crc_of(block, VOLUME_BLOCK);
}

/* Of the whole blocks, and starting from the count, so that no byte of the file is left out. */
static uint32_t table_crc(const uint8_t *table, uint32_t count)
{
    return count ? (uint32_t)crc32_z(count, table, checksums_table_blocks(count) * VOLUME_BLOCK)
                 : 0;
}

static bool is_rising(const struct checksum *items, uint32_t count)
{
    for (uint32_t i = 1; i < count; i++) {
        if (items[i].block <= items[i - 1].block)
            return false;
    }
    return true;
}

/* The index of the first checksum of `block` or of a later one. */
static uint32_t find_from(const struct checksums *checksums, uint32_t block)
{
    uint32_t low = 0;
    for (uint32_t high = checksums_count(checksums); low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (checksums_items(checksums)[middle].block < block)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void checksums_free(struct checksums *checksums)
{
    buffer_free(&checksums->table);
    *checksums = (struct checksums){0};
}

void checksums_add(struct checksums *checksums, uint32_t first, uint32_t count, const uint8_t *data)
{
    for (uint32_t i = 0; i < count; i++) {
        struct checksum item = {.block = first + i, .crc = block_crc(data + i * VOLUME_BLOCK)};
        buffer_add(&checksums->table, &item, sizeof item);
    }
}

void checksums_carry(struct checksums *checksums, const struct checksums *source, uint32_t first,
                     uint32_t end)
{
    uint32_t from = find_from(source, first);
    uint32_t count = find_from(source, end) - from;
    if (count > 0)
        buffer_add(&checksums->table, checksums_items(source) + from,
                   count * sizeof(struct checksum));
}

static int by_block(const void *one, const void *other)
{
    uint32_t its = ((const struct checksum *)one)->block;
    uint32_t others = ((const struct checksum *)other)->block;
    return (its > others) - (its < others);
}

int32_t checksums_write(struct checksums *checksums, struct layer *layer, thaw_error *error)
{
    static const uint8_t padding[VOLUME_BLOCK];
    struct buffer *table = &checksums->table;
    uint32_t count = checksums_count(checksums);
    if (!is_rising(checksums_items(checksums), count))
        qsort(table->data, count, sizeof(struct checksum), by_block);
    buffer_add(table, padding, checksums_table_blocks(count) * VOLUME_BLOCK - table->length);
    if (table->failed)
        return fail_no_memory(error);

    uint64_t offset = layer->end * VOLUME_BLOCK;
    layer->end += checksums_table_blocks(count);
    if (!io_write_at(layer->fd, table->data, table->length, offset) ||
        !layer_write_trailer(layer, count, table_crc(table->data, count)))
        return fail_errno(error, "cannot write a layer");
    return THAW_OK;
}

/* A sector that the host's disk has lost is damage like any other. */
static int32_t read_blocks(const struct layer *layer, void *data, uint32_t first, uint32_t count,
                           thaw_error *error)
{
    if (io_read_at(layer->fd, data, count * VOLUME_BLOCK, first * VOLUME_BLOCK))
        return THAW_OK;
    if (errno == EIO)
        return fail(error, THAW_E_CORRUPT, "the host cannot read all of layer %016" PRIx64,
                    layer->id);
    return fail_errno(error, "cannot read layer %016" PRIx64, layer->id);
}

static int32_t fail_table(const struct layer *layer, thaw_error *error)
{
    return fail(error, THAW_E_CORRUPT, "the checksums of layer %016" PRIx64 " are damaged",
                layer->id);
}

int32_t checksums_read(struct checksums *checksums, const struct layer *layer, thaw_error *error)
{
    struct layer_trailer trailer = {0};
    if (layer->id != LAYER_FOREIGN)
        TRY(layer_read_trailer(layer, &trailer, error));
    checksums->is_absent = !trailer_has_checksums(&trailer);
    uint32_t count = trailer.checksum_count;
    uint32_t blocks = checksums_table_blocks(count);
    if (!range_fits(count, blocks, layer->end))
        return fail_table(layer, error);

    struct buffer *table = &checksums->table;
    if (!buffer_reserve(table, blocks * VOLUME_BLOCK))
        return fail_no_memory(error);
    TRY(read_blocks(layer, table->data, layer->end - blocks, blocks, error));
    if (table_crc(table->data, count) != trailer.table_crc ||
        !is_rising(checksums_items(checksums), count))
        return fail_table(layer, error);
    table->length = count * sizeof(struct checksum);
    return THAW_OK;
}

/* A block with a checksum is looked at even if it has become a hole. */
static uint32_t next_to_check(const struct layer *layer, const struct checksums *checksums,
                              uint32_t block, uint32_t end)
{
    uint32_t data = layer_next_data(layer, block, end);
    uint32_t index = find_from(checksums, block);
    return index < checksums_count(checksums) ? MIN(data, checksums_items(checksums)[index].block)
                                              : data;
}

static bool matches(const struct checksums *checksums, uint32_t block, const uint8_t *data)
{
    uint32_t index = find_from(checksums, block);
    if (index < checksums_count(checksums) && checksums_items(checksums)[index].block == block)
        return checksums_items(checksums)[index].crc == block_crc(data);
    return is_zero_block(data);
}

static int32_t compare_blocks(const struct layer *layer, const struct checksums *checksums,
                              uint32_t block, uint32_t end, uint8_t *buffer, thaw_error *error)
{
    while ((block = next_to_check(layer, checksums, block, end)) < end) {
        uint32_t count = MIN(COPY_BLOCKS, end - block);
        TRY(read_blocks(layer, buffer, block, count, error));
        for (uint32_t i = 0; i < count; i++, block++) {
            if (!matches(checksums, block, buffer + i * VOLUME_BLOCK))
                return fail(error, THAW_E_CORRUPT,
                            "block %u of layer %016" PRIx64 " does not match its checksum", block,
                            layer->id);
        }
    }
    return THAW_OK;
}

static int32_t verify_blocks(const struct layer *layer, const struct checksums *checksums,
                             uint32_t block, uint32_t end, thaw_error *error)
{
    if (checksums->is_absent)
        return THAW_OK;
    uint8_t *buffer = malloc(COPY_BLOCKS * VOLUME_BLOCK);
    if (!buffer)
        return fail_no_memory(error);
    int32_t status = compare_blocks(layer, checksums, block, end, buffer, error);
    free(buffer);
    return status;
}

int32_t layer_verify(const struct layer *layer, bool *has_checksums, uint64_t *checked_bytes,
                     thaw_error *error)
{
    AUTO_CHECKSUMS struct checksums checksums = {0};
    TRY(checksums_read(&checksums, layer, error));
    uint32_t count = checksums_count(&checksums);
    *has_checksums = !checksums.is_absent;
    *checked_bytes = count * VOLUME_BLOCK;
    return verify_blocks(layer, &checksums, 0, layer->end - checksums_table_blocks(count), error);
}

static int32_t verify_extents_of(const struct volume *volume, uint32_t index, thaw_error *error)
{
    const struct extents *map = &volume->map;
    const struct layer *layer = &volume->layers[index];
    AUTO_CHECKSUMS struct checksums checksums = {0};
    TRY(checksums_read(&checksums, layer, error));
    for (uint32_t i = 0; i < map->count; i++) {
        if (map->items[i].layer == index)
            TRY(verify_blocks(layer, &checksums, extents_start(map, i), map->items[i].end, error));
    }
    return THAW_OK;
}

int32_t volume_verify(const struct volume *volume, thaw_error *error)
{
    for (uint32_t i = 0; i < volume->layer_count; i++)
        TRY(verify_extents_of(volume, i, error));
    return THAW_OK;
}
