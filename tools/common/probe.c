#include "tools/common/probe.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/common/command.h"

#define ANSWER_TIMEOUT_MS 60000

int32_t call_probe(thaw_sandbox *sandbox, uint64_t pages, struct probe_reply *reply,
                   thaw_error *error)
{
    struct probe_request request = {.operation = PROBE_WRITE, .amount = pages};
    struct pollfd stream = {.events = POLLIN};
    TRY(thaw_vsock_connect(sandbox, PROBE_PORT, 0, &stream.fd, error));
    bool answered = send(stream.fd, &request, sizeof request, MSG_NOSIGNAL) == sizeof request &&
                    TEMP_FAILURE_RETRY(poll(&stream, 1, ANSWER_TIMEOUT_MS)) == 1 &&
                    recv(stream.fd, reply, sizeof *reply, MSG_WAITALL) == sizeof *reply;
    close(stream.fd);
    if (answered)
        return THAW_OK;
    TRY(thaw_sandbox_check(sandbox, error));
    return fail(error, THAW_E_PROTOCOL, "the probe did not answer");
}

int32_t ask_probe(thaw_sandbox *sandbox, uint64_t pages, uint64_t earlier, thaw_error *error)
{
    struct probe_reply reply;
    TRY(call_probe(sandbox, pages, &reply, error));
    if (reply.counter != earlier + 1 || reply.value != earlier * pages)
        return fail(error, THAW_E_PROTOCOL, "the probe's answer %" PRIu64 " was wrong",
                    earlier + 1);
    return THAW_OK;
}
