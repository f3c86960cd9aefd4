/* Joins a client to a TCP port of the guest's loopback, as the child of a file job. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/splice.h"
#include "base/util.h"
#include "guest-init/file_job.h"
#include "guest-init/tcp_connect.h"

/* Takes that frame and no more, since plain bytes follow it. */
static bool await_go_ahead(int client)
{
    uint8_t header[GUEST_HEADER_SIZE];
    for (size_t have = 0; have < sizeof header;) {
        poll(&(struct pollfd){client, POLLIN, 0}, 1, -1);
        ssize_t count = read(client, header + have, sizeof header - have);
        if (count == 0 || (count < 0 && errno != EAGAIN))
            return false;
        have += count > 0 ? (size_t)count : 0;
    }
    return true;
}

void tcp_port_serve(struct file_job *job)
{
    char name[sizeof "65535"];
    uint16_t port = (uint16_t)guest_number(&job->request, TAG_PORT);
    snprintf(name, sizeof name, "%u", port);
    int server = tcp_connect_to_loopback(port);
    if (server < 0)
        job_refuse(job, ENOENT, "connect to port", name, "nothing listens there");
    job_say(job, GUEST_OK);
    if (await_go_ahead(job->client->socket.fd))
        splice_sockets(job->client->socket.fd, server, -1);
    shutdown(job->client->socket.fd, SHUT_RDWR);
}
