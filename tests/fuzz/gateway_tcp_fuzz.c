/*
 * A guest's TCP segments through the flows, the real libslirp and the relays. The servers are
 * socket pairs, and published connections are played from both ends, so nothing opens an IP socket.
 */
#include <fcntl.h>
#include <libslirp.h>
#include <linux/virtio_net.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <sanitizer/lsan_interface.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/files.h"
#include "base/string_list.h"
#include "gateway/dial.h"
#include "gateway/nic.h"
#include "gateway/poller.h"
#include "gateway/report.h"
#include "gateway/stack.h"
#include "gateway/tcp.h"
#include "tests/support/fuzz.h"
#include "tests/support/fuzz_input.h"
#include "tests/support/require.h"
#include "tests/support/scratch_tree.h"

#define STEPS_MAX 200
#define DATA_MAX 256
#define GUEST_PORT 40000
#define HEADERS_SIZE (ETHER_HDR_LEN + sizeof(struct ip) + sizeof(struct tcphdr))

enum {
    ALLOWED,
    ALLOWED_TOO,
    REFUSED,
    OWN_PAGE,
    PUBLISHED,
    CONNECTIONS
};

static const struct endpoint remotes[CONNECTIONS] = {
    [ALLOWED] = {IPV4_ADDRESS(192, 0, 2, 1), 80}, [ALLOWED_TOO] = {IPV4_ADDRESS(192, 0, 2, 1), 22},
    [REFUSED] = {IPV4_ADDRESS(192, 0, 2, 2), 25}, [OWN_PAGE] = {ADDRESS_GATEWAY, 80},
    [PUBLISHED] = {ADDRESS_VISITOR, 50000},
};

/* As a guest would keep them, so that a script's small offsets stay near the window. */
static struct connection {
    uint32_t sent;
    uint32_t received;
    int server;
} connections[CONNECTIONS];

static int guest_nic;
static char folder[SCRATCH_PATH_SIZE];

static struct connection *connection_to(struct endpoint remote)
{
    for (size_t i = 0; i < CONNECTIONS; i++) {
        if (remotes[i].address == remote.address && remotes[i].port == remote.port)
            return &connections[i];
    }
    abort();
}

void __wrap_dial_start(struct dial *dial, struct endpoint endpoint, bool udp);
void __wrap_dial_start(struct dial *dial, struct endpoint endpoint, bool udp)
{
    int pair[2];
    struct connection *connection = connection_to(endpoint);
    *dial =
        (struct dial){.state = DIAL_FAILED, .to = {.port = endpoint.port, .udp = udp}, .fd = -1};
    if (connection - connections > ALLOWED_TOO)
        return;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    close_fd(&connection->server);
    connection->server = pair[0];
    dial->fd = pair[1];
    dial->state = DIAL_CONNECTED;
}

/* libslirp loses its copy of the path when the rule is removed; see stack_input_handshake. */
typeof(slirp_add_unix) __wrap_slirp_add_unix, __real_slirp_add_unix;
int __wrap_slirp_add_unix(Slirp *slirp, const char *path, struct in_addr *address, int port)
{
    __lsan_disable();
    int result = __real_slirp_add_unix(slirp, path, address, port);
    __lsan_enable();
    return result;
}

static uint16_t checksum(uint32_t sum, const uint8_t *data, size_t length)
{
    for (size_t i = 0; i < length; i++)
        sum += i % 2 ? data[i] : data[i] << CHAR_BIT;
    while (sum > UINT16_MAX)
        sum = (sum & UINT16_MAX) + (sum >> 2 * CHAR_BIT);
    return htons(~sum);
}

/* The gateway's own builder knows neither data nor a window. */
static struct packet build(uint8_t *frame, const struct packet *wanted, uint16_t window)
{
    struct ip ip;
    struct tcphdr tcp;
    uint8_t *ip_at = frame + ETHER_HDR_LEN, *tcp_at = ip_at + sizeof ip;
    size_t tcp_length = sizeof tcp + wanted->length;
    REQUIRE(packet_build_tcp(frame, wanted) == HEADERS_SIZE);
    memcpy(frame + HEADERS_SIZE, wanted->data, wanted->length);
    memcpy(&ip, ip_at, sizeof ip);
    memcpy(&tcp, tcp_at, sizeof tcp);
    ip.ip_len = htons(sizeof ip + tcp_length);
    ip.ip_sum = tcp.th_sum = 0;
    tcp.th_win = htons(window);
    ip.ip_sum = checksum(0, (const uint8_t *)&ip, sizeof ip);
    memcpy(ip_at, &ip, sizeof ip);
    memcpy(tcp_at, &tcp, sizeof tcp);
    /* The addresses lie just before the header, where the pseudo header needs them. */
    size_t addresses = 2 * sizeof ip.ip_src;
    tcp.th_sum = checksum(IPPROTO_TCP + tcp_length, tcp_at - addresses, addresses + tcp_length);
    memcpy(tcp_at, &tcp, sizeof tcp);
    return packet_parse(frame, HEADERS_SIZE + wanted->length);
}

