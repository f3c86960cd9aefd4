/* A volume is the guest's memory or one of its disks, stored as immutable layers. */
#ifndef SNAPSHOT_VOLUME_H
#define SNAPSHOT_VOLUME_H

#include "base/error.h"
#include "base/spans.h"
#include "base/util.h"
#include "snapshot/extents.h"

#define VOLUME_BLOCK 4096ULL
#define SECTOR_SIZE 512ULL
#define VOLUME_LAYERS_MAX 12

/* A restore maps each extent of memory with a system call, so their number bounds its time. */
#define MEMORY_EXTENTS_MAX 1024
#define DISK_EXTENTS_MAX 16384

/* The id of a caller's own file under a running sandbox. A stored snapshot never has one. */
#define LAYER_FOREIGN 0

/* A sparse file with each of its blocks at that block's own offset, their checksums, a trailer. */
struct layer {
    uint64_t id;          /* random; names the file, and stands in the trailer */
    uint32_t end;         /* the block at which the trailer stands */
    uint32_t first_owned; /* how many blocks it owned when it was made */
    int fd;
};

struct volume {
    uint64_t size;
    uint32_t mode; /* THAW_DISK_ */
    uint32_t layer_count;
    struct layer layers[VOLUME_LAYERS_MAX];
    struct extents map;
};

static inline uint32_t volume_blocks(const struct volume *volume)
{
    return (uint32_t)(round_up(volume->size, VOLUME_BLOCK) / VOLUME_BLOCK);
}

/* Closes the layers, and leaves an empty volume. */
void volume_close(struct volume *volume);

/* These start from an empty volume, which needs closing even after a failure. */
int32_t volume_from_file(struct volume *volume, int fd, thaw_error *error); /* takes `fd` */
int32_t volume_copy(struct volume *volume, const struct volume *source, thaw_error *error);

/* Adds zeros at the end. */
int32_t volume_grow(struct volume *volume, uint64_t size, thaw_error *error);

/* Consumes `length` bytes of `into`, or sets errno. The range must lie within the blocks. */
bool volume_read(const struct volume *volume, struct spans *into, size_t length, uint64_t offset);
bool volume_read_flat(const struct volume *volume, void *data, size_t length, uint64_t offset);

/* False only if a read of the block would have to wait for the host's disk. */
bool layer_is_cached(const struct layer *layer, uint32_t block);

/* The first block from `block` on that may hold anything but zeros, or `end`. */
uint32_t volume_next_data(const struct volume *volume, uint32_t block, uint32_t end);
uint32_t layer_next_data(const struct layer *layer, uint32_t block, uint32_t end);

/* In a layer of version 1 it ends after `magic`, so the rest reads as zeros. */
struct layer_trailer {
    uint64_t id;
    char magic[8];
    uint32_t checksum_count;
    uint32_t table_crc;
    char checksum_magic[8];
};

static inline bool trailer_has_checksums(const struct layer_trailer *trailer)
{
    return trailer->checksum_magic[0] != '\0';
}

bool layer_write_trailer(const struct layer *layer, uint32_t checksum_count, uint32_t table_crc);
bool layer_write_first_version_trailer(const struct layer *layer);

/* Both refuse a file that is cut short or is another layer, with one small read. */
int32_t layer_read_trailer(const struct layer *layer, struct layer_trailer *trailer,
                           thaw_error *error);
int32_t layer_check(const struct layer *layer, thaw_error *error);

#endif
