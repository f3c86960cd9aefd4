/* Decides how a sandbox starts: from a template, from a snapshot, by a boot, or where it left off.
 */
#include <stdio.h>

#include "base/string_list.h"
#include "lib/audit/audit.h"
#include "lib/host/host.h"
#include "lib/launch/boot.h"
#include "lib/store/damage.h"

#define DEFAULT_MEMORY (512 * MIB)
#define DEFAULT_DISK (4 * GIB)
#define DEFAULT_FREE_DISK GIB

int32_t sandbox_choose_shape(const thaw_sandbox_options *options, const struct snapshot *source,
                             struct shape *shape, thaw_error *error)
{
    const struct manifest *manifest = source ? &source->manifest : NULL;
    uint64_t root_size = manifest ? manifest->volumes[FIRST_DISK_VOLUME].size : 0;
    uint64_t roomy_size = MIN(DISK_MAX, round_up(root_size, GIB) + DEFAULT_FREE_DISK);
    struct shape usual = {1, DEFAULT_MEMORY, MAX(DEFAULT_DISK, roomy_size)};
    if (manifest && manifest->cpus > 0)
        usual = (struct shape){manifest->cpus, manifest->volumes[MEMORY_VOLUME].size, root_size};
    shape->cpus = options->cpus ? options->cpus : usual.cpus;
    shape->memory_bytes = options->memory_bytes ? options->memory_bytes : usual.memory_bytes;
    shape->disk_bytes = options->disk_bytes ? options->disk_bytes : usual.disk_bytes;

    if (shape->disk_bytes < root_size)
        return fail_invalid(error, "the disk is too small: its contents need %llu MiB",
                    round_up(root_size, MIB) / MIB);
    bool is_usual = shape->cpus == usual.cpus && shape->memory_bytes == usual.memory_bytes &&
                    shape->disk_bytes == usual.disk_bytes;
    if (manifest && manifest->machine && !is_usual && !(options->flags & THAW_SANDBOX_COLD))
        return fail_invalid(error, "'%s' has %u vCPU%s, %llu MiB of memory and %llu MiB of disk; only a cold boot "
                    "can change that",
                    options->from, usual.cpus, usual.cpus == 1 ? "" : "s", usual.memory_bytes / MIB,
                    usual.disk_bytes / MIB);
    return THAW_OK;
}

static bool was_state_refused(int32_t status)
{
    return status == THAW_E_CORRUPT || status == THAW_E_INCOMPATIBLE;
}

static int32_t restore_named(thaw_store *store, const char *name, struct snapshot *snapshot,
                             const struct limits *limits, deadline_t deadline,
                             thaw_sandbox **sandbox, thaw_error *error)
{
    int32_t status = sandbox_restore(store, snapshot, limits, deadline, sandbox, error);
    if (status == THAW_OK)
        damage_forget_refusal(store, name, snapshot->manifest.id);
    if (!was_state_refused(status))
        return status;
    damage_remember_refusal(store, name, snapshot->manifest.id);
    return damage_advise_reboot(name, status, error);
}

static int32_t start_from_image(thaw_store *store, const char *name, const struct snapshot *image,
                                const struct shape *shape, const struct limits *limits,
                                deadline_t deadline, thaw_sandbox **sandbox, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *template = NULL;
    AUTO_RELEASE struct snapshot *remade = NULL;
    TRY(template_get(store, name, image, shape, NULL, deadline, &template, error));
    snapshot_share(&store->in_use, &template);
    int32_t status = sandbox_restore(store, template, limits, deadline, sandbox, error);
    if (!was_state_refused(status))
        return status;
    /* The store has moved to another CPU, and a template is only a cache. */
    TRY(template_get(store, name, image, shape, template, deadline, &remade, error));
    return error_prefix(error, sandbox_restore(store, remade, limits, deadline, sandbox, error),
                        "cannot restore a new template of '%s'", name);
}

