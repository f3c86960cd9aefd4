#include "devices/block.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <stdio.h>

/* The header and the status take a descriptor each. */
#define SEGMENTS_MAX (VIRTQUEUE_SIZE_MAX - 2)
/* These bound the time for which one request can hold up a pause. */
#define SEGMENT_SIZE_MAX (256 * KIB)
#define ZEROED_SECTORS_MAX (GIB / SECTOR_SIZE)

/* A guest takes a failed write for a broken disk, so the write waits this long for room. */
#define ROOM_WAIT_SECONDS 20
#define ROOM_RETRY_MS 100

struct block {
    struct device device;
    struct disk *disk;
    struct disk_account *account;
    int host_failure;              /* the errno of the present request, or 0 */
    deadline_t room_awaited_until; /* 0 unless a request is being held */
};

void block_attach(struct device *device, struct disk *disk, struct disk_account *account)
{
    struct block *block = (struct block *)device;
    block->disk = disk;
    block->account = account;
    if (disk->base->mode == THAW_DISK_READ_ONLY)
        device->features |= FEATURE(VIRTIO_BLK_F_RO);
}

static void read_config(struct device *device, void *config)
{
    *(struct virtio_blk_config *)config = (struct virtio_blk_config){
        .capacity = ((struct block *)device)->disk->base->size / SECTOR_SIZE,
        .size_max = SEGMENT_SIZE_MAX,
        .seg_max = SEGMENTS_MAX,
        .max_discard_sectors = ZEROED_SECTORS_MAX,
        .max_discard_seg = 1,
        .discard_sector_alignment = VOLUME_BLOCK / SECTOR_SIZE,
        .max_write_zeroes_sectors = ZEROED_SECTORS_MAX,
        .max_write_zeroes_seg = 1,
        .write_zeroes_may_unmap = 1,
    };
}

/* Takes the outcome of a call to the disk, and notes a failure that is not the guest's own. */
static bool note_outcome(struct block *block, bool succeeded)
{
    bool is_refusal =
        errno == EINVAL || (errno == EROFS && block->disk->base->mode == THAW_DISK_READ_ONLY);
    if (!succeeded && !is_refusal)
        block->host_failure = errno;
    return succeeded;
}

/* A driver that cannot flush expects every change to last. */
static bool finish_change(struct block *block)
{
    return (block->device.transport.driver_features & FEATURE(VIRTIO_BLK_F_FLUSH)) ||
           note_outcome(block, disk_flush(block->disk));
}

static bool transfer(struct block *block, struct spans *data, uint64_t sector, bool is_write)
{
    size_t length = data->length;
    if (length % SECTOR_SIZE != 0 || length > SEGMENTS_MAX * SEGMENT_SIZE_MAX ||
        sector > UINT64_MAX / SECTOR_SIZE)
        return false;
    rate_charge(&block->account->rate, (uint32_t)length);
    if (!is_write) {
        block->account->read_bytes += length;
        return note_outcome(block, disk_read(block->disk, data, sector * SECTOR_SIZE));
    }
    if (!note_outcome(block, disk_write(block->disk, data, sector * SECTOR_SIZE)))
        return false;
    block->account->written_bytes += length;
    return finish_change(block);
}

static uint8_t status_of(bool succeeded)
{
    return succeeded ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR;
}

static uint8_t zero_range(struct block *block, struct spans *request, uint32_t known_flags)
{
    struct virtio_blk_discard_write_zeroes range;
    if (!spans_get(request, &range, sizeof range) || request->length > 0 ||
        range.num_sectors > ZEROED_SECTORS_MAX || range.sector > UINT64_MAX / SECTOR_SIZE)
        return VIRTIO_BLK_S_IOERR;
    if (range.flags & ~known_flags)
        return VIRTIO_BLK_S_UNSUPP;
    bool is_zeroed =
        disk_zero(block->disk, range.sector * SECTOR_SIZE, range.num_sectors * SECTOR_SIZE);
    return status_of(note_outcome(block, is_zeroed) && finish_change(block));
}

