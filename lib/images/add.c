/* Adds an image: finds its root disk, lets a setup command change that, and stores it. */
#include <string.h>

#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/host/host.h"
#include "lib/images/build.h"
#include "lib/launch/image_commands.h"
#include "lib/launch/launch.h"
#include "lib/store/cache.h"

#define DEFAULT_MAX_BYTES (32 * GIB)
/* So that the file system fits on the largest disk. */
#define HIGHEST_MAX_BYTES (DISK_MAX / 2)

struct addition {
    thaw_image_options options;
    thaw_sandbox_options setup_sandbox;
    struct image_import import;
    struct snapshot *image; /* as far as it has come; its settings are kept in `import` */
};

static bool is_empty(const char *const *argv)
{
    return argv && !argv[0];
}

static int32_t read_options(struct addition *addition, const thaw_image_options *given,
                            thaw_error *error)
{
    thaw_image_options *options = &addition->options;
    thaw_sandbox_options *machine = &addition->setup_sandbox;
    thaw_sandbox_options defaults;
    TRY(API_READ(options, given, error));
    TRY(launch_read_options(
        &defaults, &(thaw_sandbox_options){.size = sizeof defaults, .env = options->env}, error));
    TRY(launch_read_options(machine, options->setup_sandbox, error));
    if (options->flags & ~(uint64_t)THAW_IMAGE_REPLACE)
        return fail_invalid(error, "unknown THAW_IMAGE_ flags");
    if (is_empty(options->setup) || is_empty(options->start) || is_empty(options->ready) ||
        is_empty(options->warm))
        return fail_invalid(error, "a command may not be empty");
    if (!options->start && (options->ready || options->ready_port || options->ready_timeout_ms))
        return fail_invalid(error, "there is no start command to be ready");
    if (options->ready_port > UINT16_MAX)
        return fail_invalid(error, "%u is not a port", options->ready_port);
    if (options->max_bytes > HIGHEST_MAX_BYTES)
        return fail_invalid(error, "the size limit may be %llu GiB at most",
                            HIGHEST_MAX_BYTES / GIB);
    if (options->workdir && options->workdir[0] != '/')
        return fail_invalid(error, "the working directory must start with '/'");
    if (!options->dockerfile && (options->build_target || strings_count(options->build_args)))
        return fail_invalid(error, "build arguments and a target are only for a Dockerfile");
    if (machine->from || (machine->flags & THAW_SANDBOX_OWN_AGENT))
        return fail_invalid(error, "the setup's sandbox is always the image's, as it is");
    return THAW_OK;
}

/* Makes addition->image the root disk of `source`, with its layers in `layers`. */
static int32_t keep_root_of(struct addition *addition, const struct snapshot *source,
                            struct layer_directory *layers, thaw_error *error)
{
    struct snapshot *kept;
    const struct volume *root = &source->manifest.volumes[FIRST_DISK_VOLUME];
    AUTO_STRINGS char **metadata = NULL;
    if (!settings_store(&addition->import.settings, ON_SNAPSHOT, &metadata))
        return fail_no_memory(error);
    TRY(image_from_volume(root, CONST_STRINGS(metadata), layers, &kept, error));
    snapshot_release(addition->image);
    addition->image = kept;
    return THAW_OK;
}

static int32_t load_stored(struct addition *addition, const char *name, thaw_error *error)
{
    struct image_import *import = &addition->import;
    TRY(store_load(import->store, name, import->deadline, &addition->image, error));
    if (addition->image->manifest.machine)
        return fail_invalid(error, "it is a snapshot or a sandbox, and not an image");
    return settings_load(&import->settings, snapshot_metadata(addition->image), ON_SNAPSHOT)
               ? THAW_OK
               : fail_no_memory(error);
}

static int32_t load_source(struct addition *addition, const char *text,
                           struct layer_directory *layers, thaw_error *error)
{
    int root;
    struct image_source source;
    TRY(image_source_parse(addition->import.store, text, &source, error));
    if (source.kind == SOURCE_STORED)
        return load_stored(addition, source.place, error);
    TRY(source.kind == SOURCE_SKOPEO ? image_pull(&addition->import, source.place, &root, error)
                                     : image_convert(&addition->import, &source, &root, error));
    store_progress(addition->import.store, "storing the file system");
    return image_from_file(root, NULL, layers, &addition->image, error);
}

static int32_t build_source(struct addition *addition, const char *context,
                            struct layer_directory *layers, thaw_error *error)
{
    int root;
    AUTO_CLOSE_PROJECT struct project project = {0};
    TRY(project_open(&project, addition->import.store, &addition->options, context, error));
    TRY(image_build(&addition->import, &project, &addition->setup_sandbox, &root, error));
    store_progress(addition->import.store, "storing the file system");
    return image_from_file(root, NULL, layers, &addition->image, error);
}

static bool apply_options(struct settings *settings, const thaw_image_options *options)
{
    thaw_sandbox_options given = {
        .env = options->env, .workdir = options->workdir, .user = options->user};
    struct start_command *start = &settings->start;
    if (options->start) {
        strings_free(start->argv);
        strings_free(start->ready);
        *start = (struct start_command){NULL, NULL, options->ready_port, options->ready_timeout_ms};
    }
    if (options->warm)
        strings_free(TAKE_POINTER(settings->warm));
    return settings_apply_defaults(settings, &given) &&
           strings_add_all(&settings->warm, options->warm) &&
           strings_add_all(&start->argv, options->start) &&
           strings_add_all(&start->ready, options->ready);
}

