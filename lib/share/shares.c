#include "lib/share/shares.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define NOT_YET fail(error, THAW_E_UNSUPPORTED, "shared folders are not built yet")

struct shares *shares_new(const struct shares_owner *owner)
{
    return malloc(1);
}
void shares_free(struct shares *shares)
{
    free(shares);
}
int32_t thaw_mount_check(const thaw_mount *const *mounts, thaw_error *error)
{
    return NOT_YET;
}
int32_t shares_start(struct shares *shares, const thaw_mount *const *mounts,
                     const char *const *state, const struct settings *settings, deadline_t deadline,
                     thaw_error *error)
{
    return THAW_OK;
}
int32_t shares_start_fork(struct shares *shares, struct shares *parent, const char *const *state,
                          deadline_t deadline, thaw_error *error)
{
    return THAW_OK;
}
int32_t shares_restart(struct shares *shares, const char *const *state, deadline_t deadline,
                       thaw_error *error)
{
    return THAW_OK;
}
bool shares_need_guest(struct shares *shares, const char *const *state)
{
    return false;
}
int32_t shares_save(struct shares *shares, char ***state, struct settings *settings,
                    deadline_t deadline, thaw_error *error)
{
    return THAW_OK;
}
void shares_stop(struct shares *shares)
{
}
int32_t shares_add(struct shares *shares, const thaw_mount *mount, deadline_t deadline,
                   thaw_error *error)
{
    return NOT_YET;
}
int32_t shares_remove(struct shares *shares, const char *guest_path, deadline_t deadline,
                      thaw_error *error)
{
    return NOT_YET;
}
int32_t shares_list(struct shares *shares, thaw_mount_fn visit, void *context, thaw_error *error)
{
    return THAW_OK;
}
