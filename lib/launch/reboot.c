/* Gives a stored name new memory, by booting it from its disks. */
#include <fcntl.h>
#include <sys/stat.h>

#include "lib/host/lock.h"
#include "lib/launch/launch.h"

/* Keeps two reboots of one snapshot from removing each other's new layers. */
#define REBOOT_LOCK_FILE "reboot-lock"

static int32_t reboot_sandbox(thaw_store *store, const char *name,
                              const thaw_sandbox_options *options, deadline_t deadline,
                              thaw_error *error)
{
    thaw_sandbox *sandbox;
    TRY(thaw_sandbox_open(store, name, options, &sandbox, error));
    int32_t status = thaw_sandbox_suspend(sandbox, NULL, deadline_left_ms(deadline), error);
    thaw_sandbox_destroy(sandbox);
    return status;
}

static int32_t replace_state(thaw_sandbox *booted, const struct entry *entry,
                             const thaw_sandbox_options *options, deadline_t deadline,
                             thaw_error *error)
{
    AUTO_RELEASE struct snapshot *made = NULL;
    struct host_directory layers = layers_in(entry->directory);
    TRY(launch_hand_over(booted, options, AGENT_WAKE_CLONE, deadline, error));
    TRY(sandbox_capture(booted, ON_SNAPSHOT, &layers.base, deadline, &made, error));
    return snapshot_write(made, entry->directory, STATE_FILE, error);
}

static int32_t reboot_snapshot(thaw_store *store, const char *name,
                               const thaw_sandbox_options *options, deadline_t deadline,
                               thaw_error *error)
{
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    AUTO_RELEASE struct snapshot *stored = NULL;
    TRY(entry_find(store, name, &entry, error));
    AUTO_CLOSE int lock =
        openat(entry.directory, REBOOT_LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock < 0 || !lock_file(lock, deadline))
        return fail_errno(error, "cannot lock the snapshot '%s'", name);
    TRY(entry_open_disks(&entry, name, &stored, error));

    thaw_sandbox *booted;
    AUTO_LAUNCH struct launch launch = {store, name, options, .deadline = deadline};
    TRY(launch_load_settings(&launch, stored, ON_OPEN, error));
    TRY(launch_reboot(&launch, stored, &booted, error));
    int32_t status = replace_state(booted, &entry, options, deadline, error);
    thaw_sandbox_destroy(booted);
    entry_sweep(&entry);
    return status;
}

int32_t thaw_store_reboot(thaw_store *store, const char *name, const thaw_sandbox_options *options,
                          thaw_error *error)
{
    thaw_sandbox_options own;
    thaw_entry entry = {.size = sizeof entry};
    TRY(launch_read_options(&own, options, error));
    TRY(thaw_store_stat(store, name, &entry, error));
    if (own.from)
        return fail_invalid(error, "'%s' can be rebooted only from its own disks", name);
    if (entry.kind == THAW_KIND_IMAGE)
        return fail_invalid(error, "'%s' is an image, and has no memory to replace", name);
    own.flags |= THAW_SANDBOX_COLD;
    deadline_t deadline = deadline_from_option(own.timeout_ms, START_TIMEOUT_MS);
    return entry.kind == THAW_KIND_SANDBOX ? reboot_sandbox(store, name, &own, deadline, error)
                                           : reboot_snapshot(store, name, &own, deadline, error);
}