static int32_t set_up_in(struct addition *addition, thaw_sandbox *sandbox,
                         struct layer_directory *layers, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *captured = NULL;
    struct host_directory scratch = scratch_layers(sandbox->store);
    deadline_t deadline = addition->import.deadline;
    TRY(launch_hand_over(sandbox, &addition->setup_sandbox, AGENT_WAKE_CLONE, deadline, error));
    thaw_file_options parents = {.size = sizeof parents, .flags = THAW_FILE_PARENTS};
    int32_t status = addition->options.workdir
                         ? thaw_file_mkdir(sandbox, addition->options.workdir, &parents, error)
                         : THAW_OK;
    if (status != THAW_E_EXISTS)
        TRY(status);
    TRY(image_run_step(sandbox, "setup", addition->options.setup, deadline, error));
    store_progress(sandbox->store, "storing what the setup has changed");
    TRY(sandbox_capture(sandbox, ON_SNAPSHOT, &scratch.base, deadline, &captured, error));
    return keep_root_of(addition, captured, layers, error);
}

static int32_t set_up(struct addition *addition, struct layer_directory *layers, thaw_error *error)
{
    thaw_store *store = addition->import.store;
    thaw_sandbox_options *options = &addition->setup_sandbox;
    thaw_sandbox *sandbox;
    options->user = options->user ? options->user : "0";

    store_progress(store, "booting for the setup");
    deadline_t deadline = deadline_from_option(options->timeout_ms, START_TIMEOUT_MS);
    AUTO_LAUNCH struct launch launch = {
        .store = store, .options = options, .deadline = MIN(deadline, addition->import.deadline)};
    if (!settings_copy(&launch.settings, &addition->import.settings, ON_START))
        return fail_no_memory(error);
    settings_apply_limits(&launch.settings, options);
    /* The start command has no part in this boot. */
    strings_free(TAKE_POINTER(launch.settings.start.argv));
    TRY(launch_boot(&launch, addition->image, &sandbox, error));
    int32_t status = set_up_in(addition, sandbox, layers, error);
    thaw_sandbox_destroy(sandbox);
    return status;
}

/* A sandbox or a snapshot holds somebody's work, and so is never replaced. */
static int32_t check_name(const struct addition *addition, thaw_store *store, const char *name,
                          bool *is_taken, thaw_error *error)
{
    thaw_entry entry = {.size = sizeof entry};
    int32_t status = store_check_new_name(store, name, error);
    *is_taken = status == THAW_E_EXISTS;
    if (!*is_taken || !(addition->options.flags & THAW_IMAGE_REPLACE))
        return status;
    if (strcmp(name, DEFAULT_IMAGE) == 0)
        return fail(error, status, "'%s' is the default image, which cannot be replaced", name);
    TRY(thaw_store_stat(store, name, &entry, error));
    if (entry.kind != THAW_KIND_IMAGE)
        return fail(error, status, "'%s' is not an image, and only an image is replaced", name);
    return THAW_OK;
}

static int32_t add(struct addition *addition, const char *name, const char *source,
                   thaw_error *error)
{
    /* The work is done in nameless files, which not even a kill can leave behind. */
    thaw_store *store = addition->import.store;
    struct host_directory scratch = scratch_layers(store);
    if (addition->options.dockerfile)
        TRY(error_prefix(error, build_source(addition, source, &scratch.base, error),
                         "cannot build '%.200s'", addition->options.dockerfile));
    else
        TRY(error_prefix(error, load_source(addition, source, &scratch.base, error),
                         "cannot add '%.500s'", source ? source : ""));
    if (!apply_options(&addition->import.settings, &addition->options))
        return fail_no_memory(error);
    if (addition->options.setup)
        TRY(set_up(addition, &scratch.base, error));

    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    TRY(staging_open(store, &staging, error));
    TRY(keep_root_of(addition, addition->image, &staging.layers.base, error));
    bool is_taken;
    TRY(check_name(addition, store, name, &is_taken, error));
    return is_taken ? staging_replace(store, &staging, addition->image, name, error)
                    : staging_publish(store, &staging, addition->image, name, NULL, error);
}

int32_t thaw_image_add(thaw_store *store, const char *name, const char *source,
                       const thaw_image_options *options, thaw_error *error)
{
    struct addition addition = {0};
    bool is_taken;
    TRY(read_options(&addition, options, error));
    TRY(check_name(&addition, store, name, &is_taken, error));
    if (addition.options.setup)
        TRY(host_check_runs_linux(store->kvm_kind, error));
    addition.import = (struct image_import){
        .store = store,
        .max_bytes = addition.options.max_bytes ? addition.options.max_bytes : DEFAULT_MAX_BYTES,
        .deadline = deadline_from_option(addition.options.timeout_ms, THAW_FOREVER),
        .workdir = addition.options.workdir,
    };
    int32_t status = add(&addition, name, source, error);
    snapshot_release(addition.image);
    settings_clear(&addition.import.settings);
    return status;
}
