/* Captures a running sandbox, to store it or for a fork, and rolls it back. */
#include <stdio.h>
#include <string.h>

#include "base/string_list.h"
#include "lib/sandbox/sandbox.h"

/* What a guest gets from a caller who has set no limit: to answer, and then to sync its disks. */
#define FREEZE_TIMEOUT_MS 30000
#define SYNC_TIMEOUT_MS (10 * 60 * MS_PER_SECOND)

/* With fewer changes, sharing them with its forks would cost a parent more time than it is worth.
 */
#define SHARED_FORK_MIN_BYTES (8 * MIB)

static int32_t check_is_self_contained(const thaw_sandbox *sandbox, thaw_error *error)
{
    const struct manifest *manifest = &sandbox->base->manifest;
    for (uint32_t i = FIRST_DISK_VOLUME; i < manifest->volume_count; i++) {
        if (manifest->volumes[i].mode == THAW_DISK_WRITE_THROUGH)
            return fail(error, THAW_E_UNSUPPORTED,
                        "a sandbox with a write-through disk cannot be saved, forked or reset");
    }
    return THAW_OK;
}

/* Under a limit on the disk's rate, it may have to write all of its memory at that rate. */
static deadline_t sync_deadline(const thaw_sandbox *sandbox)
{
    uint64_t rate = sandbox->settings.disk_bytes_per_second;
    uint64_t throttled_ms = rate ? sandbox->shape.memory_bytes * MS_PER_SECOND / rate : 0;
    return deadline_after_ms(SYNC_TIMEOUT_MS + (int64_t)throttled_ms);
}

static int32_t freeze(thaw_sandbox *sandbox, bool sync, deadline_t deadline, thaw_error *error)
{
    if (sandbox->guest.has_own_agent)
        return THAW_OK;
    /* guest-init has to run for this, even in a sandbox that is paused. */
    if (sandbox->is_paused)
        TRY(monitor_send(&sandbox->monitor, &(struct monitor_request){.type = REQUEST_RESUME}, NULL,
                         0, error));
    audit_settle(sandbox->guest.audit);
    if (deadline != DEADLINE_NEVER)
        return agent_freeze(&sandbox->guest, sync, deadline, error);
    deadline = deadline_after_ms(FREEZE_TIMEOUT_MS);
    /* guest-init says nothing while it syncs, so this tells a stuck one from a slow disk. */
    if (sync)
        TRY(agent_ping(&sandbox->guest, deadline, error));
    return agent_freeze(&sandbox->guest, sync, sync ? sync_deadline(sandbox) : deadline, error);
}

int32_t sandbox_copy_settings(thaw_sandbox *sandbox, enum transition way, struct settings *copy,
                              thaw_error *error)
{
    pthread_mutex_lock(&sandbox->lists);
    bool is_whole = settings_copy(copy, &sandbox->settings, way);
    pthread_mutex_unlock(&sandbox->lists);
    return is_whole ? THAW_OK : fail_no_memory(error);
}

static int32_t gather_metadata(thaw_sandbox *sandbox, enum transition way, char ***metadata,
                               deadline_t deadline, thaw_error *error)
{
    AUTO_SETTINGS struct settings settings = {0};
    if (!strings_add_all(metadata, snapshot_metadata(sandbox->base)))
        return fail_no_memory(error);
    TRY(sandbox_copy_settings(sandbox, way, &settings, error));
    TRY(network_save(sandbox->network, metadata, &settings, deadline, error));
    TRY(shares_save(sandbox->shares, metadata, &settings, deadline, error));
    /* A fork gets its settings from its parent, and its monitor has no need to read them. */
    bool is_whole = settings_store(&settings, way == ON_RUNNING_FORK ? ON_SNAPSHOT : way, metadata);
    return is_whole ? THAW_OK : fail_no_memory(error);
}

