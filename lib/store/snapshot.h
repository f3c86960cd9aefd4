/* A snapshot or an image that is open: its manifest and all its layers. It never changes. */
#ifndef LIB_STORE_SNAPSHOT_H
#define LIB_STORE_SNAPSHOT_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/files.h"
#include "snapshot/commit.h"
#include "snapshot/manifest.h"

#define STATE_FILE "state"
#define LAYER_SUFFIX ".layer"

/* Beside its settings, a manifest's metadata describes its guest. So does lib/network/. */
#define KEY_OWN_AGENT "own-agent"

enum profile_renewal {
    RENEW_NEVER,     /* a template serves all kinds of work */
    RENEW_IN_MAKING, /* one that is not yet stored */
    RENEW_WHEN_OLD,  /* a user's snapshot */
    RENEW_EACH_TURN, /* a named sandbox */
};

struct snapshot {
    atomic_uint references;
    struct manifest manifest;
    int state;    /* the encoded manifest, read-only */
    char *folder; /* of its learned profile, or NULL */
    enum profile_renewal profile_renewal;
    struct shared_snapshots *shared_in;
    struct snapshot *next_shared;
};

/* Those that are in use. The list holds no reference, and must outlast its members. */
struct shared_snapshots {
    pthread_mutex_t lock;
    struct snapshot *first;
};

/* Fill in its manifest, then seal it. NULL when memory runs out. */
struct snapshot *snapshot_new(void);
int32_t snapshot_seal(struct snapshot *snapshot, thaw_error *error);

struct snapshot *snapshot_retain(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);

/*
 * Swaps one that was just opened for the same that is in use, or else lists it. All its clones then
 * share one set of descriptors, and each spawn has fewer to copy and close.
 */
void snapshot_share(struct shared_snapshots *list, struct snapshot **snapshot);

static inline void snapshot_release_variable(struct snapshot **snapshot)
{
    snapshot_release(*snapshot);
}
#define AUTO_RELEASE __attribute__((cleanup(snapshot_release_variable)))

static inline const char *const *snapshot_metadata(const struct snapshot *snapshot)
{
    return (const char *const *)snapshot->manifest.metadata;
}

/* Reads the state file `name` alone. The manifest needs closing even after a failure. */
int32_t snapshot_peek(int directory, const char *name, struct manifest *manifest,
                      thaw_error *error);
int32_t snapshot_open(int directory, const char *name, struct snapshot **snapshot,
                      thaw_error *error);

/* Leaves out its memory and its machine state, so the result can be booted but not restored. */
int32_t snapshot_open_disks(int directory, const char *name, struct snapshot **snapshot,
                            thaw_error *error);

char *layer_name(path_t name, const struct layer *layer);

/* Opens one layer that a state file in `directory` names, and checks its trailer. */
int32_t snapshot_open_layer(int directory, struct layer *layer, thaw_error *error);

/*
 * Damage that only the checksums show is noted in the file's sticky bit. That takes no space, and
 * every snapshot that links the layer sees it.
 */
void layer_mark_damaged(const struct layer *layer, bool is_damaged);
bool layer_is_marked_damaged(const struct layer *layer);

/* Makes its layers, which must be in `directory`, durable, then replaces the state file `name`. */
int32_t snapshot_write(const struct snapshot *snapshot, int directory, const char *name,
                       thaw_error *error);

/* The same state with other metadata, and with its layers in `layers`. */
int32_t snapshot_copy(const struct snapshot *source, const char *const *metadata,
                      struct layer_directory *layers, struct snapshot **copy, thaw_error *error);

#endif
