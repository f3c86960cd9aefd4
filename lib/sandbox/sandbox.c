/* A sandbox's monitor, from its start to its end. */
#include "lib/sandbox/sandbox.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/string_list.h"
#include "lib/host/close_on_fork.h"
#include "lib/host/host.h"
#include "lib/store/learned_profile.h"

/* ---- What the layers below know of it ---- */

static int32_t connect_to_guest(struct guest *guest, uint32_t port, enum stream_use use, int *fd,
                                thaw_error *error)
{
    static const uint32_t flags[] = {
        [FOR_CELL] = STREAM_CELL, [FOR_PYTHON] = STREAM_PYTHON, [FOR_STANDING] = STREAM_QUIET};
    thaw_sandbox *sandbox = guest_handle(guest);
    struct monitor_request request = {
        .type = REQUEST_CONNECT, .stream = {.port = port, .flags = STREAM_ABANDON | flags[use]}};
    if (sandbox->is_held)
        request.stream.flags |= STREAM_QUIET;
    struct stream_pair *reserved = use == FOR_WAKE ? &sandbox->wake_stream : NULL;
    TRY(monitor_send_stream(&sandbox->monitor, &request, reserved, fd, error));
    fcntl(*fd, F_SETFL, O_NONBLOCK);
    return THAW_OK;
}

static int32_t check_after_break(struct guest *guest, thaw_error *error)
{
    return monitor_check_after_break(&guest_handle(guest)->monitor, error);
}

static bool add_env(struct guest *guest, char ***env)
{
    thaw_sandbox *sandbox = guest_handle(guest);
    return network_add_env(sandbox->network, sandbox->is_paused, env);
}

static int32_t attach_network(struct guest *guest, int fd, uint64_t bytes_per_second,
                              thaw_error *error)
{
    struct monitor_request request = {.type = REQUEST_ATTACH_NETWORK,
                                      .network.bytes_per_second = bytes_per_second};
    struct stat file;
    if (fstat(fd, &file) != 0 || fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0)
        return fail_errno(error, "cannot use the network's descriptor");
    /* A socket leads to the gateway, while a TAP device may be the caller's own. */
    if (S_ISSOCK(file.st_mode))
        close_on_fork(fd);
    return monitor_send(&guest_handle(guest)->monitor, &request, &fd, 1, error);
}

static deadline_t answer_deadline(struct guest *guest, int64_t asked_ns)
{
    int64_t held_until_ns = guest_handle(guest)->held_until_ns;
    int64_t from_ns = MAX(asked_ns, MIN(held_until_ns, clock_now_ns()));
    return from_ns + GUEST_ANSWER_TIMEOUT_MS * NS_PER_MS;
}

static void release(struct guest *guest)
{
    thaw_sandbox *sandbox = guest_handle(guest);
    if (sandbox_check_owner(sandbox, NULL) != THAW_OK)
        return;
    if (sandbox->network)
        network_free(sandbox->network);
    if (sandbox->shares)
        shares_free(sandbox->shares);
    audit_free(guest->audit);
    monitor_close(&sandbox->monitor);
    snapshot_release(sandbox->base);
    snapshot_release(sandbox->origin);
    snapshot_release(sandbox->learns_for);
    settings_clear(&sandbox->settings);
    thaw_store_close(sandbox->store);
    free(sandbox);
}

static const struct guest_operations local_operations = {
    .connect = connect_to_guest,
    .check = check_after_break,
    .answer_deadline = answer_deadline,
    .add_env = add_env,
    .release = release,
};

/* ---- Its life ---- */

static int32_t start_monitor(thaw_sandbox *sandbox, struct snapshot *base,
                             const struct settings *settings, enum working_set recorded_set,
                             thaw_error *error)
{
    const struct manifest *manifest = &base->manifest;
    struct create_request create = {
        .cpus = manifest->cpus,
        .memory_bytes = manifest->volumes[MEMORY_VOLUME].size,
        .disk_count = manifest->volume_count - FIRST_DISK_VOLUME,
        .required_jail = (uint32_t)settings->required_jail,
        .recorded_set = recorded_set,
        .learns = sandbox_begin_learning(sandbox, base),
        .disk_bytes_per_second = settings->disk_bytes_per_second,
    };
    for (uint32_t i = FIRST_DISK_VOLUME; i < manifest->volume_count; i++)
        create.largest_disk_bytes = MAX(create.largest_disk_bytes, manifest->volumes[i].size);
    TRY(monitor_start(&sandbox->monitor, sandbox->store->support, &create, settings->cpu_percent,
                      error));
    sandbox_send_profile(sandbox, base);
    return THAW_OK;
}

