/* Leads TCP ports of the host's loopback into the lab. */
#include <fcntl.h>
#include <netinet/in.h>

#include "base/util.h"
#include "dev/lab/caller.h"

int lab_listen(uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int on = 1;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) != 0 || listen(fd, SOMAXCONN) != 0)
        return -1;
    return take_fd(&fd);
}

void lab_forward(struct link *link, int listener, uint16_t port, uint32_t stream)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return;
    link_send(link, (struct link_frame){.type = LINK_CONNECT, .stream = stream, .value = port},
              NULL);
    link_add_stream(link, stream, fd, fcntl(fd, F_DUPFD_CLOEXEC, 0));
}
