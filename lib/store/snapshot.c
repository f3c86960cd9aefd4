#include "lib/store/snapshot.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "base/io.h"
#include "base/string_list.h"

char *layer_name(path_t name, const struct layer *layer)
{
    return path_format(name, "%016" PRIx64 LAYER_SUFFIX, layer->id);
}

struct snapshot *snapshot_new(void)
{
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (snapshot) {
        snapshot->references = 1;
        snapshot->state = -1;
    }
    return snapshot;
}

struct snapshot *snapshot_retain(struct snapshot *snapshot)
{
    snapshot->references++;
    return snapshot;
}

/* Says whether it was the last. */
static bool drop_reference(struct snapshot *snapshot)
{
    struct shared_snapshots *list = snapshot->shared_in;
    if (!list)
        return --snapshot->references == 0;
    pthread_mutex_lock(&list->lock);
    bool was_last = --snapshot->references == 0;
    if (was_last) {
        struct snapshot **place = &list->first;
        while (*place != snapshot)
            place = &(*place)->next_shared;
        *place = snapshot->next_shared;
    }
    pthread_mutex_unlock(&list->lock);
    return was_last;
}

void snapshot_release(struct snapshot *snapshot)
{
    if (!snapshot || !drop_reference(snapshot))
        return;
    manifest_close(&snapshot->manifest);
    close_fd(&snapshot->state);
    free(snapshot->folder);
    free(snapshot);
}

/* An id alone would not do, since whoever wrote a file chose it. */
static bool is_same(const struct snapshot *one, const struct snapshot *other)
{
    return one->manifest.id == other->manifest.id && are_same_file(one->state, other->state);
}

void snapshot_share(struct shared_snapshots *list, struct snapshot **snapshot)
{
    struct snapshot *opened = *snapshot;
    pthread_mutex_lock(&list->lock);
    struct snapshot *found = list->first;
    while (found && !is_same(found, opened))
        found = found->next_shared;
    if (found) {
        *snapshot = snapshot_retain(found);
    } else {
        opened->shared_in = list;
        opened->next_shared = list->first;
        list->first = opened;
    }
    pthread_mutex_unlock(&list->lock);
    if (found)
        snapshot_release(opened);
}

static int32_t write_manifest(const struct manifest *manifest, int fd, thaw_error *error)
{
    struct buffer file = {0};
    int32_t status = manifest_encode(manifest, &file, error);
    if (status == THAW_OK && (fd < 0 || !io_write_at(fd, file.data, file.length, 0)))
        status = fail_errno(error, "cannot write a state file");
    buffer_free(&file);
    return status;
}

