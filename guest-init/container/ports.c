/* Tells the host which ports are listening, and leads its clients to them. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/datagrams.h"
#include "base/splice.h"
#include "guest-init/container/steps.h"
#include "guest-init/tcp_connect.h"
#include "wire/gateway.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/vm_sockets.h>

/* Linux announces no new listener. Most come soon after a start, or after another. */
#define FIRST_LOOK_MS 50
#define LOOK_INTERVAL_MAX_MS 500
#define REPLY_WORDS 2048
#define WORD_DIGITS 8

static bool is_on_loopback(int family, const uint32_t words[4])
{
    struct in6_addr address;
    memcpy(&address, words, sizeof address);
    if (family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&address))
        return IN6_IS_ADDR_LOOPBACK(&address);
    return ntohl(words[family == AF_INET6 ? 3 : 0]) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* The older kind of request, since it covers both families at once. */
static void list_listeners(int diag, struct buffer *ports)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req body;
    } request = {{sizeof request, TCPDIAG_GETSOCK, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
                 {.idiag_states = 1U << TCP_LISTEN}};
    uint32_t reply[REPLY_WORDS];
    send(diag, &request, sizeof request, 0);
    for (ssize_t length; (length = recv(diag, reply, sizeof reply, 0)) > 0;) {
        for (struct nlmsghdr *part = (void *)reply; NLMSG_OK(part, length);
             part = NLMSG_NEXT(part, length)) {
            if (part->nlmsg_type != TCPDIAG_GETSOCK)
                return;
            const struct inet_diag_msg *listener = NLMSG_DATA(part);
            struct container_port port = {
                .number = ntohs(listener->id.idiag_sport),
                .is_loopback = is_on_loopback(listener->idiag_family, listener->id.idiag_src)};
            buffer_add(ports, &port, sizeof port);
        }
    }
}

/* The guest's kernel has no netlink dump for UDP. A line has ADDRESS:PORT twice, in hexadecimal. */
static void list_udp_servers(int family, struct buffer *ports)
{
    FILE *table = fopen(family == AF_INET ? "/proc/net/udp" : "/proc/net/udp6", "re");
    char line[KIB], address[4 * WORD_DIGITS + 1], own[NUMBER_SIZE], peer[NUMBER_SIZE];
    while (table && fgets(line, sizeof line, table)) {
        if (sscanf(line, "%*s %32[0-9A-F]:%4s %*[0-9A-F]:%4s", address, own, peer) != 3 ||
            strtoul(peer, NULL, HEXADECIMAL) != 0)
            continue;
        uint32_t words[4] = {0};
        for (size_t i = strlen(address) / WORD_DIGITS; i-- > 0; address[i * WORD_DIGITS] = '\0')
            words[i] = (uint32_t)strtoul(address + i * WORD_DIGITS, NULL, HEXADECIMAL);
        struct container_port port = {(uint16_t)strtoul(own, NULL, HEXADECIMAL),
                                      is_on_loopback(family, words), .is_udp = true};
        buffer_add(ports, &port, sizeof port);
    }
    if (table)
        fclose(table);
}

static void report_listeners(int host)
{
    AUTO_BUFFER struct buffer told = {0};
    AUTO_CLOSE int diag = socket(AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG);
    int64_t interval_ms = FIRST_LOOK_MS;
    while (!io_wait(host, POLLIN, deadline_after_ms(interval_ms))) {
        interval_ms = MIN(interval_ms + interval_ms / 4, LOOK_INTERVAL_MAX_MS);
        AUTO_BUFFER struct buffer ports = {0};
        list_listeners(diag, &ports);
        list_udp_servers(AF_INET, &ports);
        list_udp_servers(AF_INET6, &ports);
        if (ports.length == told.length &&
            memcmp(buffer_text(&ports), buffer_text(&told), told.length) == 0)
            continue;
        interval_ms = FIRST_LOOK_MS;
        buffer_free(&told);
        buffer_add(&told, ports.data, ports.length);
        container_send(host, &told, DEADLINE_NEVER);
    }
}

static void serve_udp(int host, in_addr_t address, uint16_t port)
{
    struct sockaddr_in place = {AF_INET, htons(port), .sin_addr.s_addr = address};
    AUTO_CLOSE int server = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (connect(server, (struct sockaddr *)&place, sizeof place) == 0 &&
        io_send_all(host, "", 1, DEADLINE_NEVER))
        datagrams_relay(server, host);
}

/* Many servers trust their loopback, so a client from elsewhere must not seem to come from there.
 */
static void serve(int host)
{
    struct container_port port;
    char own_address[] = GATEWAY_GUEST_ADDRESS;
    if (!io_receive_all(host, &port, sizeof port, DEADLINE_NEVER))
        return;
    if (port.number == 0) {
        report_listeners(host);
        return;
    }
    own_address[strcspn(own_address, "/")] = '\0';
    if (port.is_udp) {
        serve_udp(host, port.is_loopback ? htonl(INADDR_LOOPBACK) : inet_addr(own_address),
                  port.number);
        return;
    }
    AUTO_CLOSE int server = port.is_loopback ? tcp_connect_to_loopback(port.number)
                                             : tcp_connect_to(inet_addr(own_address), port.number);
    if (server >= 0 && io_send_all(host, "", 1, DEADLINE_NEVER))
        splice_sockets(host, server, -1);
}

static noreturn void accept_all(int listener)
{
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        AUTO_CLOSE int host = accept(listener, NULL, NULL);
        if (host >= 0 && fork() == 0) {
            serve(host);
            _exit(EXIT_SUCCESS);
        }
    }
}

bool ports_start(void)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = CONTAINER_PORTS_PORT};
    AUTO_CLOSE int listener = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return step_failed("cannot listen for the host's connections");
    pid_t pid = fork();
    if (pid != 0)
        return pid > 0 || step_failed("cannot start a process");
    dup2(listener, STDIN_FILENO);
    syscall(SYS_close_range, STDOUT_FILENO, ~0U, 0);
    accept_all(STDIN_FILENO);
}
