#include "lib/launch/prefetch_profile.h"

#include "lib/launch/launch.h"

static int32_t run_and_record(thaw_sandbox *clone, enum working_set set, struct manifest *manifest,
                              deadline_t deadline, thaw_error *error)
{
    static const char *const commands[WORKING_SET_COUNT][4] = {
        [WORKING_SET_START] = {"true"},
        [WORKING_SET_PYTHON] = {"python3", "-c", "print()"},
    };
    TRY(monitor_call(&clone->monitor, REQUEST_RESUME, deadline, error));
    TRY(launch_hand_over(clone, &(thaw_sandbox_options){0}, AGENT_WAKE_CLONE, deadline, error));
    if (set == WORKING_SET_CELL)
        TRY(agent_warm_cell(&clone->guest, "6 * 7", deadline, error));
    else
        TRY(agent_warm_command(&clone->guest, commands[set], deadline, error));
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
    /* Each clone loads the sealed state, which has no set yet. */
    for (enum working_set set = WORKING_SET_START; set < WORKING_SET_COUNT; set++)
        TRY(record_set(store, template, set, deadline, error));
    close_fd(&template->state);
    return snapshot_seal(template, error);
}
