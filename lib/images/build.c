/* Boots the builder, gives it the project, and converts the archive that it leaves. */
#include "lib/images/build.h"

#include <sys/stat.h>

#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/host/host.h"
#include "lib/launch/image_commands.h"
#include "lib/launch/launch.h"
#include "lib/network/trust.h"

#define DEFAULT_MEMORY (2 * GIB)
/* It holds the layers and the archive, and the host pays only for what is written. */
#define DEFAULT_DISK (64 * GIB)
#define WRITE_TIMEOUT_MS (60 * MS_PER_SECOND)

/* The script's working directory, with the files that it expects and leaves. */
#define WORK_FOLDER "/var/tmp/thaw-build"
#define ARCHIVE "image.tar"

static const char script[] = {
#include "builder_script.inc"
    '\0'};

struct build {
    struct image_import *import;
    const struct project *project;
    thaw_sandbox_options machine;
    struct settings stored_settings[THAW_EXTRA_DISKS_MAX];
    thaw_sandbox *sandbox;
};

static void close_build(struct build *build)
{
    thaw_sandbox_destroy(build->sandbox);
    for (size_t i = 0; i < COUNT_OF(build->stored_settings); i++)
        settings_clear(&build->stored_settings[i]);
}
#define AUTO_CLOSE_BUILD __attribute__((cleanup(close_build)))

/* Adds the image's root as the next disk. `settings` may be NULL. */
static int32_t attach_image(struct build *build, const char *name, struct manifest *disks,
                            struct settings *settings, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *image = NULL;
    TRY(store_load_disks(build->import->store, name, build->import->deadline, &image, error));
    if (settings && !settings_load(settings, snapshot_metadata(image), ON_SNAPSHOT))
        return fail_no_memory(error);
    return volume_copy(&disks->volumes[disks->volume_count++],
                       &image->manifest.volumes[FIRST_DISK_VOLUME], error);
}

static int32_t boot(struct build *build, thaw_error *error)
{
    thaw_sandbox_options *machine = &build->machine;
    char **names = build->project->stored_images;
    AUTO_RELEASE struct snapshot *disks = snapshot_new();
    if (!disks)
        return fail_no_memory(error);
    disks->manifest.volume_count = FIRST_DISK_VOLUME;
    TRY(attach_image(build, DEFAULT_IMAGE, &disks->manifest, NULL, error));
    for (size_t i = 0; names && names[i]; i++)
        TRY(attach_image(build, names[i], &disks->manifest, &build->stored_settings[i], error));

    store_progress(build->import->store, "booting the builder");
    deadline_t deadline = deadline_from_option(machine->timeout_ms, START_TIMEOUT_MS);
    AUTO_LAUNCH struct launch launch = {.store = build->import->store,
                                        .options = machine,
                                        .deadline = MIN(deadline, build->import->deadline)};
    settings_apply_limits(&launch.settings, machine);
    TRY(launch_boot(&launch, disks, &build->sandbox, error));
    return launch_hand_over(build->sandbox, machine, AGENT_WAKE_CLONE, launch.deadline, error);
}

static int32_t send_text(thaw_file *file, const struct buffer *text, thaw_error *error)
{
    for (uint64_t sent = 0, written; sent < text->length; sent += written)
        TRY(thaw_file_write(file, text->data + sent, text->length - sent, WRITE_TIMEOUT_MS,
                            &written, error));
    return thaw_file_finish(file, WRITE_TIMEOUT_MS, error);
}

static int32_t append_to_file(const struct build *build, const char *path,
                              const struct buffer *text, thaw_error *error)
{
    thaw_file *file;
    thaw_file_options options = {.size = sizeof options,
                                 .flags = THAW_FILE_PARENTS | THAW_FILE_APPEND};
    TRY(thaw_file_create(build->sandbox, path, &options, &file, error));
    int32_t status = send_text(file, text, error);
    thaw_file_close(file);
    return status;
}

static int32_t copy_project(const struct build *build, thaw_error *error)
{
    const struct project *project = build->project;
    store_progress(build->import->store, "copying the context");
    TRY(append_to_file(build, WORK_FOLDER "/Dockerfile", &project->dockerfile, error));
    TRY(append_to_file(build, WORK_FOLDER "/ignore", &project->ignore_patterns, error));
    return thaw_copy_in(build->sandbox, project->context, WORK_FOLDER "/context", NULL, error);
}

/* For registries with a company's own CA. */
static int32_t trust_given_cas(const struct build *build, thaw_error *error)
{
    AUTO_BUFFER struct buffer certificates = {0};
    thaw_network_options network;
    TRY(API_READ(&network, build->machine.network, error));
    if (!network.ca_file)
        return THAW_OK;
    TRY(trust_read_host_file(network.ca_file, &certificates, error));
    return certificates.failed ? fail_no_memory(error)
                               : append_to_file(build, GUEST_CA_BUNDLE, &certificates, error);
}

