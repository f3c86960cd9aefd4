/* The state file of a snapshot or an image. docs/snapshots.md gives its format. */
#ifndef SNAPSHOT_MANIFEST_H
#define SNAPSHOT_MANIFEST_H

#include <elf.h>

#include "snapshot/codec.h"
#include "snapshot/volume.h"

#define MANIFEST_VERSION 1
#define MANIFEST_SIZE_MAX (8 * MIB)
#define MACHINE_STATE_MAX (2 * MIB)
#define METADATA_ENTRIES_MAX 4096

#define CPUS_MAX 32
#define MEMORY_MIN (64 * MIB)
#define MEMORY_MAX (64 * GIB)
#define MEMORY_UNIT (2 * MIB)
#define DISK_MAX TIB
#define DISKS_MAX (1 + THAW_EXTRA_DISKS_MAX)

#define MEMORY_VOLUME 0
#define FIRST_DISK_VOLUME 1
#define VOLUMES_MAX (FIRST_DISK_VOLUME + DISKS_MAX)

#ifdef __aarch64__
#define HOST_ARCHITECTURE EM_AARCH64
#else
#define HOST_ARCHITECTURE EM_X86_64
#endif

/* An image has no CPUs, no machine state, and an empty memory volume. */
struct manifest {
    uint64_t id; /* random */
    uint64_t saved_at;
    uint32_t cpus;
    uint32_t volume_count;
    struct volume volumes[VOLUMES_MAX];
    uint8_t *machine; /* vCPUs and devices; only the monitor looks inside */
    uint32_t machine_length;
    char **metadata; /* "key=value"; only the library looks inside */
};

void manifest_close(struct manifest *manifest);

/* Appends the whole file to an empty encoder. */
int32_t manifest_encode(const struct manifest *manifest, struct buffer *file, thaw_error *error);

/* These fill an empty manifest, which needs closing even after a failure. No layer is opened. */
int32_t manifest_decode(struct manifest *manifest, const uint8_t *data, size_t length,
                        thaw_error *error);
int32_t manifest_read(struct manifest *manifest, int fd, thaw_error *error);

/* Whether a monitor that was built for one can load the other. */
bool manifest_same_machine(const struct manifest *one, const struct manifest *other);

/* Whether it has the size of a machine, but only the disks of one. */
static inline bool manifest_lacks_memory(const struct manifest *manifest)
{
    return manifest->cpus > 0 && !manifest->machine;
}

static inline uint32_t manifest_extents_max(uint32_t volume_index)
{
    return volume_index == MEMORY_VOLUME ? MEMORY_EXTENTS_MAX : DISK_EXTENTS_MAX;
}

#endif