/* The monitor never holds a layer open for writing, so it cannot change one that others share. */
static int32_t receive_state(struct manifest *next, const struct manifest *base,
                             struct source *source, struct layer_directory *layers,
                             thaw_error *error)
{
    uint32_t length;
    TRY(source->get(source, &length, sizeof length, error));
    if (length > MACHINE_STATE_MAX - next->machine_length || next->machine_length + length == 0)
        return fail(error, THAW_E_MONITOR, "the monitor sent a state of an impossible size");
    uint8_t *machine = realloc(next->machine, next->machine_length + length);
    if (!machine)
        return fail_no_memory(error);
    next->machine = machine;
    TRY(source->get(source, machine + next->machine_length, length, error));
    next->machine_length += length;
    if (!layers)
        return THAW_OK;
    next->cpus = base->cpus;
    next->volume_count = base->volume_count;
    for (uint32_t i = 0; i < base->volume_count; i++)
        TRY(volume_commit(&next->volumes[i], &base->volumes[i], source, manifest_extents_max(i),
                          layers, error));
    return THAW_OK;
}

int32_t sandbox_receive(thaw_sandbox *sandbox, enum monitor_request_type type,
                        struct manifest *next, struct layer_directory *layers, deadline_t deadline,
                        thaw_error *error)
{
    int fd;
    TRY(monitor_send_stream(&sandbox->monitor, &(struct monitor_request){.type = type}, NULL, &fd,
                            error));
    AUTO_SOCKET_STREAM struct socket_stream stream = socket_stream(fd, deadline);
    int32_t status = receive_state(next, &sandbox->base->manifest, &stream.source, layers, error);
    close(fd);
    if (status == THAW_E_SYSTEM)
        TRY(monitor_check_after_break(&sandbox->monitor, error));
    return status;
}

int32_t sandbox_capture(thaw_sandbox *sandbox, enum transition way, struct layer_directory *layers,
                        deadline_t deadline, struct snapshot **snapshot, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *made = snapshot_new();
    if (!made)
        return fail_no_memory(error);
    TRY(check_is_self_contained(sandbox, error));
    TRY(freeze(sandbox, way != ON_RUNNING_FORK, deadline, error));
    TRY(gather_metadata(sandbox, way, &made->manifest.metadata, deadline, error));
    sandbox_finish_learning(sandbox);
    TRY(sandbox_receive(sandbox, REQUEST_SAVE, &made->manifest, layers, deadline, error));
    TRY(snapshot_seal(made, error));
    sandbox->last_save_bytes = layers->written_bytes;
    sandbox->store->accepted_state = made->manifest.id;
    *snapshot = TAKE_POINTER(made);
    return THAW_OK;
}

/* After a capture, whatever came of it. With `captured`, later changes count from there. */
static int32_t carry_on(thaw_sandbox *sandbox, struct snapshot *captured, deadline_t deadline,
                        thaw_error *error)
{
    /* If this cannot be sent, the changes go on counting from the old base, which is just as right.
     */
    if (captured)
        sandbox_send_base(sandbox, REQUEST_REBASE, captured, NULL);
    if (!sandbox->is_paused)
        TRY(sandbox_wake_or_abort(sandbox, AGENT_WAKE_SAME, error));
    if (captured && !sandbox->is_paused)
        return sandbox_await_running(sandbox, deadline, error);
    return sandbox_run_or_abort(sandbox, error);
}

int32_t sandbox_capture_and_carry_on(thaw_sandbox *sandbox, enum transition way,
                                     struct layer_directory *layers, deadline_t deadline,
                                     struct snapshot **snapshot, thaw_error *error)
{
    TRY(sandbox_reserve_wake(sandbox, error));
    int64_t started_ns = clock_now_ns();
    int32_t status = sandbox_capture(sandbox, way, layers, deadline, snapshot, error);
    bool keeps_own_pages = way == ON_RUNNING_FORK && layers->written_bytes < SHARED_FORK_MIN_BYTES;
    int32_t resumed = carry_on(sandbox, keeps_own_pages ? NULL : *snapshot, deadline,
                               status == THAW_OK ? error : NULL);
    sandbox->last_pause_ns = (uint64_t)(clock_now_ns() - started_ns);
    return status == THAW_OK ? resumed : status;
}

