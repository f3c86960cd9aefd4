#include "lib/rehearsal.h"

#include "lib/sandbox.h"

static int32_t run_and_record(thaw_sandbox *clone, struct manifest *manifest, deadline_t deadline,
                              thaw_error *error)
{
    TRY(monitor_call(&clone->monitor, REQUEST_RESUME, deadline, error));
    TRY(sandbox_hand_over(clone, &(thaw_sandbox_options){0}, NULL, AGENT_WAKE_CLONE, deadline,
                          error));
    TRY(agent_rehearse(clone, (const char *const[]){"true", NULL}, deadline, error));
    return sandbox_receive(clone, REQUEST_WORKING_SET, manifest, NULL, deadline, error);
}

int32_t rehearse_template(thaw_store *store, struct snapshot *template, deadline_t deadline,
                          thaw_error *error)
{
    thaw_sandbox *clone;
    TRY(sandbox_new(store, template, &(struct limits){.records_working_set = true}, &clone, error));
    int32_t status = run_and_record(clone, &template->manifest, deadline, error);
    thaw_sandbox_destroy(clone);
    TRY(status);
    close_fd(&template->state);
    return snapshot_seal(template, error);
}
