/* Starts a sandbox by booting its kernel. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/string_list.h"
#include "lib/host/api.h"
#include "lib/launch/launch.h"

/* Every line on the console costs two exits for each character, so it shows errors alone. */
#define GUEST_INIT_ARGS "thaw_guest=1 quiet loglevel=4"

struct boot_files {
    int fds[1 + INITRD_PARTS_MAX];
    size_t count;
};

static void close_boot_files(struct boot_files *files)
{
    while (files->count > 0)
        close(files->fds[--files->count]);
}

static int32_t open_input(const char *path, const char *what, int access, int *fd,
                          thaw_error *error)
{
    struct stat status;
    AUTO_CLOSE int opened = open(path, access | O_CLOEXEC | O_NONBLOCK);
    if (opened < 0 || fstat(opened, &status) != 0)
        return fail_errno(error, "cannot open the %s %s", what, path);
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
        return fail_invalid(error, "the %s %s is not a file", what, path);
    *fd = take_fd(&opened);
    return THAW_OK;
}

static int32_t add_boot_file(struct boot_files *files, const char *path, const char *what,
                             thaw_error *error)
{
    TRY(open_input(path, what, O_RDONLY, &files->fds[files->count], error));
    files->count++;
    return THAW_OK;
}

static int32_t open_boot_files(const thaw_store *store, const thaw_sandbox_options *options,
                               struct boot_files *files, thaw_error *error)
{
    path_t path;
    path_format(path, "%s/" KERNEL_FILE, store->support);
    TRY(add_boot_file(files, options->kernel ? options->kernel : path, "kernel", error));
    path_format(path, "%s/" INITRD_FILE, store->support);
    if (!(options->flags & THAW_SANDBOX_OWN_AGENT))
        TRY(add_boot_file(files, path, "initrd", error));
    return options->initrd ? add_boot_file(files, options->initrd, "initrd", error) : THAW_OK;
}

static int32_t add_disk(struct manifest *manifest, const thaw_disk *given, thaw_error *error)
{
    thaw_disk disk;
    int fd = -1;
    TRY(API_READ(&disk, given, error));
    if (!disk.path || disk.mode > THAW_DISK_WRITE_THROUGH)
        return fail_invalid(error, "a disk needs a path and a known mode");
    if (manifest->volume_count == VOLUMES_MAX)
        return fail(error, THAW_E_LIMIT, "a sandbox has %d disks at most, its root included",
                    DISKS_MAX);
    TRY(open_input(disk.path, "disk", disk.mode == THAW_DISK_WRITE_THROUGH ? O_RDWR : O_RDONLY, &fd,
                   error));
    struct volume *volume = &manifest->volumes[manifest->volume_count++];
    volume->mode = disk.mode;
    return error_prefix(error, volume_from_file(volume, fd, error), "the disk %s", disk.path);
}

/* A manifest with blank memory and no machine, for the monitor to lay the boot over. */
static int32_t describe_machine(struct manifest *manifest, const struct snapshot *source,
                                const struct shape *shape, const thaw_sandbox_options *options,
                                thaw_error *error)
{
    manifest->cpus = shape->cpus;
    manifest->volume_count = source ? source->manifest.volume_count : FIRST_DISK_VOLUME;
    TRY(volume_grow(&manifest->volumes[MEMORY_VOLUME], shape->memory_bytes, error));
    for (uint32_t i = FIRST_DISK_VOLUME; source && i < manifest->volume_count; i++)
        TRY(volume_copy(&manifest->volumes[i], &source->manifest.volumes[i], error));
    if (manifest->volume_count > FIRST_DISK_VOLUME)
        TRY(volume_grow(&manifest->volumes[FIRST_DISK_VOLUME], shape->disk_bytes, error));
    for (size_t i = 0; options->disks && options->disks[i]; i++)
        TRY(add_disk(manifest, options->disks[i], error));

    bool has_own_agent = options->flags & THAW_SANDBOX_OWN_AGENT;
    bool is_whole = strings_set(&manifest->metadata, KEY_OWN_AGENT, has_own_agent ? "1" : NULL);
    return is_whole ? THAW_OK : fail_no_memory(error);
}

static int32_t run_until_ready(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error)
{
    thaw_listener *listener = NULL;
    AUTO_CLOSE int32_t greeting = -1;
    if (!sandbox->guest.has_own_agent)
        TRY(vsock_listen(sandbox, GUEST_READY_PORT, &listener, error));
    int32_t status = monitor_call(&sandbox->monitor, REQUEST_RESUME, deadline, error);
    sandbox->running_ns = clock_now_ns();
    if (status == THAW_OK && listener)
        status = thaw_listener_accept(listener, deadline_left_ms(deadline), &greeting, error);
    thaw_listener_close(listener);
    if (status == THAW_E_TIMEOUT)
        return monitor_fail_with_console(&sandbox->monitor, status,
                                         "the guest did not boot in time", error);
    return status;
}

int32_t launch_boot(const struct launch *launch, const struct snapshot *source,
                    thaw_sandbox **sandbox, thaw_error *error)
{
    const thaw_sandbox_options *options = launch->options;
    struct shape shape;
    TRY(launch_choose_shape(options, source, &shape, error));
    __attribute__((cleanup(close_boot_files))) struct boot_files files = {0};
    AUTO_RELEASE struct snapshot *base = snapshot_new();
    if (!base)
        return fail_no_memory(error);
    TRY(open_boot_files(launch->store, options, &files, error));
    TRY(describe_machine(&base->manifest, source, &shape, options, error));
    TRY(snapshot_seal(base, error));

    thaw_sandbox *made;
    TRY(sandbox_new(launch->store, base, &launch->settings, 0, &made, error));
    struct monitor_request request = {.type = REQUEST_BOOT};
    snprintf(request.boot.kernel_args, sizeof request.boot.kernel_args, "%s %s",
             made->guest.has_own_agent ? "" : GUEST_INIT_ARGS,
             options->kernel_args ? options->kernel_args : "");
    int32_t status = monitor_send(&made->monitor, &request, files.fds, files.count, error);
    if (status == THAW_OK)
        status = run_until_ready(made, launch->deadline, error);
    if (status != THAW_OK) {
        guest_release(&made->guest);
        bool blames_kernel = status == THAW_E_INVALID && options->kernel;
        return blames_kernel ? error_prefix(error, status, "cannot boot %s", options->kernel)
                             : status;
    }
    *sandbox = made;
    return THAW_OK;
}

int32_t launch_reboot(const struct launch *launch, const struct snapshot *stored,
                      thaw_sandbox **sandbox, thaw_error *error)
{
    thaw_sandbox_options options = *launch->options;
    struct launch same = *launch;
    same.options = &options;
    if (strings_get(snapshot_metadata(stored), KEY_OWN_AGENT))
        options.flags |= THAW_SANDBOX_OWN_AGENT;
    if ((options.flags & THAW_SANDBOX_OWN_AGENT) && !options.kernel)
        return fail_invalid(error,
                            "'%s' runs an agent of its own, so give its kernel again to boot it",
                            launch->name);
    return launch_boot(&same, stored, sandbox, error);
}
