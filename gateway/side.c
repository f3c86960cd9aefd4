#include "gateway/side.h"

#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/util.h"

#define READ_BYTES (64 * KIB)

/* Puts OpenSSL's result in the terms of a system call, and notes what it waits for. */
static ssize_t tls_result(struct side *side, int result)
{
    int cause = SSL_get_error(side->tls, result);
    if (cause == SSL_ERROR_NONE || cause == SSL_ERROR_ZERO_RETURN)
        return MAX(result, 0);
    errno = EPROTO;
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE) {
        side->wants |= cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
        errno = EAGAIN;
    }
    return -1;
}

static ssize_t plain_result(struct side *side, ssize_t result, short wanted)
{
    if (result < 0 && errno == EAGAIN)
        side->wants |= wanted;
    return result;
}

static size_t note_read(struct side *side, ssize_t length)
{
    if (length > 0)
        return length;
    side->ended = length == 0 || errno != EAGAIN;
    side->failed |= side->ended && length < 0;
    return 0;
}

size_t side_read(struct side *side, struct buffer *into)
{
    if (side->ended)
        return 0;
    uint8_t *room = buffer_reserve(into, READ_BYTES);
    if (side->tls)
        ERR_clear_error();
    size_t length = note_read(
        side, side->tls ? tls_result(side, SSL_read(side->tls, room, READ_BYTES))
                        : plain_result(side, recv(side->fd, room, READ_BYTES, 0), POLLIN));
    into->length += length;
    return length;
}

int side_peek(struct side *side)
{
    uint8_t byte;
    if (side->ended)
        return -1;
    ssize_t length = plain_result(side, recv(side->fd, &byte, sizeof byte, MSG_PEEK), POLLIN);
    return note_read(side, length) ? byte : -1;
}

static bool shut(struct side *side)
{
    if (side->tls && !side->failed && tls_result(side, MIN(SSL_shutdown(side->tls), 0) ?: 1) < 0 &&
        errno == EAGAIN)
        return false;
    shutdown(side->fd, SHUT_WR);
    side->shut = true;
    return true;
}

bool side_write(struct side *side, bool last)
{
    struct buffer *out = &side->out;
    if (side->shut) {
        bool discarded = out->length > 0;
        buffer_consume(out, out->length);
        return discarded;
    }
    if (side->tls)
        ERR_clear_error();
    if (out->length == 0)
        return last && shut(side);
    ssize_t length = side->tls
                         ? tls_result(side, SSL_write(side->tls, out->data, out->length))
                         : plain_result(side, send(side->fd, out->data, out->length, 0), POLLOUT);
    if (length < 0 && errno == EAGAIN)
        return false;
    if (length <= 0) {
        side->shut = side->failed = true;
        return true;
    }
    buffer_consume(out, length);
    side->written += length;
    return true;
}

bool side_shake_hands(struct side *side)
{
    if (side->failed || SSL_is_init_finished(side->tls))
        return false;
    ERR_clear_error();
    ssize_t result = tls_result(side, SSL_do_handshake(side->tls));
    if (result < 0 && errno == EAGAIN)
        return false;
    side->failed = result <= 0;
    return true;
}

void side_close(struct side *side)
{
    if (side->tls)
        side->written = BIO_number_written(SSL_get_wbio(side->tls));
    SSL_free(TAKE_POINTER(side->tls));
    close_fd(&side->fd);
    buffer_free(&side->in);
    buffer_free(&side->out);
    side->ended = side->shut = true;
}