/* Users' text reaches the script only as its arguments. */
static bool begin_script(char ***argv, const char *verb)
{
    return strings_add_all(
        argv, (const char *const[]){"/bin/sh", "-c", script, "builder", WORK_FOLDER, verb, NULL});
}

static int32_t load_stored_image(const struct build *build, size_t index, thaw_error *error)
{
    const struct command_defaults *defaults = &build->stored_settings[index].defaults;
    const char *name = build->project->stored_images[index];
    path_t device;
    path_format(device, "/dev/vd%c", 'b' + (int)index);
    const char *const words[] = {device, name, defaults->user ?: "", defaults->workdir ?: "", NULL};
    AUTO_STRINGS char **argv = NULL;
    if (!begin_script(&argv, "load") || !strings_add_all(&argv, words) ||
        !strings_add_all(&argv, CONST_STRINGS(defaults->env)))
        return fail_no_memory(error);
    store_progress(build->import->store, "giving the builder the image '%s'", name);
    return image_run_step(build->sandbox, "build", CONST_STRINGS(argv), build->import->deadline,
                          error);
}

static bool add_flag(char ***argv, const char *flag, const char *value)
{
    return strings_add(argv, flag) && strings_add(argv, value);
}

static int32_t run_builder(const struct build *build, thaw_error *error)
{
    const thaw_image_options *options = build->project->options;
    AUTO_STRINGS char **argv = NULL;
    bool is_whole = begin_script(&argv, "build");
    for (size_t i = 0; options->build_args && options->build_args[i]; i++)
        is_whole &= add_flag(&argv, "--build-arg", options->build_args[i]);
    if (options->build_target)
        is_whole &= add_flag(&argv, "--target", options->build_target);
    if (!is_whole)
        return fail_no_memory(error);
    int32_t status = image_run_step(build->sandbox, "build", CONST_STRINGS(argv),
                                    build->import->deadline, error);
    if (status == THAW_E_INVALID && !build->machine.network)
        store_progress(build->import->store,
                       "the build had no network; if it downloads anything, allow those hosts");
    return status;
}

static int32_t fetch_archive(const struct build *build, const char *path, thaw_error *error)
{
    thaw_file_options options = {.size = sizeof options, .max_bytes = build->import->max_bytes};
    store_progress(build->import->store, "taking the image from the builder");
    return thaw_copy_out(build->sandbox, WORK_FOLDER "/" ARCHIVE, path, &options, error);
}

static thaw_sandbox_options builder_machine(const thaw_sandbox_options *given, deadline_t deadline)
{
    thaw_sandbox_options machine = *given;
    machine.user = "0";
    machine.workdir = "/";
    machine.memory_bytes = given->memory_bytes ?: DEFAULT_MEMORY;
    machine.disk_bytes = given->disk_bytes ?: DEFAULT_DISK;
    /* A copy has no deadline of its own, for as long as the guest keeps it going. */
    if (deadline != DEADLINE_NEVER)
        machine.lifetime_ms =
            MIN((uint64_t)deadline_left_ms(deadline) + 1, given->lifetime_ms ?: UINT64_MAX);
    return machine;
}

static int32_t build_archive(struct image_import *import, const struct project *project,
                             const thaw_sandbox_options *machine, const char *path,
                             thaw_error *error)
{
    AUTO_CLOSE_BUILD struct build build = {.import = import,
                                           .project = project,
                                           .machine = builder_machine(machine, import->deadline)};
    TRY(boot(&build, error));
    TRY(copy_project(&build, error));
    TRY(trust_given_cas(&build, error));
    for (size_t i = 0; i < strings_count(CONST_STRINGS(project->stored_images)); i++)
        TRY(load_stored_image(&build, i, error));
    TRY(run_builder(&build, error));
    return fetch_archive(&build, path, error);
}

int32_t image_build(struct image_import *import, const struct project *project,
                    const thaw_sandbox_options *machine, int *root, thaw_error *error)
{
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    struct image_source archive = {.kind = SOURCE_PATH, .tag = ""};
    struct stat status;
    TRY(host_check_runs_linux(import->store->kvm_kind, error));
    TRY(staging_open(import->store, &staging, error));
    path_format(archive.place, "%s/" ARCHIVE, staging.path);
    int32_t built = build_archive(import, project, machine, archive.place, error);
    if (built != THAW_OK && clock_now_ns() >= import->deadline)
        return fail(error, THAW_E_TIMEOUT, "the build did not end in time");
    TRY(built);
    /* A link would make an image of the host's own files. */
    if (lstat(archive.place, &status) != 0 || !S_ISREG(status.st_mode))
        return fail(error, THAW_E_PROTOCOL, "the builder left no archive");
    return image_convert(import, &archive, root, error);
}
