/*
 * Engines publish a port, and forward to one, by connecting within the container's network
 * namespace. So the keeper listens there on each port that the guest says it listens on.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "base/datagrams.h"
#include "base/splice.h"
#include "tools/runtime/keeper.h"

#define PORTS_MAX 256
#define CONNECTIONS_MAX 1024
#define GUEST_TIMEOUT_MS 60000

struct ports {
    struct keeper *keeper;
    struct container_port list[PORTS_MAX];
    struct pollfd watched[1 + PORTS_MAX]; /* the guest's reports, and then the list's sockets */
    size_t count;
    size_t failure_count; /* so that a guest cannot fill the log */
    atomic_uint connection_count;
};

struct connection {
    struct ports *ports;
    struct container_port port;
    int client;
    struct datagram *first; /* for UDP */
};

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static int open_in_guest(thaw_sandbox *sandbox, struct container_port port)
{
    AUTO_CLOSE int guest = -1;
    if (thaw_vsock_connect(sandbox, CONTAINER_PORTS_PORT, 0, &guest, NULL) != THAW_OK ||
        !io_send_all(guest, &port, sizeof port, deadline_after_ms(GUEST_TIMEOUT_MS)))
        return -1;
    return take_fd(&guest);
}

static void connection_end(struct connection *connection)
{
    connection->ports->connection_count--;
    close_fd(&connection->client);
    free(connection->first);
    free(connection);
}

static void *lead_to_guest(void *argument)
{
    struct connection *connection = argument;
    int client = connection->client;
    AUTO_CLOSE int guest = open_in_guest(connection->ports->keeper->sandbox, connection->port);
    char accepted;
    if (guest < 0 || !io_receive_all(guest, &accepted, sizeof accepted, DEADLINE_NEVER)) {
        setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = true},
                   sizeof(struct linger));
    } else if (!connection->port.is_udp) {
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        splice_sockets(client, guest, -1);
    } else if (datagram_send(guest, connection->first)) {
        datagrams_relay(client, guest);
    }
    connection_end(connection);
    return NULL;
}

static bool is_loopback(const union address *address)
{
    const struct in6_addr *ipv6 = &address->ipv6.sin6_addr;
    if (address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(ipv6))
        return IN6_IS_ADDR_LOOPBACK(ipv6);
    in_addr_t ipv4 =
        address->any.sa_family == AF_INET ? address->ipv4.sin_addr.s_addr : ipv6->s6_addr32[3];
    return ntohl(ipv4) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static int bind_with(int family, struct container_port port)
{
    union address address = {
        .ipv6 = {.sin6_family = (sa_family_t)family, .sin6_port = htons(port.number)}};
    if (port.is_loopback)
        address.ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int type = port.is_udp ? SOCK_DGRAM : SOCK_STREAM;
    AUTO_CLOSE int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, &address.any, sizeof address) < 0 || (!port.is_udp && listen(fd, SOMAXCONN) < 0))
        return -1;
    return take_fd(&fd);
}

/* Gives a socket on the same port, to which Linux then brings that peer's later datagrams. */
static int accept_datagram(int listener, struct container_port port, union address *peer,
                           struct datagram *first)
{
    ssize_t length = recvfrom(listener, first->data, sizeof first->data, 0, &peer->any,
                              &(socklen_t){sizeof *peer});
    AUTO_CLOSE int client = length < 0 ? -1 : bind_with(peer->any.sa_family, port);
    if (client < 0 || connect(client, &peer->any, sizeof *peer) < 0)
        return -1;
    /* What came before the connect may be another peer's. */
    while (recv(client, NULL, 0, 0) >= 0)
        continue;
    first->length = (uint16_t)length;
    return take_fd(&client);
}

