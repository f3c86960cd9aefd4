/* A disk in use: a volume's read-only layers under one sparse copy-on-write file. */
#ifndef SNAPSHOT_DISK_H
#define SNAPSHOT_DISK_H

#include "snapshot/bitmap.h"
#include "snapshot/changes.h"

struct disk {
    const struct volume *base;
    int scratch;           /* a write-through disk has the caller's file here, and uses no layer */
    struct bitmap written; /* blocks that are in the scratch file */
    struct bitmap zeroed;  /* blocks that were discarded, unless they were written since */
    _Atomic uint64_t written_blocks; /* any thread may read it */
};

/* Takes `scratch`, and borrows `base` until the next rebase. */
int32_t disk_open(struct disk *disk, const struct volume *base, int scratch, thaw_error *error);
void disk_close(struct disk *disk);

/* These set errno on failure: EINVAL outside the disk, EROFS on a read-only one. */
bool disk_read(struct disk *disk, struct spans *into, uint64_t offset);
bool disk_write(struct disk *disk, struct spans *from, uint64_t offset);
bool disk_zero(struct disk *disk, uint64_t offset, uint64_t length);
bool disk_flush(struct disk *disk);

/* Sends what differs from the base. The disk stays as it is. */
int32_t disk_put_changes(const struct disk *disk, struct sink *sink, thaw_error *error);

/* Forgets all changes, and shows `base`, which has the same size. */
void disk_rebase(struct disk *disk, const struct volume *base);

#endif