static int32_t open_scratch(const thaw_store *store, const struct volume *volume, int *fd,
                            thaw_error *error)
{
    if (volume->mode != THAW_DISK_WRITE_THROUGH)
        return store_scratch_file(store, fd, error);
    *fd = fcntl(volume->layers[0].fd, F_DUPFD_CLOEXEC, 0);
    return *fd < 0 ? fail_errno(error, "cannot share a disk") : THAW_OK;
}

int32_t sandbox_send_base(thaw_sandbox *sandbox, enum monitor_request_type type,
                          struct snapshot *base, thaw_error *error)
{
    _Static_assert(1 + VOLUMES_MAX * VOLUME_LAYERS_MAX + DISKS_MAX <= IO_MESSAGE_FDS_MAX,
                   "they fit");
    const struct manifest *manifest = &base->manifest;
    int fds[IO_MESSAGE_FDS_MAX] = {base->state};
    size_t count = 1;
    for (uint32_t i = 0; i < manifest->volume_count; i++) {
        for (uint32_t j = 0; j < manifest->volumes[i].layer_count; j++)
            fds[count++] = manifest->volumes[i].layers[j].fd;
    }
    size_t first_scratch = count;
    int32_t status = THAW_OK;
    for (uint32_t i = FIRST_DISK_VOLUME; !sandbox->base && i < manifest->volume_count; i++) {
        status = open_scratch(sandbox->store, &manifest->volumes[i], &fds[count], error);
        if (status != THAW_OK)
            break;
        count++;
    }
    /* Or a forked child would keep their space on the disk in use after they were removed. */
    for (size_t i = 0; i < count; i++)
        close_on_fork(fds[i]);
    struct monitor_request request = {
        .type = type, .load.cpu_is_checked = sandbox->store->accepted_state == manifest->id};
    if (status == THAW_OK)
        status = monitor_send(&sandbox->monitor, &request, fds, count, error);
    while (count > first_scratch)
        close(fds[--count]);
    TRY(status);
    snapshot_retain(base);
    snapshot_release(sandbox->base);
    sandbox->base = base;
    return THAW_OK;
}

int32_t sandbox_new(thaw_store *store, struct snapshot *base, const struct settings *settings,
                    enum working_set recorded_set, thaw_sandbox **sandbox, thaw_error *error)
{
    const struct manifest *manifest = &base->manifest;
    bool has_own_agent = strings_get(snapshot_metadata(base), KEY_OWN_AGENT) != NULL;
    if (!has_own_agent)
        TRY(host_check_runs_linux(store->kvm_kind, error));
    thaw_sandbox *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (thaw_sandbox){
        .guest = {.operations = &local_operations,
                  .references = 1,
                  .defaults = &made->settings.defaults,
                  .has_own_agent = has_own_agent},
        .store = store_retain(store),
        .shape = {manifest->cpus, manifest->volumes[MEMORY_VOLUME].size,
                  manifest->volumes[FIRST_DISK_VOLUME].size},
        .origin = manifest->machine ? snapshot_retain(base) : NULL,
        .operation = PTHREAD_MUTEX_INITIALIZER,
        .entry = ENTRY_NONE,
        .wake_stream = STREAM_PAIR_NONE,
        .lists = PTHREAD_MUTEX_INITIALIZER,
    };
    int32_t status = start_monitor(made, base, settings, recorded_set, error);
    if (status == THAW_OK)
        status =
            sandbox_send_base(made, manifest->machine ? REQUEST_LOAD : REQUEST_REBASE, base, error);
    made->network = network_new(&(struct network_owner){
        &made->guest, store, (uint32_t)settings->required_jail, attach_network});
    made->shares =
        shares_new(&(struct shares_owner){&made->guest, store, (uint32_t)settings->required_jail});
    if (status == THAW_OK &&
        (!made->network || !made->shares || !settings_copy(&made->settings, settings, ON_OPEN)))
        status = fail_no_memory(error);
    if (status != THAW_OK) {
        guest_release(&made->guest);
        return status;
    }
    *sandbox = made;
    return THAW_OK;
}

int32_t sandbox_restore(thaw_store *store, struct snapshot *snapshot,
                        const struct settings *settings, deadline_t deadline,
                        thaw_sandbox **sandbox, thaw_error *error)
{
    thaw_sandbox *made;
    TRY(sandbox_new(store, snapshot, settings, 0, &made, error));
    int32_t status = monitor_call(&made->monitor, REQUEST_RESUME, deadline, error);
    if (status != THAW_OK) {
        guest_release(&made->guest);
        return status;
    }
    made->running_ns = clock_now_ns();
    store->accepted_state = snapshot->manifest.id;
    *sandbox = made;
    return THAW_OK;
}

