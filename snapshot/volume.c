#include "snapshot/volume.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/uio.h>

#include "base/io.h"

#define LAYER_MAGIC "THAWLAYR"
#define CHECKSUM_MAGIC "THAWSUMS"

static struct layer_trailer first_version_trailer(const struct layer *layer)
{
    struct layer_trailer trailer = {.id = layer->id};
    memcpy(trailer.magic, LAYER_MAGIC, sizeof trailer.magic);
    return trailer;
}

static struct layer_trailer trailer_of(const struct layer *layer, uint32_t checksum_count,
                                       uint32_t table_crc)
{
    struct layer_trailer trailer = first_version_trailer(layer);
    trailer.checksum_count = checksum_count;
    trailer.table_crc = table_crc;
    memcpy(trailer.checksum_magic, CHECKSUM_MAGIC, sizeof trailer.checksum_magic);
    return trailer;
}

bool layer_write_trailer(const struct layer *layer, uint32_t checksum_count, uint32_t table_crc)
{
    struct layer_trailer trailer = trailer_of(layer, checksum_count, table_crc);
    return io_write_at(layer->fd, &trailer, sizeof trailer, layer->end * VOLUME_BLOCK);
}

bool layer_write_first_version_trailer(const struct layer *layer)
{
    struct layer_trailer trailer = first_version_trailer(layer);
    return io_write_at(layer->fd, &trailer, offsetof(struct layer_trailer, checksum_count),
                       layer->end * VOLUME_BLOCK);
}

int32_t layer_read_trailer(const struct layer *layer, struct layer_trailer *trailer,
                           thaw_error *error)
{
    if (!io_read_at(layer->fd, trailer, sizeof *trailer, layer->end * VOLUME_BLOCK))
        return fail_errno(error, "cannot read layer %016" PRIx64, layer->id);
    struct layer_trailer expected =
        trailer_has_checksums(trailer)
            ? trailer_of(layer, trailer->checksum_count, trailer->table_crc)
            : first_version_trailer(layer);
    if (memcmp(trailer, &expected, sizeof expected) != 0)
        return fail(error, THAW_E_CORRUPT,
                    "layer %016" PRIx64 " is truncated, or belongs to another snapshot", layer->id);
    return THAW_OK;
}

int32_t layer_check(const struct layer *layer, thaw_error *error)
{
    struct layer_trailer trailer;
    return layer_read_trailer(layer, &trailer, error);
}

void volume_close(struct volume *volume)
{
    for (uint32_t i = 0; i < volume->layer_count; i++)
        close_fd(&volume->layers[i].fd);
    extents_free(&volume->map);
    *volume = (struct volume){0};
}

int32_t volume_from_file(struct volume *volume, int fd, thaw_error *error)
{
    uint64_t size;
    volume->layers[0] = (struct layer){.id = LAYER_FOREIGN, .fd = fd};
    volume->layer_count = 1;
    if (!io_size(fd, &size))
        return fail_errno(error, "cannot find its size");
    if (size > TIB)
        return fail(error, THAW_E_LIMIT, "a disk may hold 1 TiB at most");
    volume->size = round_up(size, SECTOR_SIZE);
    volume->layers[0].end = volume_blocks(volume);
    extents_append(&volume->map, volume_blocks(volume), 0);
    return volume->map.failed ? fail_no_memory(error) : THAW_OK;
}

int32_t volume_copy(struct volume *volume, const struct volume *source, thaw_error *error)
{
    volume->size = source->size;
    volume->mode = source->mode;
    for (uint32_t i = 0; i < source->layer_count; i++) {
        struct layer *layer = &volume->layers[volume->layer_count++];
        *layer = source->layers[i];
        layer->fd = fcntl(layer->fd, F_DUPFD_CLOEXEC, 0);
        if (layer->fd < 0)
            return fail_errno(error, "cannot share a layer");
    }
    extents_append_from(&volume->map, volume_blocks(source), &source->map);
    return volume->map.failed ? fail_no_memory(error) : THAW_OK;
}

int32_t volume_grow(struct volume *volume, uint64_t size, thaw_error *error)
{
    volume->size = MAX(volume->size, size);
    extents_append(&volume->map, volume_blocks(volume), LAYER_NONE);
    return volume->map.failed ? fail_no_memory(error) : THAW_OK;
}

bool volume_read(const struct volume *volume, struct spans *into, size_t length, uint64_t offset)
{
    for (uint64_t end = offset + length, step; offset < end; offset += step) {
        const struct extent *extent = extents_find(&volume->map, (uint32_t)(offset / VOLUME_BLOCK));
        step = MIN(end, extent->end * VOLUME_BLOCK) - offset;
        if (extent->layer == LAYER_NONE)
            spans_put_zeros(into, step);
        else if (!spans_read_file(into, step, volume->layers[extent->layer].fd, offset))
            return false;
    }
    return true;
}

bool volume_read_flat(const struct volume *volume, void *data, size_t length, uint64_t offset)
{
    struct iovec part = {.iov_base = data, .iov_len = length};
    struct spans into = {.parts = &part, .count = 1, .length = length};
    return volume_read(volume, &into, length, offset);
}

bool layer_is_cached(const struct layer *layer, uint32_t block)
{
    struct iovec byte = {&(char){0}, 1};
    return preadv2(layer->fd, &byte, 1, (off_t)(block * VOLUME_BLOCK), RWF_NOWAIT) >= 0 ||
           errno != EAGAIN;
}

uint32_t volume_next_data(const struct volume *volume, uint32_t block, uint32_t end)
{
    while (block < end) {
        const struct extent *extent = extents_find(&volume->map, block);
        if (extent->layer != LAYER_NONE) {
            int fd = volume->layers[extent->layer].fd;
            off_t data = lseek(fd, (off_t)(block * VOLUME_BLOCK), SEEK_DATA);
            if (data < 0 && errno != ENXIO)
                return block; /* this file cannot tell */
            if (data >= 0 && (uint64_t)data / VOLUME_BLOCK < extent->end)
                return (uint32_t)MIN(end, (uint64_t)data / VOLUME_BLOCK);
        }
        block = extent->end;
    }
    return end;
}

uint32_t layer_next_data(const struct layer *layer, uint32_t block, uint32_t end)
{
    struct extent whole = {.end = end, .layer = 0};
    struct volume alone = {
        .layer_count = 1, .layers = {*layer}, .map = {.items = &whole, .count = 1}};
    return volume_next_data(&alone, block, end);
}
