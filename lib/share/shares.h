/* A sandbox's shared folders, as its owner drives them through the sandbox's life. */
#ifndef LIB_SHARE_SHARES_H
#define LIB_SHARE_SHARES_H

#include "lib/guest/channel.h"
#include "lib/store/store.h"

/*
 * As with the network, two things outlive a sandbox. The `state` in a state file's metadata says
 * what the guest has mounted, and grants nothing. The host's paths are among the settings.
 */

struct shares;

/* All of it must outlast the shares. */
struct shares_owner {
    struct guest *guest;
    const thaw_store *store;
    uint32_t required_jail;
};

/* Starts nothing, and is NULL when memory runs out. */
struct shares *shares_new(const struct shares_owner *owner);
void shares_free(struct shares *shares);

/* The three ways to start come while the guest runs but is frozen, just before its wake. */

/* `mounts` replace those in `settings` unless they are NULL. */
int32_t shares_start(struct shares *shares, const thaw_mount *const *mounts,
                     const char *const *state, const struct settings *settings, deadline_t deadline,
                     thaw_error *error);
int32_t shares_start_fork(struct shares *shares, struct shares *parent, const char *const *state,
                          deadline_t deadline, thaw_error *error);
/* After the sandbox has loaded a snapshot with this `state`, as in a reset. */
int32_t shares_restart(struct shares *shares, const char *const *state, deadline_t deadline,
                       thaw_error *error);

/* Whether the guest has to answer in shares_restart, so that its vCPUs must run by then. */
bool shares_need_guest(struct shares *shares, const char *const *state);

/* With the guest frozen, but running. Brings `state` and the mounts in `settings` up to date. */
int32_t shares_save(struct shares *shares, char ***state, struct settings *settings,
                    deadline_t deadline, thaw_error *error);

/* When the sandbox ends. Any number of times, from any thread. */
void shares_stop(struct shares *shares);

/* Gives descriptors that are readable once a server has ended, and returns their number. */
size_t shares_copy_server_fds(struct shares *shares, int fds[THAW_MOUNTS_MAX]);

/* All but the last of the rest come within an operation, while the guest is awake. */

/* Lets go of the servers that have ended, and replaces those that the guest had not dismissed. */
int32_t shares_replace_dead_servers(struct shares *shares, deadline_t deadline, thaw_error *error);

/* As when they are given to a start. A mount that stays the same is not disturbed. */
int32_t shares_replace_all(struct shares *shares, const thaw_mount *const *mounts,
                           deadline_t deadline, thaw_error *error);

/* As the public calls. */
int32_t shares_add(struct shares *shares, const thaw_mount *mount, deadline_t deadline,
                   thaw_error *error);
int32_t shares_remove(struct shares *shares, const char *guest_path, deadline_t deadline,
                      thaw_error *error);
int32_t shares_list(struct shares *shares, thaw_mount_fn visit, void *context, thaw_error *error);

#endif
