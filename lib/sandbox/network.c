/* The public calls on a running sandbox's network. */
#include "lib/sandbox/sandbox.h"

int32_t thaw_network_set(thaw_sandbox *sandbox, const thaw_network_options *options,
                         int64_t timeout_ms, thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    AUTO_PLAN struct plan plan = {0};
    AUTO_CHANNEL struct channel channel = {0};
    TRY(plan_from_options(&plan, options, error));
    if (plan.is_optional)
        return fail_invalid(error, "THAW_NETWORK_OPTIONAL is only for opening a sandbox");
    if (joined_of(sandbox))
        return joined_network_set(joined_of(sandbox), options, timeout_ms, error);
    audit_call(sandbox->guest.audit, "network_set", NULL, NULL);
    /* So that a snapshot sees the guest and its state on the same side of the change. */
    TRY(sandbox_begin(sandbox, deadline, error));
    int32_t status = network_change(sandbox->network, &plan, &channel, deadline, error);
    bool will_answer = channel.guest && !sandbox->is_paused;
    sandbox_end(sandbox);
    TRY(status);
    return will_answer ? channel_expect_ok(&channel, deadline, error) : THAW_OK;
}

int32_t thaw_network_port(thaw_sandbox *sandbox, uint32_t guest_port, uint32_t *host_port,
                          thaw_error *error)
{
    if (joined_of(sandbox))
        return joined_network_port(joined_of(sandbox), guest_port, host_port, error);
    return network_port(sandbox->network, guest_port, host_port, error);
}

int32_t thaw_network_denials(thaw_sandbox *sandbox, int64_t timeout_ms, char **text,
                             thaw_error *error)
{
    if (joined_of(sandbox))
        return joined_network_denials(joined_of(sandbox), timeout_ms, text, error);
    return network_denials(sandbox->network, deadline_after_ms(timeout_ms), text, error);
}
