/* The public calls on a sandbox's behaviour log. */
#include "lib/sandbox/sandbox.h"

int32_t thaw_audit_flush(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_error *error)
{
    struct guest *guest = &sandbox->guest;
    deadline_t deadline = deadline_after_ms(timeout_ms);
    TRY(sandbox_check_owner(sandbox, error));
    if (joined_of(sandbox) && joined_of(sandbox)->has_log)
        return joined_ask_for(joined_of(sandbox), HOLDER_LOG_FLUSH, NULL, timeout_ms, error);
    if (!guest->audit)
        return THAW_OK;
    deadline_t guest_deadline =
        deadline == DEADLINE_NEVER ? guest_answer_deadline(guest, clock_now_ns()) : deadline;
    bool in_time = sandbox->is_paused || audit_await_guest(guest->audit, guest_deadline);
    TRY(network_flush(sandbox->network, deadline, error));
    return audit_flush(guest->audit, in_time, deadline, error);
}

int32_t thaw_audit_tool_call(thaw_sandbox *sandbox, const char *tool, const char *arguments,
                             thaw_error *error)
{
    TRY(sandbox_check_owner(sandbox, error));
    if (!tool)
        return fail_invalid(error, "a tool call needs the tool's name");
    if (joined_of(sandbox))
        return joined_log_tool_call(joined_of(sandbox), tool, arguments, error);
    audit_tool_call(sandbox->guest.audit, tool, arguments);
    return THAW_OK;
}

int32_t thaw_audit_fd(const thaw_sandbox *sandbox)
{
    return audit_fd(sandbox->guest.audit);
}

static void stop_network(void *network)
{
    network_stop(network);
}

int32_t thaw_audit_read(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_audit_event *event,
                        thaw_error *error)
{
    TRY(sandbox_check_owner(sandbox, error));
    if (thaw_audit_fd(sandbox) < 0)
        return fail(error, THAW_E_UNSUPPORTED, "this sandbox was started with no stream of events");
    return audit_read(sandbox->guest.audit, deadline_after_ms(timeout_ms), stop_network,
                      sandbox->network, event, error);
}
