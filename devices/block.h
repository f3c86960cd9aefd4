/* virtio-block. Its calls block, so it gets a loop and a thread that no other kind shares. */
#ifndef DEVICES_BLOCK_H
#define DEVICES_BLOCK_H

#include "devices/rate.h"
#include "snapshot/disk.h"

/* Shared by all of a machine's disks. */
struct disk_account {
    struct rate rate;
    _Atomic uint64_t read_bytes;
    _Atomic uint64_t written_bytes;
};

extern const struct device_type block_type;

/* Once, before the guest runs. Both are borrowed. */
void block_attach(struct device *device, struct disk *disk, struct disk_account *account);

#endif
