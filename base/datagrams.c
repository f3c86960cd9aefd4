#include "base/datagrams.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/util.h"

/* As long as Linux's connection tracking remembers a stream of UDP. */
#define IDLE_MS 120000

bool datagram_send(int stream, const struct datagram *datagram)
{
    return io_send_all(stream, datagram, sizeof datagram->length + datagram->length,
                       deadline_after_ms(IDLE_MS));
}

static bool datagram_receive(int stream, struct datagram *datagram)
{
    deadline_t deadline = deadline_after_ms(IDLE_MS);
    return io_receive_all(stream, &datagram->length, sizeof datagram->length, deadline) &&
           io_receive_all(stream, datagram->data, datagram->length, deadline);
}

void datagrams_relay(int socket, int stream)
{
    struct pollfd watched[] = {{.fd = socket, .events = POLLIN}, {.fd = stream, .events = POLLIN}};
    struct datagram datagram;
    while (poll(watched, COUNT_OF(watched), IDLE_MS) > 0) {
        ssize_t length = recv(socket, datagram.data, sizeof datagram.data, MSG_DONTWAIT);
        datagram.length = (uint16_t)length;
        if (length >= 0 && !datagram_send(stream, &datagram))
            return;
        if (!watched[1].revents)
            continue;
        if (!datagram_receive(stream, &datagram))
            return;
        send(socket, datagram.data, datagram.length, MSG_DONTWAIT);
    }
}