int32_t snapshot_seal(struct snapshot *snapshot, thaw_error *error)
{
    snapshot->manifest.id = random_id();
    snapshot->manifest.saved_at = (uint64_t)time(NULL);
    snapshot->state = memfd_create("thaw-state", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    TRY(write_manifest(&snapshot->manifest, snapshot->state, error));
    if (fcntl(snapshot->state, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) != 0)
        return fail_errno(error, "cannot seal a state file");
    return THAW_OK;
}

/* Without blocking, in case something has put a FIFO there. */
static int open_part(int directory, const char *name)
{
    return openat(directory, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
}

static int32_t read_state(int directory, const char *name, struct manifest *manifest, int *fd,
                          thaw_error *error)
{
    *fd = open_part(directory, name);
    if (*fd < 0 && errno == ENOENT)
        return fail(error, THAW_E_CORRUPT, "its state file is missing");
    if (*fd < 0)
        return fail_errno(error, "cannot open its state file");
    return manifest_read(manifest, *fd, error);
}

int32_t snapshot_peek(int directory, const char *name, struct manifest *manifest, thaw_error *error)
{
    AUTO_CLOSE int fd = -1;
    return read_state(directory, name, manifest, &fd, error);
}

int32_t snapshot_open_layer(int directory, struct layer *layer, thaw_error *error)
{
    path_t name;
    layer->fd = open_part(directory, layer_name(name, layer));
    if (layer->fd < 0 && errno == ENOENT)
        return fail(error, THAW_E_CORRUPT, "its file %s is missing", name);
    if (layer->fd < 0)
        return fail_errno(error, "cannot open its file %s", name);
    return layer_check(layer, error);
}

void layer_mark_damaged(const struct layer *layer, bool is_damaged)
{
    if (layer_is_marked_damaged(layer) != is_damaged)
        fchmod(layer->fd, S_IRUSR | (is_damaged ? S_ISVTX : 0));
}

bool layer_is_marked_damaged(const struct layer *layer)
{
    struct stat status;
    return fstat(layer->fd, &status) == 0 && (status.st_mode & S_ISVTX);
}

/* A damaged disk is still opened, since most of its files can be rescued. */
static int32_t refuse_marked_memory(const struct volume *memory, thaw_error *error)
{
    path_t name;
    for (uint32_t i = 0; i < memory->layer_count; i++) {
        if (layer_is_marked_damaged(&memory->layers[i]))
            return fail(error, THAW_E_CORRUPT, "its file %s did not match its checksums",
                        layer_name(name, &memory->layers[i]));
    }
    return THAW_OK;
}

static int32_t open_layers(int directory, struct volume *volume, thaw_error *error)
{
    if (volume->mode == THAW_DISK_WRITE_THROUGH)
        return fail(error, THAW_E_CORRUPT, "it refers to a disk outside itself");
    for (uint32_t i = 0; i < volume->layer_count; i++)
        TRY(snapshot_open_layer(directory, &volume->layers[i], error));
    return THAW_OK;
}

static int32_t blank_memory(struct snapshot *snapshot, thaw_error *error)
{
    free(TAKE_POINTER(snapshot->manifest.machine));
    snapshot->manifest.machine_length = 0;
    struct volume *memory = &snapshot->manifest.volumes[MEMORY_VOLUME];
    uint64_t size = memory->size;
    close_fd(&snapshot->state); /* it no longer describes the manifest */
    volume_close(memory);
    return volume_grow(memory, size, error);
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not model cleanup attributes */
static int32_t open_volumes(int directory, const char *name, bool with_memory,
                            struct snapshot **snapshot, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *opened = snapshot_new();
    if (!opened)
        return fail_no_memory(error);
    TRY(read_state(directory, name, &opened->manifest, &opened->state, error));
    if (!with_memory)
        TRY(blank_memory(opened, error));
    else if (manifest_lacks_memory(&opened->manifest))
        return fail(error, THAW_E_CORRUPT, "its memory was lost");
    for (uint32_t i = 0; i < opened->manifest.volume_count; i++)
        TRY(open_layers(directory, &opened->manifest.volumes[i], error));
    TRY(refuse_marked_memory(&opened->manifest.volumes[MEMORY_VOLUME], error));
    *snapshot = TAKE_POINTER(opened);
    return THAW_OK;
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

int32_t snapshot_open(int directory, const char *name, struct snapshot **snapshot,
                      thaw_error *error)
{
    return open_volumes(directory, name, true, snapshot, error);
}

int32_t snapshot_open_disks(int directory, const char *name, struct snapshot **snapshot,
                            thaw_error *error)
{
    return open_volumes(directory, name, false, snapshot, error);
}

int32_t snapshot_write(const struct snapshot *snapshot, int directory, const char *name,
                       thaw_error *error)
{
    const struct manifest *manifest = &snapshot->manifest;
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        for (uint32_t j = 0; j < manifest->volumes[i].layer_count; j++) {
            if (fsync(manifest->volumes[i].layers[j].fd) != 0)
                return fail_errno(error, "cannot write a layer");
        }
    }
    path_t draft;
    unlinkat(directory, path_format(draft, "%s.new", name), 0);
    AUTO_CLOSE int fd = openat(directory, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR);
    TRY(write_manifest(manifest, fd, error));
    /* The layers' names must last before the name of the file that lists them does. */
    if (fsync(fd) != 0 || fsync(directory) != 0 ||
        renameat(directory, draft, directory, name) != 0 || fsync(directory) != 0)
        return fail_errno(error, "cannot write a state file");
    return THAW_OK;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not model cleanup attributes */
int32_t snapshot_copy(const struct snapshot *source, const char *const *metadata,
                      struct layer_directory *layers, struct snapshot **copy, thaw_error *error)
{
    const struct manifest *from = &source->manifest;
    AUTO_RELEASE struct snapshot *made = snapshot_new();
    if (!made || !strings_add_all(&made->manifest.metadata, metadata))
        return fail_no_memory(error);
    struct manifest *to = &made->manifest;
    to->cpus = from->cpus;
    to->volume_count = from->volume_count;
    if (from->machine) {
        to->machine = malloc(from->machine_length);
        if (!to->machine)
            return fail_no_memory(error);
        memcpy(to->machine, from->machine, from->machine_length);
        to->machine_length = from->machine_length;
    }
    for (uint32_t i = 0; i < from->volume_count; i++)
        TRY(volume_commit(&to->volumes[i], &from->volumes[i], NULL, manifest_extents_max(i), layers,
                          error));
    TRY(snapshot_seal(made, error));
    *copy = TAKE_POINTER(made);
    return THAW_OK;
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */
