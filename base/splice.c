#include "base/splice.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/util.h"

#define PIECE_SIZE (64 * KIB)

struct direction {
    struct pollfd *from;
    struct pollfd *to;
    bool has_ended;
    size_t length;
    size_t sent;
    char piece[PIECE_SIZE];
};

/* Moves up to one piece, and says what to wait for next. False after a failure. */
static bool move(struct direction *way)
{
    if (way->has_ended)
        return true;
    if (way->sent == way->length) {
        ssize_t count = recv(way->from->fd, way->piece, sizeof way->piece, MSG_DONTWAIT);
        if (count == 0) {
            way->has_ended = true;
            return shutdown(way->to->fd, SHUT_WR) == 0;
        }
        if (count < 0) {
            way->from->events |= POLLIN;
            return errno == EAGAIN || errno == EINTR;
        }
        way->length = (size_t)count;
        way->sent = 0;
    }
    ssize_t count = send(way->to->fd, way->piece + way->sent, way->length - way->sent,
                         MSG_DONTWAIT | MSG_NOSIGNAL);
    way->sent += count > 0 ? (size_t)count : 0;
    if (way->sent == way->length)
        way->from->events |= POLLIN;
    else
        way->to->events |= POLLOUT;
    return count >= 0 || errno == EAGAIN || errno == EINTR;
}

/* A hang-up wakes a poll unasked, and must wait until all that came before it has been read. */
static struct pollfd watch_source(const struct direction *way)
{
    return way->from->events || way->has_ended ? *way->from : (struct pollfd){.fd = -1};
}

static bool is_gone(const struct direction *way, struct pollfd source)
{
    return way->has_ended && source.revents & (POLLHUP | POLLERR);
}

void splice_sockets(int first, int second, int stop)
{
    struct pollfd ends[2];
    struct direction there = {.from = &ends[0], .to = &ends[1]};
    struct direction back = {.from = &ends[1], .to = &ends[0]};
    for (;;) {
        ends[0] = (struct pollfd){.fd = first};
        ends[1] = (struct pollfd){.fd = second};
        if (!move(&there) || !move(&back) || (there.has_ended && back.has_ended))
            return;
        struct pollfd watched[] = {{stop, POLLIN, 0}, watch_source(&there), watch_source(&back)};
        if (poll(watched, COUNT_OF(watched), -1) > 0 &&
            (watched[0].revents || is_gone(&there, watched[1]) || is_gone(&back, watched[2])))
            return;
    }
}
