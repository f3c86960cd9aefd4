/* The last step of every start, where a sandbox gets what is its user's. */
#include "lib/launch/image_commands.h"
#include "lib/launch/launch.h"

int32_t launch_hand_over(thaw_sandbox *sandbox, const thaw_sandbox_options *options,
                         enum agent_wake wake, deadline_t deadline, thaw_error *error)
{
    struct guest *guest = &sandbox->guest;
    struct settings *settings = &sandbox->settings;
    /* After a boot, the start command runs with the image's defaults and not with the user's. */
    AUTO_SETTINGS struct settings image = {0};
    bool runs_start = !sandbox->origin && !guest->has_own_agent && settings->start.argv;
    if ((runs_start && !settings_copy(&image, settings, ON_START)) ||
        !settings_apply_defaults(settings, options))
        return fail_no_memory(error);
    TRY(audit_start(options->audit, guest->has_own_agent, thaw_sandbox_fd(sandbox), &guest->audit,
                    error));
    TRY(sandbox_connect_audit(sandbox, error));
    TRY(network_start(sandbox->network, options->network, snapshot_metadata(sandbox->base),
                      settings, deadline, error));
    TRY(shares_start(sandbox->shares, options->mounts, snapshot_metadata(sandbox->base), settings,
                     deadline, error));
    TRY(sandbox_start_timers(sandbox, error));
    TRY(sandbox_wake(sandbox, wake, error));
    return runs_start ? image_run_start(sandbox, &image, deadline, error) : THAW_OK;
}
