#include "guest-init/tcp_connect.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/util.h"

static int connect_to(const void *address, socklen_t length)
{
    AUTO_CLOSE int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, address, length) != 0)
        return -1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return take_fd(&fd);
}

int tcp_connect_to(in_addr_t address, uint16_t port)
{
    struct sockaddr_in ipv4 = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {address}};
    return connect_to(&ipv4, sizeof ipv4);
}

/* A server that listens on "localhost" may have either address. */
int tcp_connect_to_loopback(uint16_t port)
{
    struct sockaddr_in6 ipv6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
    int fd = tcp_connect_to(htonl(INADDR_LOOPBACK), port);
    return fd >= 0 ? fd : connect_to(&ipv6, sizeof ipv6);
}
