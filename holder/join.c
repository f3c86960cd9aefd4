#include "holder/join.h"

#include "base/confine.h"

static bool changes_limits(const struct settings *present, const thaw_sandbox_options *options)
{
    struct settings wanted = *present;
    settings_apply_limits(&wanted, options);
    return wanted.disk_bytes_per_second != present->disk_bytes_per_second ||
           wanted.lifetime_ms != present->lifetime_ms || wanted.idle_ms != present->idle_ms ||
           wanted.cpu_percent != present->cpu_percent;
}

int32_t join_apply_options(thaw_sandbox *sandbox, const thaw_sandbox_options *options,
                           deadline_t deadline, thaw_error *error)
{
    const char *name = sandbox->name;
    if (options->audit || changes_limits(&sandbox->settings, options))
        return fail(error, THAW_E_UNSUPPORTED,
                    "'%s' is running, and gets its %s only when it is started; run 'thaw stop %s', "
                    "and give that to 'thaw start'",
                    name, options->audit ? "behaviour log" : "limits", name);
    uint32_t jail = monitor_facts(&sandbox->monitor).jail;
    TRY(confine_check_required("the monitor's", options->required_jail & ~jail, error));
    if (options->mounts)
        TRY(thaw_mount_check(options->mounts, error));
    if (options->network && !(options->network->flags & THAW_NETWORK_OPTIONAL))
        TRY(thaw_network_set(sandbox, options->network, deadline_left_ms(deadline), error));
    if (options->mounts)
        TRY(sandbox_replace_mounts(sandbox, options->mounts, deadline, error));
    return THAW_OK;
}
