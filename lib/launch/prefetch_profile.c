#include "lib/launch/prefetch_profile.h"

#include "base/string_list.h"
#include "lib/launch/launch.h"
#include "lib/store/learned_profile.h"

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

static int32_t record_set(thaw_store *store, struct snapshot *template,
                          const struct settings *settings, enum working_set set,
                          deadline_t deadline, thaw_error *error)
{
    thaw_sandbox *clone;
    TRY(sandbox_new(store, template, settings, set, &clone, error));
    int32_t status = run_and_record(clone, set, &template->manifest, deadline, error);
    thaw_sandbox_destroy(clone);
    return status;
}

/* The clone leaves its profile as any other that learns does, when it is destroyed. */
static int32_t learn_warm_command(thaw_store *store, struct snapshot *template,
                                  const struct settings *settings, deadline_t deadline,
                                  thaw_error *error)
{
    thaw_sandbox *clone;
    TRY(sandbox_restore(store, template, settings, deadline, &clone, error));
    int32_t status =
        launch_hand_over(clone, &(thaw_sandbox_options){0}, AGENT_WAKE_CLONE, deadline, error);
    if (status == THAW_OK)
        status = agent_warm_command(&clone->guest, CONST_STRINGS(settings->warm), deadline, error);
    thaw_sandbox_destroy(clone);
    return status;
}

int32_t record_prefetch_profile(thaw_store *store, struct snapshot *template, const char *folder,
                                deadline_t deadline, thaw_error *error)
{
    AUTO_SETTINGS struct settings settings = {0};
    if (!settings_load(&settings, snapshot_metadata(template), ON_START))
        return fail_no_memory(error);
    /* Each clone loads the sealed state, which has no set yet. */
    for (enum working_set set = WORKING_SET_START; set < WORKING_SET_COUNT; set++)
        TRY(record_set(store, template, &settings, set, deadline, error));
    close_fd(&template->state);
    TRY(snapshot_seal(template, error));
    if (!settings.warm)
        return THAW_OK;
    profile_locate(template, folder, RENEW_IN_MAKING);
    return learn_warm_command(store, template, &settings, deadline, error);
}
