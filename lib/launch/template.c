#include "lib/launch/template.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/host/lock.h"
#include "base/string_list.h"
#include "lib/guest/agent.h"
#include "lib/launch/prefetch_profile.h"
#include "lib/sandbox/sandbox.h"
#include "lib/store/stamp.h"

/* Something in templates/NAME/, with the means to make it. Its key is "KIND-STAMP-VARIANT". */
struct cached {
    thaw_store *store;
    const char *name;
    const char *kind;
    uint32_t stamp; /* of its inputs */
    path_t variant;
    const struct snapshot *stale;
    deadline_t deadline;
    int32_t (*make)(const struct cached *cached, struct shelf *shelf, struct snapshot **made,
                    thaw_error *error);
    const struct snapshot *image;
    const struct shape *shape;
};

static bool open_usable(const struct cached *cached, const char *path, struct snapshot **snapshot)
{
    AUTO_CLOSE int directory = open(path, O_DIRECTORY | O_CLOEXEC);
    AUTO_RELEASE struct snapshot *found = NULL;
    if (directory < 0 || snapshot_open(directory, STATE_FILE, &found, NULL) != THAW_OK ||
        (cached->stale && cached->stale->manifest.id == found->manifest.id))
        return false;
    *snapshot = TAKE_POINTER(found);
    return true;
}

static int32_t find_or_make(const struct cached *cached, struct snapshot **snapshot,
                            thaw_error *error)
{
    path_t folder;
    path_t path;
    path_t lock_path;
    path_format(folder, "%s/templates/%s", cached->store->path, cached->name);
    path_format(path, "%s/%s-%08x-%s", folder, cached->kind, cached->stamp, cached->variant);
    if (open_usable(cached, path, snapshot))
        return THAW_OK;

    /* Of two first uses, one makes it and the other waits. */
    TRY(make_directories(folder, error));
    AUTO_CLOSE int lock = open(path_format(lock_path, "%s.lock", path),
                               O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock < 0 || !lock_file(lock, cached->deadline))
        return fail_errno(error, "cannot take a turn at making a template of '%s'", cached->name);
    if (open_usable(cached, path, snapshot))
        return THAW_OK;

    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    AUTO_RELEASE struct snapshot *made = NULL;
    TRY(store_discard(cached->store, path, error));
    TRY(staging_open(cached->store, &staging, error));
    TRY(cached->make(cached, &staging.layers.shelf, &made, error));
    TRY(staging_move(&staging, made, path, error));
    *snapshot = TAKE_POINTER(made);
    return THAW_OK;
}

char *template_default_root(const thaw_store *store, path_t path)
{
    return path_format(path, "%s/" DEFAULT_IMAGE ".ext4", store->support);
}

int32_t image_from_volume(const struct volume *root, const char *const *metadata,
                          struct shelf *shelf, struct snapshot **image, thaw_error *error)
{
    /* It only borrows the volume, and so is never closed. */
    struct snapshot loose = {.manifest.volume_count = FIRST_DISK_VOLUME + 1};
    loose.manifest.volumes[FIRST_DISK_VOLUME] = *root;
    return snapshot_copy(&loose, metadata, shelf, image, error);
}

int32_t image_from_file(int fd, const char *const *metadata, struct shelf *shelf,
                        struct snapshot **image, thaw_error *error)
{
    __attribute__((cleanup(volume_close))) struct volume root = {0};
    TRY(volume_from_file(&root, fd, error));
    return image_from_volume(&root, metadata, shelf, image, error);
}

static int32_t make_default_image(const struct cached *cached, struct shelf *shelf,
                                  struct snapshot **made, thaw_error *error)
{
    path_t path;
    store_progress(cached->store, "adding the image '%s' to the store (first use)", cached->name);
    int fd = open(template_default_root(cached->store, path), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open %s", path);
    return image_from_file(fd, NULL, shelf, made, error);
}

int32_t template_default_image(thaw_store *store, deadline_t deadline, struct snapshot **image,
                               thaw_error *error)
{
    path_t path;
    struct cached cached = {.store = store,
                            .name = DEFAULT_IMAGE,
                            .kind = "image",
                            .variant = "root",
                            .deadline = deadline,
                            .make = make_default_image};
    const char *const inputs[] = {template_default_root(store, path), NULL};
    TRY(template_stamp(store, cached.name, cached.kind, inputs, &cached.stamp, error));
    return find_or_make(&cached, image, error);
}

static int32_t warm_and_capture(thaw_sandbox *sandbox, const struct cached *cached,
                                struct shelf *shelf, struct snapshot **made, thaw_error *error)
{
    TRY(sandbox_hand_over(sandbox, &(thaw_sandbox_options){0}, NULL, AGENT_WAKE_CLONE,
                          cached->deadline, error));
    TRY(agent_warm_up(sandbox, cached->deadline, error));
    return sandbox_capture(sandbox, CAPTURE_SNAPSHOT, shelf, cached->deadline, made, error);
}

static int32_t make_template(const struct cached *cached, struct shelf *shelf,
                             struct snapshot **made, thaw_error *error)
{
    const struct shape *shape = cached->shape;
    store_progress(
        cached->store, "making the template of '%s' for %u vCPU%s and %llu MiB (first use)",
        cached->name, shape->cpus, shape->cpus == 1 ? "" : "s", shape->memory_bytes / MIB);
    thaw_sandbox *sandbox = NULL;
    TRY(sandbox_boot(cached->store, cached->image, shape, &(thaw_sandbox_options){0},
                     cached->deadline, &sandbox, error));
    int32_t status = warm_and_capture(sandbox, cached, shelf, made, error);
    thaw_sandbox_destroy(sandbox);
    TRY(status);
    return rehearse_template(cached->store, *made, cached->deadline, error);
}

int32_t template_get(thaw_store *store, const char *name, const struct snapshot *image,
                     const struct shape *shape, const struct snapshot *stale, deadline_t deadline,
                     struct snapshot **template, thaw_error *error)
{
    path_t kernel;
    path_t initrd;
    struct cached cached = {.store = store,
                            .name = name,
                            .kind = "warm",
                            .stamp = (uint32_t)image->manifest.id,
                            .stale = stale,
                            .deadline = deadline,
                            .make = make_template,
                            .image = image,
                            .shape = shape};
    const char *const inputs[] = {path_format(kernel, "%s/" KERNEL_FILE, store->support),
                                  path_format(initrd, "%s/" INITRD_FILE, store->support), NULL};
    TRY(template_stamp(store, name, cached.kind, inputs, &cached.stamp, error));
    path_format(cached.variant, "%u-%llu-%llu", shape->cpus, shape->memory_bytes / MIB,
                shape->disk_bytes / MIB);
    return find_or_make(&cached, template, error);
}
