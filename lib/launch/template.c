#include "lib/launch/template.h"

#include "base/string_list.h"
#include "lib/launch/image_commands.h"
#include "lib/launch/prefetch_profile.h"
#include "lib/store/cache.h"

static int32_t warm_and_capture(thaw_sandbox *sandbox, const struct cached *cached,
                                struct layer_directory *layers, struct snapshot **made,
                                thaw_error *error)
{
    TRY(launch_hand_over(sandbox, &(thaw_sandbox_options){0}, AGENT_WAKE_CLONE, cached->deadline,
                         error));
    const char *const *warm = CONST_STRINGS(sandbox->settings.warm);
    if (warm)
        TRY(image_run_step(sandbox, "warm", warm, cached->deadline, error));
    TRY(agent_warm_up(&sandbox->guest, cached->deadline, error));
    return sandbox_capture(sandbox, ON_SNAPSHOT, layers, cached->deadline, made, error);
}

static int32_t make_template(const struct cached *cached, struct staging *staging,
                             struct snapshot **made, thaw_error *error)
{
    const struct shape *shape = cached->shape;
    store_progress(
        cached->store, "making the template of '%s' for %u vCPU%s and %llu MiB (first use)",
        cached->name, shape->cpus, shape->cpus == 1 ? "" : "s", shape->memory_bytes / MIB);
    thaw_sandbox *sandbox = NULL;
    thaw_sandbox_options options = {.flags = THAW_SANDBOX_COLD,
                                    .cpus = shape->cpus,
                                    .memory_bytes = shape->memory_bytes,
                                    .disk_bytes = shape->disk_bytes};
    AUTO_LAUNCH struct launch launch = {cached->store, cached->name, &options,
                                        .deadline = cached->deadline};
    TRY(launch_load_settings(&launch, cached->image, ON_START, error));
    TRY(launch_boot(&launch, cached->image, &sandbox, error));
    int32_t status = warm_and_capture(sandbox, cached, &staging->layers.base, made, error);
    thaw_sandbox_destroy(sandbox);
    TRY(status);
    return record_prefetch_profile(cached->store, *made, staging->path, cached->deadline, error);
}

int32_t template_get(const struct launch *launch, const struct snapshot *image,
                     const struct shape *shape, const struct snapshot *stale,
                     struct snapshot **template, thaw_error *error)
{
    thaw_store *store = launch->store;
    path_t kernel;
    path_t initrd;
    struct cached cached = {.store = store,
                            .name = launch->name,
                            .kind = TEMPLATE_KIND,
                            .inputs = {path_format(kernel, "%s/" KERNEL_FILE, store->support),
                                       path_format(initrd, "%s/" INITRD_FILE, store->support)},
                            .stale = stale,
                            .deadline = launch->deadline,
                            .make = make_template,
                            .image = image,
                            .shape = shape};
    path_format(cached.variant, "%u-%llu-%llu", shape->cpus, shape->memory_bytes / MIB,
                shape->disk_bytes / MIB);
    return cache_find_or_make(&cached, template, error);
}