static void hear_gateway(void)
{
    static uint8_t message[sizeof(struct virtio_net_hdr_v1) + PACKET_MAX];
    size_t header = sizeof(struct virtio_net_hdr_v1);
    for (ssize_t length; (length = recv(guest_nic, message, sizeof message, 0)) > 0;) {
        struct packet segment = packet_parse(message + header, length - header);
        REQUIRE(segment.kind == PACKET_TCP);
        struct connection *connection = connection_to(segment.from);
        REQUIRE(connection != &connections[REFUSED] || segment.flags & TH_RST);
        if (!(segment.flags & TH_RST))
            connection->received =
                segment.sequence + segment.length + !!(segment.flags & (TH_SYN | TH_FIN));
    }
}

static void run_gateway(void)
{
    poller_begin();
    stack_prepare();
    tcp_flows_prepare();
    nic_prepare();
    poller_wake_by(0);
    poller_wait();
    nic_run();
    stack_run();
    tcp_flows_run();
    hear_gateway();
}

static void send_segment(struct script *script, size_t index, bool is_from_stack)
{
    struct connection *connection = &connections[index];
    struct endpoint guest = {index == PUBLISHED ? ADDRESS_LOOPBACK : ADDRESS_GUEST, GUEST_PORT};
    uint32_t *own = is_from_stack ? &connection->received : &connection->sent;
    uint32_t *other = is_from_stack ? &connection->sent : &connection->received;
    struct packet wanted = {.from = is_from_stack ? remotes[index] : guest,
                            .to = is_from_stack ? guest : remotes[index]};
    wanted.flags = NEXT(uint8_t, script);
    wanted.sequence = *own + NEXT(int8_t, script);
    wanted.acknowledged = *other + NEXT(int8_t, script);
    uint16_t window = (uint16_t) ~(NEXT(uint8_t, script) * (UINT8_MAX + 2));
    struct script data = script_part(script, NEXT(uint8_t, script));
    wanted.data = data.data;
    wanted.length = data.length;
    *own = wanted.sequence + data.length + !!(wanted.flags & (TH_SYN | TH_FIN));

    uint8_t frame[HEADERS_SIZE + DATA_MAX];
    struct packet segment = build(frame, &wanted, window);
    if (segment.kind == PACKET_TCP)
        (is_from_stack ? tcp_flows_from_stack : tcp_flows_from_guest)(&segment);
}

static void take_step(struct script *script)
{
    enum {
        GUEST_SENDS,
        VISITOR_SENDS,
        SERVER_SENDS,
        SERVER_FINISHES,
        SERVER_BREAKS,
        RULES_CHANGE,
        KINDS
    };
    uint8_t kind = NEXT(uint8_t, script) % KINDS, index = NEXT(uint8_t, script) % CONNECTIONS;
    int *server = &connections[index].server;
    if (kind == GUEST_SENDS || kind == VISITOR_SENDS) {
        send_segment(script, kind == VISITOR_SENDS ? PUBLISHED : index, kind == VISITOR_SENDS);
    } else if (kind == SERVER_SENDS) {
        struct script data = script_part(script, NEXT(uint8_t, script));
        send(*server, data.data, data.length, 0);
    } else if (kind == SERVER_FINISHES) {
        shutdown(*server, SHUT_WR);
    } else if (kind == SERVER_BREAKS) {
        close_fd(server);
    } else {
        tcp_flows_recheck();
    }
    /* The second carries on what the first has moved between libslirp and a relay. */
    run_gateway();
    run_gateway();
}

static size_t count_descriptors(void)
{
    AUTO_STRINGS char **names = list_directory(AT_FDCWD, "/proc/self/fd");
    return strings_count(CONST_STRINGS(names));
}

static void remove_folder(void)
{
    scratch_tree_remove(folder);
}

static void start_gateway(void)
{
    static struct sockaddr_un address = {.sun_family = AF_UNIX};
    int pair[2], listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    signal(SIGPIPE, SIG_IGN);
    REQUIRE(scratch_tree_make(folder) && atexit(remove_folder) == 0);
    snprintf(address.sun_path, sizeof address.sun_path, "%s/stack", folder);
    REQUIRE(bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
    REQUIRE(listen(listener, SOMAXCONN) == 0);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
    guest_nic = pair[0];
    nic_open(pair[1]);
    REQUIRE_OK(stack_open(listener, address.sun_path, tcp_flows_from_stack, error));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct script script = {data, size};
    if (!guest_nic)
        start_gateway();
    size_t descriptors = count_descriptors();
    for (size_t i = 0; i < CONNECTIONS; i++)
        connections[i] = (struct connection){.server = -1};
    for (size_t step = 0; step < STEPS_MAX && script.length > 0; step++)
        take_step(&script);

    tcp_flows_close();
    run_gateway();
    strings_free(report_take_denials());
    for (size_t i = 0; i < CONNECTIONS; i++)
        close_fd(&connections[i].server);
    /* Whatever the guest did, neither a flow nor libslirp has kept a socket. */
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
