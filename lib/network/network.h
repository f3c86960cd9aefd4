/* A sandbox's network, as the core drives it through the sandbox's life. */
#ifndef LIB_NETWORK_NETWORK_H
#define LIB_NETWORK_NETWORK_H

#include <stdbool.h>

#include "base/clock.h"
#include "base/error.h"

/*
 * Two lists of "key=value" outlive a sandbox. Its `state` describes the guest's memory, goes
 * wherever that goes, and grants nothing. Its `settings` grant access, so they are a named
 * sandbox's own, as its limits are: never take them from a snapshot or an import.
 */

struct network;

/* Starts nothing, and is NULL when memory runs out. It must last as long as `sandbox`. */
struct network *network_new(thaw_sandbox *sandbox);
void network_free(struct network *network);

/*
 * The three ways to start follow the monitor's start and audit_start, and precede the guest's
 * wake. They never wait for the guest. Options are checked earlier by thaw_network_check.
 */

/* `options` replace `settings` unless they are NULL. Either list may be NULL. */
int32_t network_start(struct network *network, const thaw_network_options *options,
                      const char *const *state, const char *const *settings, deadline_t deadline,
                      thaw_error *error);
int32_t network_start_fork(struct network *network, struct network *parent,
                           const char *const *state, deadline_t deadline, thaw_error *error);
/* After a reset in place to a snapshot with this `state`. */
int32_t network_restart(struct network *network, const char *const *state, deadline_t deadline,
                        thaw_error *error);

/* With the guest frozen. Sets and removes keys that start with "network."; `settings` may be NULL.
 */
int32_t network_save(struct network *network, char ***state, char ***settings, deadline_t deadline,
                     thaw_error *error);

/* When the sandbox ends, before audit_stop. Any number of times, from any thread. */
void network_stop(struct network *network);

/*
 * Lays placeholders and CA variables over the defaults for one command, which never store them.
 * It may make file calls to the guest; see network_trust.h.
 */
bool network_add_env(thaw_sandbox *sandbox, char ***env);

/* Has the gateway, if there is one, write out its events. */
int32_t network_flush(struct network *network, deadline_t deadline, thaw_error *error);

/* The core's. */
struct network *sandbox_network(const thaw_sandbox *sandbox);

#endif
