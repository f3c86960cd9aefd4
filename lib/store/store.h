/*
 * The store's folder:
 *
 *     names/NAME/         state, layers and profile; a named sandbox has also "origin" and "lock",
 *                         and while it is started the two files of holder_link.h
 *     templates/NAME/     what was made from the image NAME, and can be made again
 *     staging/            work under way, each piece beside a lock that its maker holds
 */
#ifndef LIB_STORE_STORE_H
#define LIB_STORE_STORE_H

#include "lib/store/holder_link.h"
#include "lib/store/layer_directory.h"
#include "lib/store/settings.h"
#include "lib/store/snapshot.h"

#define DEFAULT_IMAGE "python"
#define ORIGIN_FILE "origin"

struct thaw_store {
    atomic_uint references;
    char *path;
    char *support;
    char *scratch;
    uint32_t kvm_kind;
    thaw_progress_fn progress;
    void *progress_context;
    struct shared_snapshots in_use;
    _Atomic uint64_t accepted_state; /* the last manifest whose CPU a monitor found usable */
};

/* thaw_store_close lets go. */
thaw_store *store_retain(thaw_store *store);

__attribute__((format(printf, 2, 3))) void store_progress(const thaw_store *store,
                                                          const char *format, ...);

/* A file with no name, which vanishes with its last descriptor. */
int32_t store_scratch_file(const thaw_store *store, int *fd, thaw_error *error);

int32_t store_check_name(const char *name, thaw_error *error);

/* Also refuses a name that is taken. */
int32_t store_check_new_name(const thaw_store *store, const char *name, thaw_error *error);

/* All that the folder of names holds, and the default image, in order. */
int32_t store_list_names(const thaw_store *store, char ***names, thaw_error *error);

/* A name's directory. A named sandbox is used by whoever holds `lock`. */
struct entry {
    int directory;
    int lock; /* -1 for any other kind */
    int loan; /* see entry_borrow */
};

#define ENTRY_NONE ((struct entry){.directory = -1, .lock = -1, .loan = -1})

/* Opens the directory, and a sandbox's lock file without taking it. */
int32_t entry_find(const thaw_store *store, const char *name, struct entry *entry,
                   thaw_error *error);

/* The same, and waits for a sandbox's lock. One that is started is refused. */
int32_t entry_take(const thaw_store *store, const char *name, deadline_t deadline,
                   struct entry *entry, thaw_error *error);
int32_t entry_fail_started(const char *name, thaw_error *error);

/* The same, but for one that is started it opens `link` instead, and the entry stays unlocked. */
int32_t entry_take_or_link(const thaw_store *store, const char *name, deadline_t deadline,
                           struct entry *entry, struct holder_link *link, thaw_error *error);

/* After a call has failed. If the holder was ending just then, closes both for another try. */
bool entry_lost_its_holder(struct entry *entry, struct holder_link *link);

/*
 * For reading its files. A started sandbox is saved first, and its holder then leaves them alone
 * until the entry is closed.
 */
int32_t entry_borrow(const thaw_store *store, const char *name, deadline_t deadline,
                     struct entry *entry, thaw_error *error);
int32_t entry_check_is_sandbox(const struct entry *entry, const char *name, thaw_error *error);

/* For a locked entry. If its last holder died, says so once, and from when its state is. */
void entry_report_lost_holder(const thaw_store *store, const struct entry *entry, const char *name);

/* "2025-01-31 12:00:00", in local time. */
#define SAVED_AT_SIZE sizeof "YYYY-MM-DD hh:mm:ss"
const char *entry_saved_at(const struct entry *entry, char text[SAVED_AT_SIZE]);

void entry_close(struct entry *entry);
#define AUTO_CLOSE_ENTRY __attribute__((cleanup(entry_close)))

/* Opens the state of the entry `name`. If only its memory is damaged, the error has the remedy. */
int32_t entry_open(const struct entry *entry, const char *name, struct snapshot **snapshot,
                   thaw_error *error);

/* The same for a boot, as snapshot_open_disks. */
int32_t entry_open_disks(const struct entry *entry, const char *name, struct snapshot **snapshot,
                         thaw_error *error);

/* Reads its state file alone. */
int32_t entry_load_settings(const struct entry *entry, struct settings *settings,
                            thaw_error *error);

/* Whether `file` is the name of one of its layers. */
bool manifest_uses_file(const struct manifest *manifest, const char *file);

/* Removes from a locked entry the files that neither its state nor its origin uses. */
void entry_sweep(const struct entry *entry);

/* These open what `name` holds now, which for the default image may mean making it. */
int32_t store_load(thaw_store *store, const char *name, deadline_t deadline,
                   struct snapshot **snapshot, thaw_error *error);
int32_t store_load_disks(thaw_store *store, const char *name, deadline_t deadline,
                         struct snapshot **snapshot, thaw_error *error);

/* Makes a rename within it durable. */
int32_t store_sync_folder(const char *path, thaw_error *error);

/* Replaces a small file whose loss does no harm, so a failure goes unreported. */
void store_write_hint(const char *path, const void *data, size_t length);

/* A directory that appears under its final name whole or not at all. */
struct staging {
    path_t path;
    int lock;
    struct host_directory layers;
};

#define STAGING_NONE ((struct staging){.lock = -1, .layers.directory = -1})

/* Removes what dead processes left behind, as staging_open does too. */
void staging_collect_leftovers(const thaw_store *store);

int32_t staging_open(const thaw_store *store, struct staging *staging, thaw_error *error);

/* Writes the snapshot, whose layers are in the staging directory, and moves it to `path`. */
int32_t staging_move(struct staging *staging, const struct snapshot *snapshot, const char *path,
                     thaw_error *error);

/* Likewise, to a new name. With `sandbox` it becomes a named sandbox, whose lock that then holds.
 */
int32_t staging_publish(const thaw_store *store, struct staging *staging,
                        const struct snapshot *snapshot, const char *name, struct entry *sandbox,
                        thaw_error *error);

/* Likewise, in exchange for the image `name`, which staging_close then removes. */
int32_t staging_replace(const thaw_store *store, struct staging *staging,
                        const struct snapshot *snapshot, const char *name, thaw_error *error);

/* Removes it, unless it was moved. */
void staging_close(struct staging *staging);
#define AUTO_CLOSE_STAGING __attribute__((cleanup(staging_close)))

/* Removes a tree so that it goes all at once. It need not exist. */
int32_t store_discard(const thaw_store *store, const char *path, thaw_error *error);

#endif