static void accept_client(struct ports *ports, int listener, struct container_port port)
{
    union address peer = {0};
    struct connection *connection = allocate(sizeof *connection);
    *connection = (struct connection){.ports = ports, .port = port};
    if (port.is_udp) {
        connection->first = allocate(sizeof *connection->first);
        connection->client = accept_datagram(listener, port, &peer, connection->first);
    } else {
        connection->client = accept4(listener, &peer.any, &(socklen_t){sizeof peer}, SOCK_CLOEXEC);
    }
    connection->port.is_loopback = is_loopback(&peer);
    if (ports->connection_count++ >= CONNECTIONS_MAX || connection->client < 0 ||
        start_detached(lead_to_guest, connection, NULL) != THAW_OK)
        connection_end(connection);
}

/* One that fails stays in the list, so that it is reported once. */
static void add_port(struct ports *ports, struct container_port port)
{
    int fd = port.is_loopback ? -1 : bind_with(AF_INET6, port);
    if (fd < 0)
        fd = bind_with(AF_INET, port);
    if (fd < 0 && ports->failure_count++ < PORTS_MAX)
        log_warning(ports->keeper->plan.runtime,
                    "port %u cannot be reached from outside the container: %s", port.number,
                    strerror(errno));
    ports->list[ports->count++] = port;
    ports->watched[ports->count] = (struct pollfd){.fd = fd, .events = POLLIN};
}

static struct container_port *find_port(struct container_port *list, size_t count,
                                        struct container_port port)
{
    for (size_t i = 0; i < count; i++) {
        if (list[i].number == port.number && list[i].is_udp == port.is_udp)
            return &list[i];
    }
    return NULL;
}

/* The guest may listen on one port at several addresses, of which the widest counts. */
static size_t read_report(const struct buffer *report, struct container_port wanted[PORTS_MAX])
{
    size_t count = 0;
    struct container_port port;
    for (size_t at = 0; at + sizeof port <= report->length; at += sizeof port) {
        memcpy(&port, report->data + at, sizeof port);
        struct container_port *known = find_port(wanted, count, port);
        if (known)
            known->is_loopback = known->is_loopback && port.is_loopback;
        else if (count < PORTS_MAX && port.number != 0)
            wanted[count++] = port;
    }
    return count;
}

static void follow_report(struct ports *ports, const struct buffer *report)
{
    struct container_port wanted[PORTS_MAX];
    size_t count = read_report(report, wanted);
    for (size_t i = ports->count; i-- > 0;) {
        const struct container_port *still = find_port(wanted, count, ports->list[i]);
        if (still && still->is_loopback == ports->list[i].is_loopback)
            continue;
        close_fd(&ports->watched[i + 1].fd);
        ports->watched[i + 1] = ports->watched[ports->count];
        ports->list[i] = ports->list[--ports->count];
    }
    for (size_t i = 0; i < count; i++) {
        if (!find_port(ports->list, ports->count, wanted[i]))
            add_port(ports, wanted[i]);
    }
}

static void *follow(void *argument)
{
    struct ports *ports = argument;
    AUTO_BUFFER struct buffer report = {0};
    while (poll(ports->watched, 1 + ports->count, -1) >= 0) {
        for (size_t i = 0; i < ports->count; i++) {
            if (ports->watched[i + 1].revents)
                accept_client(ports, ports->watched[i + 1].fd, ports->list[i]);
        }
        if (!ports->watched[0].revents)
            continue;
        if (!container_receive(ports->watched[0].fd, &report, DEADLINE_NEVER))
            break;
        follow_report(ports, &report);
    }
    return NULL;
}

int32_t ports_follow(struct keeper *keeper, thaw_error *error)
{
    static struct ports ports;
    ports.keeper = keeper;
    ports.watched[0] = (struct pollfd){
        .fd = open_in_guest(keeper->sandbox, (struct container_port){0}), .events = POLLIN};
    if (ports.watched[0].fd < 0)
        return fail(error, THAW_E_DISCONNECTED, "cannot ask the guest for its ports");
    return start_detached(follow, &ports, error);
}
