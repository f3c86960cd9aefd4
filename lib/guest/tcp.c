/* A connection to a TCP port in the guest, by way of guest-init. */
#include <fcntl.h>

#include "base/util.h"
#include "lib/guest/channel.h"

int32_t thaw_tcp_connect(thaw_sandbox *sandbox, uint32_t port, int64_t timeout_ms, int32_t *fd,
                         thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    AUTO_CHANNEL struct channel channel = {0};
    deadline_t deadline = deadline_after_ms(timeout_ms);
    if (port == 0 || port > UINT16_MAX)
        return fail_invalid(error, "%u is not a port", port);
    guest_log_call(guest_of(sandbox), "tcp_connect", NULL, NULL);
    guest_begin(&request, GUEST_CONNECT);
    guest_put_number(&request, TAG_PORT, port);
    TRY(channel_open(&channel, guest_of(sandbox), FOR_CALL, &request, deadline, error));
    TRY(channel_expect_ok(&channel, deadline, error));
    /* The guest sends nothing before this, so none of the stream has been read ahead. */
    TRY(channel_tell(&channel, GUEST_OK, deadline, error));
    *fd = channel_take_fd(&channel);
    fcntl(*fd, F_SETFL, 0);
    return THAW_OK;
}
