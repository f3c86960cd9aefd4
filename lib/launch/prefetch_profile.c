#include "lib/launch/prefetch_profile.h"

#include "lib/launch/launch.h"

static int32_t run_and_record(thaw_sandbox *clone, enum working_set set, struct manifest *manifest,
                              deadline_t deadline, thaw_error *error)
{
    TRY(monitor_call(&clone->monitor, REQUEST_RESUME, deadline, error));
    TRY(launch_hand_over(clone, &(thaw_sandbox_options){0}, AGENT_WAKE_CLONE, deadline, error));
    if (set == WORKING_SET_CELL)
        TRY(agent_warm_cell(&clone->guest, "6 * 7", deadline, error));
    else
        TRY(agent_warm_command(&clone->guest, (const char *const[]){"true", NULL}, deadline,
                               error));
    return sandbox_receive(clone, REQUEST_WORKING_SET, manifest, NULL, deadline, error);
}

static int32_t record_set(thaw_store *store, struct snapshot *template, enum working_set set,
                          deadline_t deadline, thaw_error *error)
{
    thaw_sandbox *clone;
    AUTO_SETTINGS struct settings settings = {0};
    if (!settings_load(&settings, snapshot_metadata(template), ON_START))
        return fail_no_memory(error);
    TRY(sandbox_new(store, template, &settings, set, &clone, error));
    int32_t status = run_and_record(clone, set, &template->manifest, deadline, error);
    thaw_sandbox_destroy(clone);
    return status;
}

int32_t record_prefetch_profile(thaw_store *store, struct snapshot *template, deadline_t deadline,
                                thaw_error *error)
{
    /* Both clones load the sealed state, which has neither set yet. */
    TRY(record_set(store, template, WORKING_SET_START, deadline, error));
    TRY(record_set(store, template, WORKING_SET_CELL, deadline, error));
    close_fd(&template->state);
    return snapshot_seal(template, error);
}
