/* What a handler asks of its request. */
#include "tools/server/request.h"

#include <poll.h>

#define KEEPALIVE_SECONDS 50

static const char *lookup(const struct request *request, enum MHD_ValueKind kind, const char *name)
{
    const char *value = MHD_lookup_connection_value(request->connection, kind, name);
    return value && *value ? value : NULL;
}

const char *request_header(const struct request *request, const char *name)
{
    return lookup(request, MHD_HEADER_KIND, name);
}

const char *request_query(const struct request *request, const char *name)
{
    return lookup(request, MHD_GET_ARGUMENT_KIND, name);
}

void request_add_header(struct request *request, const char *name, const char *value)
{
    buffer_add(&request->headers, name, strlen(name) + 1);
    buffer_add(&request->headers, value, strlen(value) + 1);
}

static int64_t positive_header(const struct request *request, const char *name, int64_t max,
                               int64_t otherwise)
{
    int64_t value = strtoll(request_header(request, name) ?: "", NULL, 10);
    return value <= 0 ? otherwise : MIN(value, max);
}

int64_t request_timeout_ms(const struct request *request, int64_t otherwise)
{
    return positive_header(request, "Connect-Timeout-Ms", UINT32_MAX, otherwise);
}

int64_t request_keepalive_ms(const struct request *request)
{
    return MS_PER_SECOND * positive_header(request, "Keepalive-Ping-Interval", KEEPALIVE_SECONDS,
                                           KEEPALIVE_SECONDS);
}

int32_t request_wait(struct request *request, int first, int second, int64_t timeout_ms,
                     thaw_error *error)
{
    int client =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct pollfd fds[] = {{client, POLLRDHUP, 0}, {first, POLLIN, 0}, {second, POLLIN, 0}};
    if (poll(fds, COUNT_OF(fds), (int)timeout_ms) == 0)
        return fail(error, THAW_E_TIMEOUT, "nothing happened in time");
    return fds[0].revents ? fail(error, THAW_E_DISCONNECTED, "the client has left") : THAW_OK;
}
