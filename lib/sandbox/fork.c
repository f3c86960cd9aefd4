/* Makes running copies of a sandbox, in the caller's own monitors. */
#include "lib/sandbox/sandbox.h"

/* What the copies are made from. */
struct original {
    thaw_store *store;
    struct snapshot *state;
    struct settings settings;
    thaw_sandbox *own;       /* or NULL if a holder has it, */
    struct holder_call loan; /* whose reply then has its log */
};

static void original_clear(struct original *original)
{
    snapshot_release(original->state);
    settings_clear(&original->settings);
    holder_call_close(&original->loan);
}

static int32_t capture_own(thaw_sandbox *sandbox, struct original *original, deadline_t deadline,
                           thaw_error *error)
{
    struct host_directory layers = scratch_layers(sandbox->store);
    original->store = sandbox->store;
    original->own = sandbox;
    TRY(sandbox_begin(sandbox, deadline, error));
    int32_t status = sandbox_capture_and_carry_on(sandbox, ON_RUNNING_FORK, &layers.base, deadline,
                                                  &original->state, error);
    sandbox_end(sandbox);
    TRY(status);
    return sandbox_copy_settings(sandbox, ON_RUNNING_FORK, &original->settings, error);
}

/* From a save, so that the copies depend on the holder for nothing. */
static int32_t capture_joined(struct joined *joined, struct original *original, deadline_t deadline,
                              thaw_error *error)
{
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    AUTO_SETTINGS struct settings saved = {0};
    struct holder_message request = {.type = HOLDER_LEND_FOR_FORK};
    original->store = joined->store;
    TRY(joined_call(joined, &original->loan, request, deadline_left_ms(deadline), error));
    TRY(entry_find(joined->store, joined->link.name, &entry, error));
    entry.loan = take_fd(&original->loan.socket);
    TRY(entry_open(&entry, joined->link.name, &original->state, error));
    if (!settings_load(&saved, snapshot_metadata(original->state), ON_OPEN) ||
        !settings_copy(&original->settings, &saved, ON_RUNNING_FORK))
        return fail_no_memory(error);
    return THAW_OK;
}

static int32_t inherit_from_own(thaw_sandbox *copy, const struct original *original,
                                deadline_t deadline, thaw_error *error)
{
    const char *const *state = snapshot_metadata(original->state);
    thaw_sandbox *parent = original->own;
    TRY(audit_start_fork(parent->guest.audit, thaw_sandbox_fd(copy), &copy->guest.audit, error));
    TRY(sandbox_connect_audit(copy, error));
    TRY(network_start_fork(copy->network, parent->network, state, deadline, error));
    return shares_start_fork(copy->shares, parent->shares, state, deadline, error);
}

static int32_t inherit_from_holder(thaw_sandbox *copy, const struct original *original,
                                   deadline_t deadline, thaw_error *error)
{
    const char *const *state = snapshot_metadata(original->state);
    const thaw_sandbox_options *told = original->loan.reply.options;
    TRY(audit_start(told ? told->audit : NULL, copy->guest.has_own_agent, thaw_sandbox_fd(copy),
                    &copy->guest.audit, error));
    TRY(sandbox_connect_audit(copy, error));
    TRY(network_start(copy->network, NULL, state, &original->settings, deadline, error));
    return shares_start(copy->shares, NULL, state, &original->settings, deadline, error);
}

static int32_t start_copy(const struct original *original, deadline_t deadline, thaw_sandbox **copy,
                          thaw_error *error)
{
    TRY(sandbox_restore(original->store, original->state, &original->settings, deadline, copy,
                        error));
    TRY((original->own ? inherit_from_own : inherit_from_holder)(*copy, original, deadline, error));
    TRY(sandbox_start_timers(*copy, error));
    return sandbox_wake(*copy, AGENT_WAKE_CLONE, error);
}

int32_t thaw_sandbox_fork(thaw_sandbox *sandbox, uint32_t count, thaw_sandbox **copies,
                          int64_t timeout_ms, thaw_error *error)
{
    __attribute__((cleanup(original_clear))) struct original original = {.loan = HOLDER_CALL_NONE};
    deadline_t deadline = deadline_after_ms(timeout_ms);
    if (count == 0)
        return fail_invalid(error, "a fork makes at least one copy");
    guest_log_call(guest_of(sandbox), "fork", NULL, NULL);
    int32_t status = joined_of(sandbox)
                         ? capture_joined(joined_of(sandbox), &original, deadline, error)
                         : capture_own(sandbox, &original, deadline, error);
    uint32_t made = 0;
    for (; made < count && status == THAW_OK; made++) {
        copies[made] = NULL;
        status = start_copy(&original, deadline, &copies[made], error);
    }
    while (status != THAW_OK && made-- > 0)
        thaw_sandbox_destroy(TAKE_POINTER(copies[made]));
    return status;
}
