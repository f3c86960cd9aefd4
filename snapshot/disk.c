#include "snapshot/disk.h"

#include <fcntl.h>

#include "base/io.h"

/* Few enough for the stack. */
#define SEND_BLOCKS 32U

int32_t disk_open(struct disk *disk, const struct volume *base, int scratch, thaw_error *error)
{
    *disk = (struct disk){.base = base, .scratch = scratch};
    if (!bitmap_open(&disk->written, volume_blocks(base)) ||
        !bitmap_open(&disk->zeroed, volume_blocks(base)))
        return fail_errno(error, "cannot track a disk's changes");
    return THAW_OK;
}

void disk_close(struct disk *disk)
{
    bitmap_close(&disk->written);
    bitmap_close(&disk->zeroed);
    close_fd(&disk->scratch);
}

static uint32_t block_of(uint64_t offset)
{
    return (uint32_t)(offset / VOLUME_BLOCK);
}

static uint32_t block_after(uint64_t end_offset)
{
    return block_of(round_up(end_offset, VOLUME_BLOCK));
}

static bool writes_through(const struct disk *disk)
{
    return disk->base->mode == THAW_DISK_WRITE_THROUGH;
}

static bool is_allowed(const struct disk *disk, uint64_t offset, uint64_t length, bool writes)
{
    bool fits = range_fits(offset, length, disk->base->size);
    errno = fits ? EROFS : EINVAL;
    return fits && !(writes && disk->base->mode == THAW_DISK_READ_ONLY);
}

/* The end of the run of blocks at `block` that are all in the same place. */
static uint32_t run_end(const struct disk *disk, uint32_t block, uint32_t end)
{
    if (!bitmap_has(&disk->written, block))
        end = bitmap_run_end(&disk->zeroed, block, bitmap_run_end(&disk->written, block, end));
    return bitmap_run_end(&disk->written, block, end);
}

bool disk_read(struct disk *disk, struct spans *into, uint64_t offset)
{
    if (!is_allowed(disk, offset, into->length, false))
        return false;
    if (writes_through(disk))
        return spans_read_file(into, into->length, disk->scratch, offset);

    for (uint64_t end = offset + into->length, step; offset < end; offset += step) {
        uint32_t block = block_of(offset);
        step = MIN(end, run_end(disk, block, block_after(end)) * VOLUME_BLOCK) - offset;
        bool done;
        if (bitmap_has(&disk->written, block))
            done = spans_read_file(into, step, disk->scratch, offset);
        else if (bitmap_has(&disk->zeroed, block))
            done = spans_put_zeros(into, step);
        else
            done = volume_read(disk->base, into, step, offset);
        if (!done)
            return false;
    }
    return true;
}

/* A write that starts or ends inside a block needs the rest of that block beside it. */
static bool copy_up_around(struct disk *disk, uint64_t edge)
{
    uint32_t block = block_of(edge);
    if (edge % VOLUME_BLOCK == 0 || bitmap_has(&disk->written, block))
        return true;
    uint8_t data[VOLUME_BLOCK] = {0};
    if (!bitmap_has(&disk->zeroed, block) &&
        !volume_read_flat(disk->base, data, sizeof data, block * VOLUME_BLOCK))
        return false;
    return io_write_at(disk->scratch, data, sizeof data, block * VOLUME_BLOCK);
}

bool disk_write(struct disk *disk, struct spans *from, uint64_t offset)
{
    uint64_t end = offset + from->length;
    if (!is_allowed(disk, offset, from->length, true))
        return false;
    if (writes_through(disk) || from->length == 0)
        return spans_write_file(from, from->length, disk->scratch, offset);
    if (!copy_up_around(disk, offset) || !copy_up_around(disk, end) ||
        !spans_write_file(from, from->length, disk->scratch, offset))
        return false;
    disk->written_blocks += bitmap_assign(&disk->written, block_of(offset), block_after(end), true);
    return true;
}

static bool write_zeros(struct disk *disk, uint64_t offset, uint64_t end)
{
    static const uint8_t zeros[VOLUME_BLOCK];
    for (size_t step; offset < end; offset += step) {
        step = MIN(sizeof zeros, end - offset);
        struct iovec part = {.iov_base = (void *)zeros, .iov_len = step};
        struct spans from = {.parts = &part, .count = 1, .length = step};
        if (!disk_write(disk, &from, offset))
            return false;
    }
    return true;
}

static bool punch_hole(const struct disk *disk, uint64_t offset, uint64_t end)
{
    return fallocate(disk->scratch, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                     (off_t)(end - offset)) == 0;
}

bool disk_zero(struct disk *disk, uint64_t offset, uint64_t length)
{
    if (!is_allowed(disk, offset, length, true))
        return false;
    uint64_t end = offset + length;
    uint64_t whole_start = round_up(offset, VOLUME_BLOCK);
    uint64_t whole_end = round_down(end, VOLUME_BLOCK);
    if (writes_through(disk))
        return punch_hole(disk, offset, end) || write_zeros(disk, offset, end);
    if (whole_start >= whole_end)
        return write_zeros(disk, offset, end);

    uint32_t first = block_of(whole_start);
    uint32_t released = bitmap_assign(&disk->written, first, block_of(whole_end), false);
    bitmap_assign(&disk->zeroed, first, block_of(whole_end), true);
    disk->written_blocks -= released;
    /* The bitmaps make it zeros. The hole only returns the space, where the host can. */
    if (released > 0)
        punch_hole(disk, whole_start, whole_end);
    return write_zeros(disk, offset, whole_start) && write_zeros(disk, whole_end, end);
}

/* A scratch file has no name, so nothing in it could be found after the host had crashed. */
bool disk_flush(struct disk *disk)
{
    return !writes_through(disk) || fdatasync(disk->scratch) == 0;
}

static int32_t put_written(const struct disk *disk, uint32_t block, uint32_t end, struct sink *sink,
                           thaw_error *error)
{
    uint8_t buffer[SEND_BLOCKS * VOLUME_BLOCK];
    for (uint32_t count; block < end; block += count) {
        count = MIN(SEND_BLOCKS, end - block);
        if (!io_read_at(disk->scratch, buffer, count * VOLUME_BLOCK, block * VOLUME_BLOCK))
            return fail_errno(error, "cannot read a disk's changes");
        TRY(changes_put_run(sink, block, count, buffer, error));
    }
    return THAW_OK;
}

int32_t disk_put_changes(const struct disk *disk, struct sink *sink, thaw_error *error)
{
    uint32_t blocks = volume_blocks(disk->base);
    for (uint32_t block = 0, end; block < blocks; block = end) {
        end = bitmap_run_end(&disk->written, block, blocks);
        TRY(bitmap_has(&disk->written, block)
                ? put_written(disk, block, end, sink, error)
                : changes_put_zeros(sink, &disk->zeroed, 1, block, end, error));
    }
    return changes_put_end(sink, error);
}

void disk_rebase(struct disk *disk, const struct volume *base)
{
    disk->base = base;
    /* Only whole host pages are given back, and they may be larger than blocks. */
    if (disk->written.used > 0)
        punch_hole(disk, 0, round_up(disk->written.used * VOLUME_BLOCK, (uint64_t)getpagesize()));
    bitmap_clear(&disk->written);
    bitmap_clear(&disk->zeroed);
    disk->written_blocks = 0;
}
