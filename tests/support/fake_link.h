/*
 * Stands in for the library's core, so that the calls into a guest run without one. It is a header,
 * since in the support archive it would replace the real core in every test.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "base/util.h"
#include "lib/audit/audit.h"
#include "lib/guest/guest.h"
#include "lib/network/network.h"
#include "wire/guest.h"

struct thaw_sandbox {
    struct command_defaults defaults;
    int references;
    /* Streams lead to these listeners if they are set... */
    struct sockaddr_un control, requests;
    /* ...and otherwise to `peer`, which says `script` and then hangs up or falls silent. */
    struct buffer script;
    bool hang_up;
    int peer;
    int64_t answer_ms; /* in place of GUEST_ANSWER_TIMEOUT_MS, unless it is 0 */
};

thaw_sandbox *sandbox_retain(thaw_sandbox *sandbox)
{
    sandbox->references++;
    return sandbox;
}

void sandbox_release(thaw_sandbox *sandbox)
{
    sandbox->references--;
}

static int open_scripted(thaw_sandbox *sandbox)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    if (sandbox->peer > 0)
        close(sandbox->peer);
    sandbox->peer = ends[1];
    struct buffer unsent = sandbox->script;
    guest_flush(sandbox->peer, &unsent);
    if (sandbox->hang_up)
        shutdown(sandbox->peer, SHUT_WR);
    return ends[0];
}

int32_t sandbox_link(thaw_sandbox *sandbox, uint32_t port, enum link_use use, int *fd,
                     thaw_error *error)
{
    (void)use;
    struct sockaddr_un *address =
        port == GUEST_CONTROL_PORT ? &sandbox->control : &sandbox->requests;
    AUTO_CLOSE int stream = address->sun_family
                                ? socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)
                                : open_scripted(sandbox);
    if (stream < 0 ||
        (address->sun_family && connect(stream, (struct sockaddr *)address, sizeof *address) < 0))
        return fail_errno(error, "cannot reach the fake guest");
    *fd = take_fd(&stream);
    return THAW_OK;
}

int32_t sandbox_explain_break(thaw_sandbox *sandbox, thaw_error *error)
{
    (void)sandbox;
    return fail(error, THAW_E_DISCONNECTED, "the stream broke");
}

deadline_t sandbox_answer_deadline(const thaw_sandbox *sandbox, int64_t asked_ns)
{
    return asked_ns + (sandbox->answer_ms ?: GUEST_ANSWER_TIMEOUT_MS) * NS_PER_MS;
}

const struct command_defaults *sandbox_defaults(const thaw_sandbox *sandbox)
{
    return &sandbox->defaults;
}

bool network_add_env(thaw_sandbox *sandbox, char ***env)
{
    (void)sandbox, (void)env;
    return true;
}

void audit_call(thaw_sandbox *sandbox, const char *call, const char *target,
                const char *const *argv)
{
    (void)sandbox, (void)call, (void)target, (void)argv;
}
