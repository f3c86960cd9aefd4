/* A sandbox's network, as its owner drives it through the sandbox's life. */
#ifndef LIB_NETWORK_NETWORK_H
#define LIB_NETWORK_NETWORK_H

#include "lib/guest/channel.h"
#include "lib/network/plan.h"
#include "lib/store/store.h"

/*
 * Two things outlive a sandbox. Its `state` is the part of a state file's metadata that describes
 * the guest's memory. That goes wherever the memory goes, and grants nothing. Its rules grant
 * access, and are among its settings.
 */

struct network;

/* All of it must outlast the network. */
struct network_owner {
    struct guest *guest;
    const thaw_store *store;
    uint32_t required_jail;
    /* Gives virtio-net a descriptor, which stays the network's, in place of any other. */
    int32_t (*attach)(struct guest *guest, int fd, uint64_t bytes_per_second, thaw_error *error);
};

/* Starts nothing, and is NULL when memory runs out. */
struct network *network_new(const struct network_owner *owner);
void network_free(struct network *network);

/*
 * The three ways to start follow the start of the monitor and the log, and precede the guest's
 * wake. They never wait for the guest. Options are checked earlier by thaw_network_check.
 */

/* `options` replace the rules in `settings` unless they are NULL. */
int32_t network_start(struct network *network, const thaw_network_options *options,
                      const char *const *state, const struct settings *settings,
                      deadline_t deadline, thaw_error *error);
/* Takes the rules from `parent` itself, since only that has the values of secrets. */
int32_t network_start_fork(struct network *network, struct network *parent,
                           const char *const *state, deadline_t deadline, thaw_error *error);
/* After a reset in place to a snapshot with this `state`. */
int32_t network_restart(struct network *network, const char *const *state, deadline_t deadline,
                        thaw_error *error);

/* Whether the guest has to answer in network_restart, so that its vCPUs must run by then. */
bool network_needs_guest(struct network *network);

/*
 * The gateway goes on while an idle sandbox has no monitor. The first gives a descriptor that is
 * readable when a frame waits for the guest, or -1, and the second hands it to a new monitor.
 */
int network_interface_fd(struct network *network);
int32_t network_reattach(struct network *network, bool is_paused, deadline_t deadline,
                         thaw_error *error);

/* For the caller to close. It is readable once the gateway has died, or is -1 if there is none. */
int network_copy_gateway_fd(struct network *network);

/*
 * If the gateway has died, starts another with its rules, secrets, CA, host ports and log. This
 * needs no monitor, and after a failure it may be tried again. network_reattach must follow, which
 * then first has the guest abort its old connections, and waits for that unless it `is_paused`.
 */
int32_t network_replace_gateway(struct network *network, deadline_t deadline, thaw_error *error);

/* Leaves the old plan in `plan`, and opens `channel` if the guest has something to answer. */
int32_t network_change(struct network *network, struct plan *plan, struct channel *channel,
                       deadline_t deadline, thaw_error *error);

/* With the guest frozen. Brings `state`, and the network's part of `settings`, up to date. */
int32_t network_save(struct network *network, char ***state, struct settings *settings,
                     deadline_t deadline, thaw_error *error);

/* When the sandbox ends, before audit_stop. Any number of times, from any thread. */
void network_stop(struct network *network);

/*
 * Lays placeholders and CA variables over the defaults for one command, which never store them.
 * Unless the guest `is_paused`, it may make file calls to it; see trust.h.
 */
bool network_add_env(struct network *network, bool is_paused, char ***env);

/* Has the gateway, if there is one, write out its events. */
int32_t network_flush(struct network *network, deadline_t deadline, thaw_error *error);

/* As the public calls. */
int32_t network_port(struct network *network, uint32_t guest_port, uint32_t *host_port,
                     thaw_error *error);
/* Adds "GUEST_PORT=HOST_PORT" for each. False when memory runs out. */
bool network_list_ports(struct network *network, char ***ports);
int32_t network_denials(struct network *network, deadline_t deadline, char **text,
                        thaw_error *error);

#endif
