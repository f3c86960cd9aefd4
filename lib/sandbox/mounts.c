/* The public calls on a running sandbox's shared folders. */
#include "lib/sandbox/sandbox.h"

static int32_t begin_change(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error)
{
    TRY(sandbox_begin(sandbox, deadline, error));
    if (!sandbox->is_paused)
        return THAW_OK;
    sandbox_end(sandbox);
    return fail_invalid(error, "a paused sandbox cannot change its mounts; resume it first");
}

int32_t thaw_mount_add(thaw_sandbox *sandbox, const thaw_mount *mount, int64_t timeout_ms,
                       thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    if (!mount)
        return fail_invalid(error, "no mount was given");
    TRY(thaw_mount_check((const thaw_mount *const[]){mount, NULL}, error));
    if (joined_of(sandbox))
        return joined_mount_add(joined_of(sandbox), mount, timeout_ms, error);
    audit_call(sandbox->guest.audit, "mount", mount->guest_path, NULL);
    TRY(begin_change(sandbox, deadline, error));
    int32_t status = shares_add(sandbox->shares, mount, deadline, error);
    sandbox_end(sandbox);
    return status;
}

int32_t thaw_mount_remove(thaw_sandbox *sandbox, const char *guest_path, int64_t timeout_ms,
                          thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    if (!guest_path)
        return fail_invalid(error, "no mount was given");
    if (joined_of(sandbox))
        return joined_ask_for(joined_of(sandbox), HOLDER_MOUNT_REMOVE, guest_path, timeout_ms,
                              error);
    audit_call(sandbox->guest.audit, "unmount", guest_path, NULL);
    TRY(begin_change(sandbox, deadline, error));
    int32_t status = shares_remove(sandbox->shares, guest_path, deadline, error);
    sandbox_end(sandbox);
    return status;
}

int32_t sandbox_replace_mounts(thaw_sandbox *sandbox, const thaw_mount *const *mounts,
                               deadline_t deadline, thaw_error *error)
{
    for (size_t i = 0; mounts[i]; i++)
        audit_call(sandbox->guest.audit, "mount", mounts[i]->guest_path, NULL);
    TRY(begin_change(sandbox, deadline, error));
    int32_t status = shares_replace_all(sandbox->shares, mounts, deadline, error);
    sandbox_end(sandbox);
    return status;
}

int32_t sandbox_repair_mounts(thaw_sandbox *sandbox, deadline_t deadline, thaw_error *error)
{
    TRY(begin_change(sandbox, deadline, error));
    int32_t status = shares_replace_dead_servers(sandbox->shares, deadline, error);
    sandbox_end(sandbox);
    return status;
}

int32_t thaw_mount_list(thaw_sandbox *sandbox, thaw_mount_fn visit, void *context,
                        thaw_error *error)
{
    TRY(sandbox_check_owner(sandbox, error));
    if (joined_of(sandbox))
        return joined_mount_list(joined_of(sandbox), visit, context, error);
    return shares_list(sandbox->shares, visit, context, error);
}
