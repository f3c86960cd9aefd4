/* Every container starts from one small image, which holds nothing but thaw-container. */
#include <inttypes.h>
#include <sys/stat.h>

#include "tools/runtime/keeper.h"

#define IMAGE_PREFIX "container-base-"
#define IMAGE_FOLDER "container-root"

static void note_other_image(void *context, const thaw_entry *entry)
{
    if (entry->kind == THAW_KIND_IMAGE && starts_with(entry->name, IMAGE_PREFIX))
        word_list_add(context, allocated(strdup(entry->name)));
}

/* The containers that run from an earlier build's image are unharmed by its removal. */
static int32_t add_image(thaw_store *store, const char *name, const char *folder, thaw_error *error)
{
    struct word_list images = {0};
    int32_t status = thaw_image_add(store, name, folder, NULL, error);
    if (status != THAW_OK)
        return status == THAW_E_EXISTS ? THAW_OK : status;
    thaw_store_list(store, note_other_image, &images, NULL);
    for (size_t i = 0; i < images.count; i++) {
        if (strcmp(images.words[i], name) != 0)
            thaw_store_remove(store, images.words[i], 0, NULL);
    }
    return THAW_OK;
}

static int32_t find_image(thaw_store *store, char name[THAW_NAME_MAX + 1], thaw_error *error)
{
    path_t folder, program;
    struct stat file;
    char *support;
    TRY(thaw_support_dir(&support, error));
    path_format(folder, "%s/" IMAGE_FOLDER, support);
    thaw_free(support);
    if (stat(path_format(program, "%s" CONTAINER_PROGRAM, folder), &file) < 0)
        return fail_errno(error, "cannot find %s", program);
    snprintf(name, THAW_NAME_MAX + 1, IMAGE_PREFIX "%" PRIx64 "-%" PRIx64, (uint64_t)file.st_mtime,
             (uint64_t)file.st_size);
    thaw_entry entry = {.size = sizeof entry};
    return thaw_store_stat(store, name, &entry, NULL) == THAW_OK
               ? THAW_OK
               : add_image(store, name, folder, error);
}

int32_t machine_start(struct keeper *keeper, const char *tree, thaw_error *error)
{
    const struct plan *plan = &keeper->plan;
    char image[THAW_NAME_MAX + 1];
    thaw_store *store;
    thaw_store_options place = {.size = sizeof place, .path = plan->runtime->store};
    thaw_mount share = {sizeof share, THAW_MOUNT_PASSTHROUGH, tree, CONTAINER_SHARE};
    thaw_sandbox_options options = {
        .size = sizeof options,
        .from = image,
        .cpus = plan->limits.cpus,
        .memory_bytes = limits_guest_memory(&plan->limits),
        .network = &plan->network.options,
        .audit = plan->network.audit.path ? &plan->network.audit : NULL,
        .mounts = (const thaw_mount *const[]){&share, NULL},
    };
    TRY(thaw_store_open(&place, &store, error));
    int32_t status = find_image(store, image, error)
                         ?: thaw_sandbox_create(store, &options, &keeper->sandbox, error);
    thaw_store_close(store);
    return status;
}
