#include "lib/launch/template.h"

#include "base/string_list.h"
#include "lib/launch/image_commands.h"
#include "lib/launch/prefetch_profile.h"
#include "lib/store/cache.h"

/* Enough to pass the half minute after which Linux writes back what is dirty. */
#define QUIET_SKIPS 16

/*
 * Linux puts off some work until seconds after its boot, above all the reporting of free memory.
 * Every clone would do it again, on pages of its own, so the guest skips ahead until it is done.
 */
static int32_t age_guest(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error)
{
    struct monitor *monitor = &sandbox->monitor;
    uint64_t reports = 0;
    for (int quiet_skips = 0; quiet_skips < QUIET_SKIPS;) {
        TRY(monitor_call(monitor, REQUEST_REPORT, deadline, error));
        uint64_t reports_before = reports;
        reports = monitor_facts(monitor).free_page_reports;
        if (reports == reports_before) {
            TRY(monitor_call(monitor, REQUEST_SKIP_TIME, deadline, error));
            quiet_skips++;
        } else {
            quiet_skips = 0;
        }
        /* The guest gets its turn meanwhile. */
        TRY(agent_ping(&sandbox->guest, deadline, error));
    }
    return THAW_OK;
}

static int32_t warm_and_capture(thaw_sandbox *sandbox, const struct cached *cached,
                                struct layer_directory *layers, struct snapshot **made,
                                thaw_error *error)
{
    /* Ageing does most good at the end, but an image's own programs must not see time leap. */
    bool runs_own_programs = sandbox->settings.start.argv || sandbox->settings.warm;
    if (runs_own_programs)
        TRY(age_guest(sandbox, cached->deadline, error));
    TRY(launch_hand_over(sandbox, &(thaw_sandbox_options){0}, AGENT_WAKE_CLONE, cached->deadline,
                         error));
    const char *const *warm = CONST_STRINGS(sandbox->settings.warm);
    if (warm)
        TRY(image_run_step(sandbox, "warm", warm, cached->deadline, error));
    TRY(agent_warm_up(&sandbox->guest, cached->deadline, error));
    if (!runs_own_programs)
        TRY(age_guest(sandbox, cached->deadline, error));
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