static uint8_t execute(struct block *block, struct chain *chain)
{
    struct virtio_blk_outhdr header;
    char id[VIRTIO_BLK_ID_BYTES] = {0};
    if (!spans_get(&chain->readable, &header, sizeof header))
        return VIRTIO_BLK_S_IOERR;
    /* Charging a block for every request keeps flushes and discards within the rate too. */
    if (header.type != VIRTIO_BLK_T_IN && header.type != VIRTIO_BLK_T_OUT)
        rate_charge(&block->account->rate, VOLUME_BLOCK);
    switch (header.type) {
    case VIRTIO_BLK_T_IN:
        return status_of(transfer(block, &chain->writable, header.sector, false));
    case VIRTIO_BLK_T_OUT:
        return status_of(transfer(block, &chain->readable, header.sector, true));
    case VIRTIO_BLK_T_FLUSH:
        return status_of(note_outcome(block, disk_flush(block->disk)));
    case VIRTIO_BLK_T_DISCARD:
        return zero_range(block, &chain->readable, 0);
    case VIRTIO_BLK_T_WRITE_ZEROES:
        return zero_range(block, &chain->readable, VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP);
    case VIRTIO_BLK_T_GET_ID:
        snprintf(id, sizeof id, "thaw-%u", block->device.slot);
        return status_of(spans_put(&chain->writable, id, sizeof id));
    default:
        return VIRTIO_BLK_S_UNSUPP;
    }
}

/* Splits off the chain's last byte, which takes the status. */
static uint8_t *take_status(struct spans *writable)
{
    if (writable->length == 0)
        return NULL;
    const struct iovec *last = &writable->parts[writable->count - 1];
    while (last->iov_len == 0)
        last--;
    uint8_t *status = (uint8_t *)last->iov_base + last->iov_len - 1;
    spans_truncate(writable, writable->length - 1);
    return status;
}

/*
 * Returns whether the guest is to see the failure, as it does on a file of the caller's. On a
 * private disk it would damage its files, and they would then be saved like any others.
 */
static bool handle_host_failure(struct block *block)
{
    struct device *device = &block->device;
    bool lacks_room = block->host_failure == ENOSPC || block->host_failure == EDQUOT;
    if (lacks_room && !block->room_awaited_until)
        block->room_awaited_until = deadline_after_ms(ROOM_WAIT_SECONDS * MS_PER_SECOND);
    if (lacks_room && deadline_left_ms(block->room_awaited_until) > 0) {
        device_kick_at(device, deadline_after_ms(ROOM_RETRY_MS));
        return false;
    }
    if (block->disk->base->mode != THAW_DISK_PRIVATE)
        return true;
    thaw_error error;
    errno = block->host_failure;
    if (lacks_room)
        fail_errno(&error,
                   "the sandbox was ended after its write had waited %d s for the host's disk",
                   ROOM_WAIT_SECONDS);
    else
        fail_errno(&error, "the sandbox was ended because its disk failed on the host");
    device->host->give_up(device->host, &error);
    return false;
}

static bool serve(struct device *device)
{
    struct block *block = (struct block *)device;
    struct virtqueue *queue = &device->queues[0];
    struct chain chain;
    /* One request at a time, so that the lock is let go between them and the disks alternate. */
    if (!rate_allows(&block->account->rate, device) || !virtqueue_pop(queue, &chain))
        return false;
    size_t room = chain.writable.length;
    uint8_t *status = take_status(&chain.writable);
    if (!status) {
        queue->is_broken = true;
        return false;
    }
    block->host_failure = 0;
    uint8_t outcome = execute(block, &chain);
    if (block->host_failure && !handle_host_failure(block)) {
        virtqueue_unpop(queue);
        return false;
    }
    /* While there is still no room, later writes need not wait again. */
    if (!block->host_failure)
        block->room_awaited_until = 0;
    *status = outcome;
    virtqueue_push(queue, &chain, room - chain.writable.length);
    return true;
}

const struct device_type block_type = {
    .virtio_id = VIRTIO_ID_BLOCK,
    .features = FEATURE(VIRTIO_BLK_F_SIZE_MAX) | FEATURE(VIRTIO_BLK_F_SEG_MAX) |
                FEATURE(VIRTIO_BLK_F_FLUSH) | FEATURE(VIRTIO_BLK_F_DISCARD) |
                FEATURE(VIRTIO_BLK_F_WRITE_ZEROES),
    .queue_count = 1,
    .size = sizeof(struct block),
    .read_config = read_config,
    .serve = serve,
};
