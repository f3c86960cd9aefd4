#include "lib/store/cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "lib/host/lock.h"
#include "lib/store/learned_profile.h"
#include "lib/store/stamp.h"

static bool open_usable(const struct cached *cached, const char *path, struct snapshot **snapshot)
{
    AUTO_CLOSE int directory = open(path, O_DIRECTORY | O_CLOEXEC);
    AUTO_RELEASE struct snapshot *found = NULL;
    if (directory < 0 || snapshot_open(directory, STATE_FILE, &found, NULL) != THAW_OK ||
        (cached->stale && cached->stale->manifest.id == found->manifest.id))
        return false;
    profile_locate(found, path, RENEW_NEVER);
    *snapshot = TAKE_POINTER(found);
    return true;
}

int32_t cache_find_or_make(const struct cached *cached, struct snapshot **snapshot,
                           thaw_error *error)
{
    path_t folder;
    path_t path;
    path_t lock_path;
    uint32_t stamp = cached->image ? (uint32_t)cached->image->manifest.id : 0;
    TRY(stamp_inputs(cached->store, cached->name, cached->kind, cached->inputs, &stamp, error));
    path_format(folder, "%s/templates/%s", cached->store->path, cached->name);
    path_format(path, "%s/%s-%08x-%s", folder, cached->kind, stamp, cached->variant);
    if (open_usable(cached, path, snapshot))
        return THAW_OK;

    /* Of two first uses, one makes it and the other waits. */
    TRY(make_directories(folder, error));
    AUTO_CLOSE int lock = open(path_format(lock_path, "%s.lock", path),
                               O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock < 0 || !lock_file(lock, cached->deadline))
        return fail_errno(error, "cannot lock the templates of '%s'", cached->name);
    if (open_usable(cached, path, snapshot))
        return THAW_OK;

    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    AUTO_RELEASE struct snapshot *made = NULL;
    TRY(store_discard(cached->store, path, error));
    TRY(staging_open(cached->store, &staging, error));
    TRY(cached->make(cached, &staging, &made, error));
    TRY(staging_move(&staging, made, path, error));
    profile_locate(made, path, RENEW_NEVER);
    *snapshot = TAKE_POINTER(made);
    return THAW_OK;
}

char *default_image_file(const thaw_store *store, path_t path)
{
    return path_format(path, "%s/" DEFAULT_IMAGE ".ext4", store->support);
}

int32_t image_from_volume(const struct volume *root, const char *const *metadata,
                          struct layer_directory *layers, struct snapshot **image,
                          thaw_error *error)
{
    /* It only borrows the volume, and so is never closed. */
    struct snapshot loose = {.manifest.volume_count = FIRST_DISK_VOLUME + 1};
    loose.manifest.volumes[FIRST_DISK_VOLUME] = *root;
    return snapshot_copy(&loose, metadata, layers, image, error);
}

int32_t image_from_file(int fd, const char *const *metadata, struct layer_directory *layers,
                        struct snapshot **image, thaw_error *error)
{
    __attribute__((cleanup(volume_close))) struct volume root = {0};
    TRY(volume_from_file(&root, fd, error));
    return image_from_volume(&root, metadata, layers, image, error);
}

static int32_t make_default_image(const struct cached *cached, struct staging *staging,
                                  struct snapshot **made, thaw_error *error)
{
    path_t path;
    store_progress(cached->store, "adding the image '%s' to the store (first use)", cached->name);
    int fd = open(default_image_file(cached->store, path), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open %s", path);
    return image_from_file(fd, NULL, &staging->layers.base, made, error);
}

int32_t default_image_get(thaw_store *store, deadline_t deadline, struct snapshot **image,
                          thaw_error *error)
{
    path_t path;
    struct cached cached = {.store = store,
                            .name = DEFAULT_IMAGE,
                            .kind = "image",
                            .inputs = {default_image_file(store, path)},
                            .variant = "root",
                            .deadline = deadline,
                            .make = make_default_image};
    return cache_find_or_make(&cached, image, error);
}