static int32_t store_snapshot(thaw_sandbox *sandbox, const char *name, deadline_t deadline,
                              thaw_error *error)
{
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    AUTO_RELEASE struct snapshot *snapshot = NULL;
    TRY(store_check_new_name(sandbox->store, name, error));
    TRY(staging_open(sandbox->store, &staging, error));
    TRY(sandbox_capture_and_carry_on(sandbox, ON_SNAPSHOT, &staging.layers.base, deadline,
                                     &snapshot, error));
    return staging_publish(sandbox->store, &staging, snapshot, name, NULL, error);
}

int32_t thaw_sandbox_snapshot(thaw_sandbox *sandbox, const char *name, int64_t timeout_ms,
                              thaw_error *error)
{
    if (joined_of(sandbox))
        return joined_ask_for(joined_of(sandbox), HOLDER_SNAPSHOT, name, timeout_ms, error);
    deadline_t deadline = deadline_after_ms(timeout_ms);
    audit_call(sandbox->guest.audit, "snapshot", name, NULL);
    TRY(sandbox_begin(sandbox, deadline, error));
    int32_t status = store_snapshot(sandbox, name, deadline, error);
    sandbox_end(sandbox);
    return status;
}

static int32_t check_own_name(const thaw_sandbox *sandbox, const char *name, thaw_error *error)
{
    if (!sandbox->name[0] && !name)
        return fail_invalid(error, "the sandbox needs a name before it can be saved");
    if (!sandbox->name[0])
        return store_check_new_name(sandbox->store, name, error);
    if (name && strcmp(name, sandbox->name) != 0)
        return fail_invalid(error, "the sandbox is already named '%s'", sandbox->name);
    return THAW_OK;
}

static int32_t store_sandbox(thaw_sandbox *sandbox, const char *name, bool will_end,
                             deadline_t deadline, thaw_error *error)
{
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    AUTO_RELEASE struct snapshot *snapshot = NULL;
    bool is_first = !sandbox->name[0];
    TRY(check_own_name(sandbox, name, error));
    TRY(sandbox_reserve_wake(sandbox, error));
    if (is_first)
        TRY(staging_open(sandbox->store, &staging, error));
    struct host_directory layers = is_first ? staging.layers : layers_in(sandbox->entry.directory);

    int32_t status = (will_end ? sandbox_capture : sandbox_capture_and_carry_on)(
        sandbox, ON_SAVE, &layers.base, deadline, &snapshot, error);
    if (status == THAW_OK && is_first)
        status = staging_publish(sandbox->store, &staging, snapshot, name, &sandbox->entry, error);
    else if (status == THAW_OK)
        status = snapshot_write(snapshot, sandbox->entry.directory, STATE_FILE, error);

    if (status == THAW_OK && is_first)
        snprintf(sandbox->name, sizeof sandbox->name, "%s", name);
    if (!is_first)
        entry_sweep(&sandbox->entry);
    if (will_end && status == THAW_OK)
        monitor_kill(&sandbox->monitor);
    else if (will_end)
        carry_on(sandbox, NULL, deadline, NULL);
    return status;
}

static int32_t save(thaw_sandbox *sandbox, const char *name, bool will_end, int64_t timeout_ms,
                    thaw_error *error)
{
    if (joined_of(sandbox))
        return joined_ask_for(joined_of(sandbox), HOLDER_SAVE, name, timeout_ms, error);
    deadline_t deadline = deadline_after_ms(timeout_ms);
    audit_call(sandbox->guest.audit, will_end ? "suspend" : "save", name, NULL);
    TRY(sandbox_begin(sandbox, deadline, error));
    int32_t status = store_sandbox(sandbox, name, will_end, deadline, error);
    sandbox_end(sandbox);
    return status;
}

int32_t thaw_sandbox_save(thaw_sandbox *sandbox, const char *name, int64_t timeout_ms,
                          thaw_error *error)
{
    return save(sandbox, name, false, timeout_ms, error);
}

