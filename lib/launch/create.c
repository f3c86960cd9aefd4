/* Decides how a sandbox starts: from a template, from a snapshot, by a boot, or where it left off.
 */
#include <stdio.h>

#include "lib/host/host.h"
#include "lib/launch/template.h"
#include "lib/store/damage.h"
#include "lib/store/learned_profile.h"

static bool was_state_refused(int32_t status)
{
    return status == THAW_E_CORRUPT || status == THAW_E_INCOMPATIBLE;
}

static int32_t restore(const struct launch *launch, struct snapshot *snapshot,
                       thaw_sandbox **sandbox, thaw_error *error)
{
    return sandbox_restore(launch->store, snapshot, &launch->settings, launch->deadline, sandbox,
                           error);
}

static int32_t restore_named(const struct launch *launch, struct snapshot *snapshot,
                             thaw_sandbox **sandbox, thaw_error *error)
{
    int32_t status = restore(launch, snapshot, sandbox, error);
    if (status == THAW_OK)
        damage_forget_refusal(launch->store, launch->name, snapshot->manifest.id);
    if (!was_state_refused(status))
        return status;
    damage_remember_refusal(launch->store, launch->name, snapshot->manifest.id);
    return damage_advise_reboot(launch->name, status, error);
}

static int32_t start_from_image(const struct launch *launch, const struct snapshot *image,
                                const struct shape *shape, thaw_sandbox **sandbox,
                                thaw_error *error)
{
    AUTO_RELEASE struct snapshot *template = NULL;
    AUTO_RELEASE struct snapshot *remade = NULL;
    TRY(template_get(launch, image, shape, NULL, &template, error));
    snapshot_share(&launch->store->in_use, &template);
    int32_t status = restore(launch, template, sandbox, error);
    if (!was_state_refused(status))
        return status;
    /* The store has moved to another CPU, and a template is only a cache. */
    TRY(template_get(launch, image, shape, template, &remade, error));
    return error_prefix(error, restore(launch, remade, sandbox, error),
                        "cannot restore a new template of '%s'", launch->name);
}

int32_t launch_new(struct launch *launch, thaw_sandbox **sandbox, thaw_error *error)
{
    AUTO_RELEASE struct snapshot *source = NULL;
    const thaw_sandbox_options *options = launch->options;
    thaw_store *store = launch->store;
    launch->name = options->from;
    launch->deadline = deadline_from_option(options->timeout_ms, START_TIMEOUT_MS);
    if (!launch->name && !(options->flags & THAW_SANDBOX_OWN_AGENT)) {
        /* Before the default image is copied for nothing. */
        TRY(host_check_runs_linux(store->kvm_kind, error));
        launch->name = DEFAULT_IMAGE;
    }
    bool is_cold = options->flags & THAW_SANDBOX_COLD;
    if (launch->name)
        TRY((is_cold ? store_load_disks : store_load)(store, launch->name, launch->deadline,
                                                      &source, error));
    TRY(launch_load_settings(launch, source, ON_START, error));
    if (!source || is_cold)
        return launch_boot(launch, source, sandbox, error);

    struct shape shape;
    TRY(launch_choose_shape(options, source, &shape, error));
    if (!source->manifest.machine)
        return start_from_image(launch, source, &shape, sandbox, error);
    profile_locate_by_name(source, store, launch->name, RENEW_WHEN_OLD);
    snapshot_share(&store->in_use, &source);
    return restore_named(launch, source, sandbox, error);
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
    TRY(launch_read_options(&own, options, error));
    AUTO_LAUNCH struct launch launch = {.store = store, .options = &own};
    TRY(launch_new(&launch, &started, error));
    int32_t status = launch_hand_over(started, &own, AGENT_WAKE_CLONE, launch.deadline, error);
    if (status == THAW_OK)
        audit_call(started->guest.audit, "create", own.from, NULL);
    return deliver(started, status, sandbox);
}

int32_t launch_named(struct launch *launch, struct entry *entry, thaw_sandbox **sandbox,
                     thaw_error *error)
{
    AUTO_RELEASE struct snapshot *state = NULL;
    thaw_sandbox *started;
    bool is_cold = launch->options->flags & THAW_SANDBOX_COLD;
    TRY((is_cold ? entry_open_disks : entry_open)(entry, launch->name, &state, error));
    profile_locate_by_name(state, launch->store, launch->name, RENEW_EACH_TURN);
    TRY(launch_load_settings(launch, state, ON_OPEN, error));
    TRY(is_cold ? launch_reboot(launch, state, &started, error)
                : restore_named(launch, state, &started, error));
    started->is_held = launch->is_for_holder;
    enum agent_wake wake = is_cold || launch->settings.is_copy ? AGENT_WAKE_CLONE : AGENT_WAKE_SAME;
    int32_t status = launch_hand_over(started, launch->options, wake, launch->deadline, error);
    if (status == THAW_OK) {
        if (is_cold)
            damage_drop_from_origin(entry);
        entry_sweep(entry); /* after a save that was cut short */
        started->entry = *entry;
        *entry = ENTRY_NONE;
        snprintf(started->name, sizeof started->name, "%s", launch->name);
        audit_call(started->guest.audit, "open", launch->name, NULL);
    }
    return deliver(started, status, sandbox);
}

int32_t thaw_sandbox_open(thaw_store *store, const char *name, const thaw_sandbox_options *options,
                          thaw_sandbox **sandbox, thaw_error *error)
{
    thaw_sandbox_options own;
    TRY(launch_read_options(&own, options, error));
    bool is_cold = own.flags & THAW_SANDBOX_COLD;
    if (own.from || !is_cold)
        TRY(launch_check_keeps_machine(&own, error));
    deadline_t deadline = deadline_from_option(own.timeout_ms, START_TIMEOUT_MS);

    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    AUTO_LINK struct holder_link link = HOLDER_LINK_NONE;
    for (;;) {
        TRY(entry_take_or_link(store, name, deadline, &entry, &link, error));
        if (link.session < 0)
            break;
        if (is_cold)
            return entry_fail_started(name, error);
        int32_t status = joined_new(store, &link, &own, deadline, sandbox, error);
        if (status == THAW_OK || !entry_lost_its_holder(&entry, &link))
            return status;
    }
    TRY(entry_check_is_sandbox(&entry, name, error));
    entry_report_lost_holder(store, &entry, name);
    AUTO_LAUNCH struct launch launch = {store, name, &own, .deadline = deadline};
    return launch_named(&launch, &entry, sandbox, error);
}
