#include "gateway/tunnel.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/util.h"
#include "gateway/http.h"
#include "gateway/upstream.h"

void tunnel_start(struct tunnel *tunnel, const struct destination *to)
{
    char authority[NET_AUTHORITY_SIZE];
    net_authority_format(to->name, &to->address, to->port, authority);
    buffer_print(&tunnel->request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: thaw\r\n",
                 authority, authority);
    upstream_write_credentials(to, &tunnel->request, NULL);
    buffer_add_text(&tunnel->request, "\r\n");
}

static enum tunnel_result give_up(struct tunnel *tunnel, const char *problem)
{
    tunnel->problem = problem;
    return TUNNEL_FAILED;
}

static enum tunnel_result after_error(struct tunnel *tunnel)
{
    return errno == EAGAIN ? TUNNEL_PENDING : give_up(tunnel, strerrordesc_np(errno));
}

static enum tunnel_result parse_answer(struct tunnel *tunnel)
{
    static struct http_head head;
    enum http_result result;
    do
        result = http_read_response(&tunnel->answer, true, &head);
    while (result == HTTP_DONE && head.status < HTTP_OK);
    if (result == HTTP_BAD)
        return give_up(tunnel, "its answer is not well-formed HTTP/1");
    if (result == HTTP_MORE)
        return TUNNEL_PENDING;
    tunnel->status = head.status;
    return head.status < HTTP_REDIRECTION ? TUNNEL_OPEN : TUNNEL_REFUSED;
}

/* It peeks first, because a server's greeting may follow the answer, and is for the relay. */
static enum tunnel_result read_answer(struct tunnel *tunnel, int fd)
{
    static uint8_t data[TUNNEL_ANSWER_MAX];
    ssize_t length = recv(fd, data, sizeof data - tunnel->received, MSG_PEEK);
    if (length < 0)
        return after_error(tunnel);
    if (length == 0)
        return give_up(tunnel, "it closed the connection without an answer");
    buffer_add(&tunnel->answer, data, length);
    enum tunnel_result result = parse_answer(tunnel);
    if (result == TUNNEL_OPEN)
        length -= (ssize_t)tunnel->answer.length;
    if (recv(fd, data, length, 0) != length)
        return give_up(tunnel, "the connection broke");
    tunnel->received += length;
    if (result == TUNNEL_PENDING && tunnel->received == sizeof data)
        return give_up(tunnel, "its answer is longer than 32 KiB");
    return result;
}

enum tunnel_result tunnel_run(struct tunnel *tunnel, int fd)
{
    if (tunnel->request.length == 0)
        return read_answer(tunnel, fd);
    ssize_t sent = send(fd, tunnel->request.data, tunnel->request.length, MSG_NOSIGNAL);
    if (sent < 0)
        return after_error(tunnel);
    buffer_consume(&tunnel->request, sent);
    return TUNNEL_PENDING;
}

short tunnel_wants(const struct tunnel *tunnel)
{
    return tunnel->request.length ? POLLOUT : POLLIN;
}

void tunnel_clear(struct tunnel *tunnel)
{
    buffer_free(&tunnel->request);
    buffer_free(&tunnel->answer);
    *tunnel = (struct tunnel){0};
}