int32_t sandbox_start(thaw_store *store, const thaw_sandbox_options *options, deadline_t deadline,
                      thaw_sandbox **sandbox, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *source = NULL;
    const char *name = options->from;
    if (!name && !(options->flags & THAW_SANDBOX_OWN_AGENT)) {
        /* Before the default image is copied for nothing. */
        TRY(host_check_runs_linux(store->kvm_kind, error));
        name = DEFAULT_IMAGE;
    }
    bool is_cold = options->flags & THAW_SANDBOX_COLD;
    if (name)
        TRY((is_cold ? store_load_disks : store_load)(store, name, deadline, &source, error));

    struct shape shape;
    struct limits limits = limits_from(options, NULL);
    TRY(sandbox_choose_shape(options, source, &shape, error));
    if (!source || is_cold)
        return sandbox_boot(store, source, &shape, options, deadline, sandbox, error);
    if (!source->manifest.machine)
        return start_from_image(store, name, source, &shape, &limits, deadline, sandbox, error);
    snapshot_share(&store->in_use, &source);
    return restore_named(store, name, source, &limits, deadline, sandbox, error);
}

static int32_t deliver(thaw_sandbox *started, int32_t status, thaw_sandbox **sandbox)
{
    if (status == THAW_OK)
        *sandbox = started;
    else
        thaw_sandbox_destroy(started);
    return status;
}

int32_t thaw_sandbox_create(thaw_store *store, const thaw_sandbox_options *options,
                            thaw_sandbox **sandbox, thaw_error *error)
{
    thaw_sandbox_options own;
    thaw_sandbox *started;
    TRY(sandbox_read_options(&own, options, error));
    deadline_t deadline = deadline_from_option(own.timeout_ms, START_TIMEOUT_MS);
    TRY(sandbox_start(store, &own, deadline, &started, error));
    int32_t status = sandbox_hand_over(started, &own, NULL, AGENT_WAKE_CLONE, deadline, error);
    if (status == THAW_OK)
        audit_call(started, "create", own.from, NULL);
    return deliver(started, status, sandbox);
}

static int32_t resume_saved(thaw_store *store, const char *name, struct snapshot *state,
                            const thaw_sandbox_options *options, const char *const *settings,
                            deadline_t deadline, thaw_sandbox **started, thaw_error *error)
{
    struct limits limits = limits_from(options, settings);
    bool is_cold = options->flags & THAW_SANDBOX_COLD;
    TRY(is_cold ? sandbox_reboot(store, name, state, options, &limits, deadline, started, error)
                : restore_named(store, name, state, &limits, deadline, started, error));
    if (!strings_select(&(*started)->labels, snapshot_metadata(state), KEY_LABEL_PREFIX, ""))
        return fail_no_memory(error);
    bool is_new_life = is_cold || strings_get(settings, SETTING_IS_COPY);
    return sandbox_hand_over(*started, options, settings,
                             is_new_life ? AGENT_WAKE_CLONE : AGENT_WAKE_SAME, deadline, error);
}

int32_t thaw_sandbox_open(thaw_store *store, const char *name, const thaw_sandbox_options *options,
                          thaw_sandbox **sandbox, thaw_error *error)
{
    thaw_sandbox_options own;
    TRY(sandbox_read_options(&own, options, error));
    bool is_cold = own.flags & THAW_SANDBOX_COLD;
    if (own.from || (!is_cold && (own.flags || own.cpus || own.memory_bytes || own.disk_bytes)))
        return fail_invalid(error, "a sandbox keeps the machine that it was created with");
    deadline_t deadline = deadline_from_option(own.timeout_ms, START_TIMEOUT_MS);

    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    AUTO_RELEASE struct snapshot *state = NULL;
    TRY(entry_take_sandbox(store, name, deadline, &entry, error));
    TRY((is_cold ? entry_open_disks : entry_open)(&entry, name, &state, error));

    thaw_sandbox *started = NULL;
    char **settings = NULL;
    int32_t status = strings_select(&settings, snapshot_metadata(state), KEY_SETTING_PREFIX, "")
                         ? resume_saved(store, name, state, &own, CONST_STRINGS(settings), deadline,
                                        &started, error)
                         : fail_no_memory(error);
    strings_free(settings);
    if (status == THAW_OK) {
        if (is_cold)
            damage_drop_from_origin(&entry);
        entry_sweep(&entry); /* after a save that was cut short */
        started->entry = entry;
        entry = ENTRY_NONE;
        snprintf(started->name, sizeof started->name, "%s", name);
        audit_call(started, "open", name, NULL);
    }
    return deliver(started, status, sandbox);
}