int32_t sandbox_put_to_sleep(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error)
{
    return save(sandbox, NULL, true, deadline_left_ms(deadline), error);
}

int32_t thaw_sandbox_suspend(thaw_sandbox *sandbox, const char *name, int64_t timeout_ms,
                             thaw_error *error)
{
    TRY(save(sandbox, name, true, timeout_ms, error));
    thaw_sandbox_kill(sandbox);
    return THAW_OK;
}

/* After a load, and before the wake. One step's failure does not stop the others. */
static int32_t reconnect(thaw_sandbox *sandbox, const char *const *state, deadline_t deadline,
                         thaw_error *error)
{
    if (network_needs_guest(sandbox->network) || shares_need_guest(sandbox->shares, state))
        TRY(monitor_send(&sandbox->monitor, &(struct monitor_request){.type = REQUEST_RESUME}, NULL,
                         0, error));
    int32_t status = sandbox_connect_audit(sandbox, error);
    int32_t networking =
        network_restart(sandbox->network, state, deadline, status == THAW_OK ? error : NULL);
    status = status == THAW_OK ? networking : status;
    int32_t sharing =
        shares_restart(sandbox->shares, state, deadline, status == THAW_OK ? error : NULL);
    return status == THAW_OK ? sharing : status;
}

static int32_t roll_back(thaw_sandbox *sandbox, struct snapshot *target, deadline_t deadline,
                         thaw_error *error)
{
    bool has_own_agent = strings_get(snapshot_metadata(target), KEY_OWN_AGENT) != NULL;
    TRY(check_is_self_contained(sandbox, error));
    if (!manifest_same_machine(&target->manifest, &sandbox->base->manifest) ||
        has_own_agent != sandbox->guest.has_own_agent)
        return fail_invalid(
            error, "a reset needs a snapshot with the sandbox's own vCPUs, memory and disks");
    if (!sandbox->is_paused)
        audit_settle(sandbox->guest.audit);
    sandbox_finish_learning(sandbox);
    TRY(sandbox_reserve_wake(sandbox, error));
    TRY(sandbox_send_base(sandbox, REQUEST_LOAD, target, error));

    /* The old state is gone, so the new one must run whatever else fails. */
    pthread_mutex_lock(&sandbox->lists);
    bool has_settings =
        settings_load(&sandbox->settings, snapshot_metadata(target), ON_RUNNING_RESET);
    pthread_mutex_unlock(&sandbox->lists);
    int32_t status = reconnect(sandbox, snapshot_metadata(target), deadline, error);
    TRY(sandbox_wake_or_abort(sandbox, AGENT_WAKE_CLONE, error));
    TRY(sandbox_await_running(sandbox, deadline, error));
    TRY(status);
    return has_settings ? THAW_OK : fail_no_memory(error);
}

int32_t sandbox_reset_to(thaw_sandbox *sandbox, struct snapshot *target, deadline_t deadline,
                         thaw_error *error)
{
    TRY(sandbox_begin(sandbox, deadline, error));
    int32_t status = roll_back(sandbox, target, deadline, error);
    sandbox_end(sandbox);
    return status;
}

int32_t thaw_sandbox_reset(thaw_sandbox *sandbox, const char *snapshot, int64_t timeout_ms,
                           thaw_error *error)
{
    if (joined_of(sandbox))
        return joined_ask_for(joined_of(sandbox), HOLDER_RESET, snapshot, timeout_ms, error);
    deadline_t deadline = deadline_after_ms(timeout_ms);
    AUTO_RELEASE struct snapshot *named = NULL;
    audit_call(sandbox->guest.audit, "reset", snapshot, NULL);
    if (snapshot)
        TRY(store_load(sandbox->store, snapshot, deadline, &named, error));
    else if (!sandbox->origin)
        return fail_invalid(error, "this sandbox was booted, so a reset needs a snapshot's name");
    return sandbox_reset_to(sandbox, named ? named : sandbox->origin, deadline, error);
}
