/* A checked list of mounts, with tidy paths, in which each comes before those that lie within it.
 */
#ifndef LIB_SHARE_PLAN_H
#define LIB_SHARE_PLAN_H

#include "base/files.h"
#include "lib/share/server.h"

struct share {
    uint32_t mode;
    char *host_path;
    char *guest_path;
    struct share_server *server; /* or NULL */
};

static inline bool mode_writes_to_host(uint32_t mode)
{
    return mode == THAW_MOUNT_READ_WRITE || mode == THAW_MOUNT_PASSTHROUGH;
}

struct share_plan {
    struct share *shares;
    size_t count;
};

/* These stop the servers too. */
void share_clear(struct share *share);
void share_plan_clear(struct share_plan *plan);
#define AUTO_SHARE_PLAN __attribute__((cleanup(share_plan_clear)))

int32_t share_plan_from_mounts(struct share_plan *plan, const thaw_mount *const *mounts,
                               thaw_error *error);
int32_t share_plan_from_settings(struct share_plan *plan, const char *const *words,
                                 thaw_error *error);
bool share_plan_store(const struct share_plan *plan, char ***words);

/* The guest's path must be tidy, and not be in the plan yet. */
int32_t share_plan_add(struct share_plan *plan, uint32_t mode, const char *host_path,
                       const char *guest_path, thaw_error *error);
void share_plan_remove(struct share_plan *plan, struct share *share);
struct share *share_plan_find(const struct share_plan *plan, const char *guest_path);

/* Drops repeated and final slashes and "." from a path in the guest, which must be absolute. */
int32_t share_tidy_guest_path(const char *given, path_t tidy, thaw_error *error);

#endif
