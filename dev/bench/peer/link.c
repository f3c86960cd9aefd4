/* Stands in for the library's core, so that its calls into a guest reach one under a peer. */
#include "lib/guest/guest.h"

#include <fcntl.h>

#include "dev/bench/peer/peer.h"
#include "lib/audit/audit.h"
#include "lib/network/network.h"

int32_t sandbox_link(thaw_sandbox *sandbox, uint32_t port, enum link_use use, int *fd,
                     thaw_error *error)
{
    (void)use;
    *fd = sandbox->monitor->connect(port);
    if (*fd < 0 || fcntl(*fd, F_SETFL, O_NONBLOCK) != 0)
        return sandbox_explain_break(sandbox, error);
    return THAW_OK;
}

int32_t sandbox_explain_break(thaw_sandbox *sandbox, thaw_error *error)
{
    (void)sandbox;
    fail_with_log("a stream to the guest broke", error);
    return THAW_E_DISCONNECTED;
}

/* The rest have nothing to do. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

thaw_sandbox *sandbox_retain(thaw_sandbox *sandbox)
{
    return sandbox;
}

void sandbox_release(thaw_sandbox *sandbox)
{
}

const struct command_defaults *sandbox_defaults(const thaw_sandbox *sandbox)
{
    static const struct command_defaults none;
    return &none;
}

bool network_add_env(thaw_sandbox *sandbox, char ***env)
{
    return true;
}

void audit_call(thaw_sandbox *sandbox, const char *call, const char *target,
                const char *const *argv)
{
}
