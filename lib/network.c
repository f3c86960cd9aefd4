#include "lib/network.h"

#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN */

struct network {
    thaw_sandbox *sandbox;
};

struct network *network_new(thaw_sandbox *sandbox)
{
    return calloc(1, sizeof(struct network));
}

void network_free(struct network *network)
{
    free(network);
}

int32_t thaw_network_check(const thaw_network_options *options, thaw_error *error)
{
    return options ? fail(error, THAW_E_UNSUPPORTED, "this build has no network") : THAW_OK;
}

int32_t network_start(struct network *network, const thaw_network_options *options,
                      const char *const *state, const char *const *settings, deadline_t deadline,
                      thaw_error *error)
{
    return thaw_network_check(options, error);
}

int32_t network_start_fork(struct network *network, struct network *parent,
                           const char *const *state, deadline_t deadline, thaw_error *error)
{
    return THAW_OK;
}

int32_t network_restart(struct network *network, const char *const *state, deadline_t deadline,
                        thaw_error *error)
{
    return THAW_OK;
}

int32_t network_save(struct network *network, char ***state, char ***settings, deadline_t deadline,
                     thaw_error *error)
{
    return THAW_OK;
}

void network_stop(struct network *network)
{
}

bool network_add_env(thaw_sandbox *sandbox, char ***env)
{
    return true;
}

int32_t thaw_network_set(thaw_sandbox *sandbox, const thaw_network_options *options,
                         int64_t timeout_ms, thaw_error *error)
{
    return thaw_network_check(options, error);
}

/* NOLINTEND */