static int32_t start_new_monitor(thaw_sandbox *sandbox, struct snapshot *state, deadline_t deadline,
                                 thaw_error *error)
{
    struct monitor old = sandbox->monitor;
    int32_t status = start_monitor(sandbox, state, &sandbox->settings, 0, error);
    if (status != THAW_OK) {
        monitor_close(&sandbox->monitor);
        sandbox->monitor = old;
        return status;
    }
    monitor_close(&old);
    snapshot_release(TAKE_POINTER(sandbox->base));
    sandbox->is_paused = false;
    TRY(sandbox_send_base(sandbox, REQUEST_LOAD, state, error));
    TRY(monitor_call(&sandbox->monitor, REQUEST_RESUME, deadline, error));
    sandbox->running_ns = clock_now_ns();
    return THAW_OK;
}

static int32_t resume_last_save(thaw_sandbox *sandbox, bool has_lost_state, deadline_t deadline,
                                thaw_error *error)
{
    AUTO_RELEASE struct snapshot *state = NULL;
    TRY(entry_open(&sandbox->entry, sandbox->name, &state, error));
    profile_locate_by_name(state, sandbox->store, sandbox->name, RENEW_EACH_TURN);
    TRY(start_new_monitor(sandbox, state, deadline, error));
    TRY(audit_follow_new_monitor(sandbox->guest.audit, thaw_sandbox_fd(sandbox), error));
    TRY(sandbox_connect_audit(sandbox, error));
    TRY(network_reattach(sandbox->network, false, deadline, error));
    if (has_lost_state)
        TRY(network_restart(sandbox->network, snapshot_metadata(state), deadline, error));
    TRY(shares_restart(sandbox->shares, snapshot_metadata(state), deadline, error));
    return sandbox_wake(sandbox, has_lost_state ? AGENT_WAKE_CLONE : AGENT_WAKE_SAME, error);
}

int32_t sandbox_revive(thaw_sandbox *sandbox, bool has_lost_state, deadline_t deadline,
                       thaw_error *error)
{
    int32_t status = resume_last_save(sandbox, has_lost_state, deadline, error);
    if (status == THAW_OK)
        audit_call(sandbox->guest.audit, "open", sandbox->name, NULL);
    else
        monitor_kill(&sandbox->monitor);
    sandbox->held_until_ns = clock_now_ns();
    return status;
}

int32_t sandbox_connect_audit(thaw_sandbox *sandbox, thaw_error *error)
{
    int fd;
    if (!audit_follows_guest(sandbox->guest.audit))
        return THAW_OK;
    TRY(connect_to_guest(&sandbox->guest, GUEST_CONTROL_PORT, FOR_STANDING, &fd, error));
    return audit_listen_to_guest(sandbox->guest.audit, fd, error);
}

int32_t sandbox_start_timers(thaw_sandbox *sandbox, thaw_error *error)
{
    struct monitor_request request = {
        .type = REQUEST_START_TIMERS,
        .timers = {.lifetime_ms = sandbox->settings.lifetime_ms,
                   .idle_ms = sandbox->settings.idle_ms},
    };
    if (sandbox->is_held || (!request.timers.lifetime_ms && !request.timers.idle_ms))
        return THAW_OK;
    return monitor_send(&sandbox->monitor, &request, NULL, 0, error);
}

int32_t sandbox_wake(thaw_sandbox *sandbox, enum agent_wake wake, thaw_error *error)
{
    sandbox->has_woken = true;
    return sandbox->guest.has_own_agent ? THAW_OK : agent_wake(&sandbox->guest, wake, error);
}

int32_t thaw_sandbox_fd(const thaw_sandbox *sandbox)
{
    if (joined_of(sandbox))
        return joined_of(sandbox)->link.session;
    return sandbox->monitor.helper.pidfd;
}

int32_t sandbox_check_owner(const thaw_sandbox *sandbox, thaw_error *error)
{
    const struct joined *joined = joined_of(sandbox);
    return check_not_forked(joined ? joined->owner : sandbox->monitor.owner, error);
}

int32_t sandbox_begin(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error)
{
    TRY(sandbox_check_owner(sandbox, error));
    if (!lock_mutex(&sandbox->operation, deadline))
        return fail(error, THAW_E_TIMEOUT, "the sandbox is busy with another call");
    sandbox->held_until_ns = DEADLINE_NEVER;
    int32_t status = monitor_check(&sandbox->monitor, error);
    if (status != THAW_OK)
        sandbox_end(sandbox);
    return status;
}

void sandbox_end(thaw_sandbox *sandbox)
{
    stream_pair_close(&sandbox->wake_stream);
    sandbox->held_until_ns = sandbox->is_paused ? DEADLINE_NEVER : clock_now_ns();
    pthread_mutex_unlock(&sandbox->operation);
}

int32_t sandbox_reserve_wake(thaw_sandbox *sandbox, thaw_error *error)
{
    return sandbox->guest.has_own_agent ? THAW_OK : stream_pair_open(&sandbox->wake_stream, error);
}

static int32_t abort_for(thaw_sandbox *sandbox, const thaw_error *cause, thaw_error *error)
{
    monitor_abort(&sandbox->monitor, cause->message);
    return failure_code(monitor_check(&sandbox->monitor, error));
}

int32_t sandbox_wake_or_abort(thaw_sandbox *sandbox, enum agent_wake wake, thaw_error *error)
{
    thaw_error cause;
    if (sandbox_wake(sandbox, wake, &cause) != THAW_OK)
        return abort_for(sandbox, &cause, error);
    return THAW_OK;
}

static enum monitor_request_type run_request(const thaw_sandbox *sandbox)
{
    return sandbox->is_paused ? REQUEST_PAUSE : REQUEST_RESUME;
}

int32_t sandbox_run_or_abort(thaw_sandbox *sandbox, thaw_error *error)
{
    thaw_error cause;
    struct monitor_request request = {.type = run_request(sandbox)};
    if (monitor_send(&sandbox->monitor, &request, NULL, 0, &cause) != THAW_OK)
        return abort_for(sandbox, &cause, error);
    return THAW_OK;
}

int32_t sandbox_await_running(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error)
{
    int32_t status = monitor_call(&sandbox->monitor, run_request(sandbox), deadline, error);
    /* The request may not even have been sent, and a second one does no harm. */
    if (status != THAW_OK)
        TRY(sandbox_run_or_abort(sandbox, error));
    return status;
}

static int32_t set_paused(thaw_sandbox *sandbox, bool is_paused, int64_t timeout_ms,
                          thaw_error *error)
{
    if (joined_of(sandbox))
        return joined_ask_for(joined_of(sandbox), is_paused ? HOLDER_PAUSE : HOLDER_RESUME, NULL,
                              timeout_ms, error);
    deadline_t deadline = deadline_after_ms(timeout_ms);
    audit_call(sandbox->guest.audit, is_paused ? "pause" : "resume", NULL, NULL);
    TRY(sandbox_begin(sandbox, deadline, error));
    int32_t status = THAW_OK;
    if (sandbox->is_paused && !is_paused)
        status = sandbox_wake(sandbox, AGENT_WAKE_SAME, error);
    if (status == THAW_OK) {
        /* Even a request that is not answered in time will be obeyed. */
        sandbox->is_paused = is_paused;
        status = sandbox_await_running(sandbox, deadline, error);
    }
    sandbox_end(sandbox);
    return status;
}

int32_t thaw_sandbox_pause(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_error *error)
{
    return set_paused(sandbox, true, timeout_ms, error);
}

int32_t thaw_sandbox_resume(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_error *error)
{
    return set_paused(sandbox, false, timeout_ms, error);
}

void thaw_sandbox_kill(thaw_sandbox *sandbox)
{
    if (sandbox && joined_of(sandbox)) {
        joined_leave(joined_of(sandbox));
        return;
    }
    if (!sandbox || sandbox_check_owner(sandbox, NULL) != THAW_OK)
        return;
    if (!sandbox->is_paused && !sandbox->monitor.was_killed)
        audit_settle(sandbox->guest.audit);
    sandbox_finish_learning(sandbox);
    monitor_kill(&sandbox->monitor);
    network_stop(sandbox->network);
    shares_stop(sandbox->shares);
    audit_stop(sandbox->guest.audit);
    /* Whatever holds this up fails now, or is finishing a save that must not be cut short. */
    pthread_mutex_lock(&sandbox->operation);
    entry_close(&sandbox->entry);
    pthread_mutex_unlock(&sandbox->operation);
}

void thaw_sandbox_destroy(thaw_sandbox *sandbox)
{
    thaw_sandbox_kill(sandbox);
    if (sandbox)
        guest_release(&sandbox->guest);
}
