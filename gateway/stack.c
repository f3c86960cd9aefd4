#include "gateway/stack.h"

#include <libslirp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/string_list.h"
#include "gateway/nic.h"
#include "gateway/poller.h"
#include "wire/gateway.h"

/* Their successors are missing from the libslirp of Debian 12. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* What libslirp asks for when it has no timer. An idle gateway need not wake at all. */
#define NO_TIMER_MS 1000

struct forward {
    struct net_published asked;
    uint16_t host_port;
};

struct forwards {
    struct forward items[NET_PUBLISHED_MAX];
    size_t count;
};

static Slirp *slirp;
static int own_listener;
static const char *listener_path;
static stack_output_fn deliver;
static struct forwards published;
static uint16_t preferred_ports[NET_PUBLISHED_MAX];

static ssize_t send_packet(const void *frame, size_t length, void *unused)
{
    (void)unused;
    struct packet packet = packet_parse(frame, length);
    if (packet.kind == PACKET_TCP)
        deliver(&packet);
    return length;
}

static int64_t read_clock(void *unused)
{
    (void)unused;
    return clock_now_ns();
}

static void ignore_message(const char *message, void *unused)
{
    (void)message, (void)unused;
}

static void ignore_fd(int fd, void *unused)
{
    (void)fd, (void)unused;
}

static void ignore(void *unused)
{
    (void)unused;
}

void stack_input(const uint8_t *frame, size_t length)
{
    slirp_input(slirp, frame, length);
}

int32_t stack_open(int listener, const char *path, stack_output_fn output, thaw_error *error)
{
    static const SlirpCb callbacks = {.send_packet = send_packet,
                                      .guest_error = ignore_message,
                                      .clock_get_ns = read_clock,
                                      .register_poll_fd = ignore_fd,
                                      .unregister_poll_fd = ignore_fd,
                                      .notify = ignore};
    /* Its network is 0.0.0.0/0, because it forwards only for addresses within that. */
    SlirpConfig config = {.version = 4,
                          .restricted = true,
                          .in_enabled = true,
                          .vhost = {htonl(ADDRESS_VISITOR)},
                          .vnameserver = {htonl(ADDRESS_VISITOR)},
                          .if_mtu = GATEWAY_MTU,
                          .if_mru = GATEWAY_MTU,
                          .disable_host_loopback = true,
                          .disable_dns = true,
                          .disable_dhcp = true};
    slirp = slirp_new(&config, &callbacks, NULL);
    if (!slirp)
        return fail(error, THAW_E_SYSTEM, "libslirp %s did not start", slirp_version_string());
    own_listener = listener;
    listener_path = path;
    deliver = output;
    /* Then it never has to ask who has the guest's addresses. */
    uint8_t frame[PACKET_SMALL];
    stack_input(frame, packet_build_arp_reply(frame, ADDRESS_GUEST, ADDRESS_VISITOR));
    stack_input(frame, packet_build_arp_reply(frame, ADDRESS_LOOPBACK, ADDRESS_VISITOR));
    return THAW_OK;
}

int stack_input_handshake(const struct packet *segment)
{
    /*
     * The rule lasts for one segment, so whatever connects to us meanwhile is this connection.
     * Removing it leaks libslirp's copy of the path, a few dozen bytes.
     */
    struct in_addr address = {htonl(segment->to.address)};
    if (slirp_add_unix(slirp, listener_path, &address, segment->to.port) != 0)
        return -1;
    stack_input(segment->frame, segment->frame_length);
    slirp_remove_guestfwd(slirp, address, segment->to.port);
    return accept4(own_listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static int add_poll(int fd, int events, void *unused)
{
    (void)unused;
    bool reads = events & SLIRP_POLL_IN && !nic_is_congested();
    return poller_add(fd, (reads ? POLLIN : 0) | (events & SLIRP_POLL_OUT ? POLLOUT : 0)) << 1 |
           reads;
}

/* Told of a hang-up, libslirp reads, even if it has no room; so it is told only if it asked. */
static int get_events(int index, void *unused)
{
    (void)unused;
    short events = poller_result(index >> 1);
    return (index & 1 && events & ~POLLOUT ? SLIRP_POLL_IN : 0) |
           (events & (POLLOUT | POLLERR) ? SLIRP_POLL_OUT : 0);
}

void stack_prepare(void)
{
    uint32_t timeout_ms = NO_TIMER_MS;
    slirp_pollfds_fill(slirp, &timeout_ms, add_poll, NULL);
    if (timeout_ms < NO_TIMER_MS)
        poller_wake_by(deadline_after_ms(timeout_ms));
}

void stack_run(void)
{
    slirp_pollfds_poll(slirp, false, get_events, NULL);
}

/* libslirp tells neither a listener's socket nor its port, but it polls the newest one first. */
static int note_first(int fd, int events, void *first)
{
    (void)events;
    if (*(int *)first < 0)
        *(int *)first = fd;
    return POLLER_NO_SLOT;
}

/* To the guest's loopback, which reaches servers that listen there and on every address alike. */
static bool open_forward(struct forward *forward)
{
    struct in_addr loopback = {htonl(ADDRESS_LOOPBACK)};
    if (slirp_add_hostfwd(slirp, false, loopback, forward->host_port, loopback,
                          forward->asked.guest_port) != 0)
        return false;
    int fd = -1;
    slirp_pollfds_fill(slirp, &(uint32_t){0}, note_first, &fd);
    struct sockaddr_in address = {0};
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    forward->host_port = ntohs(address.sin_port);
    listen(fd, SOMAXCONN);
    return true;
}

static bool open_preferring(struct forward *forward, uint16_t preferred)
{
    if (forward->asked.host_port == 0 && preferred != 0) {
        forward->host_port = preferred;
        if (open_forward(forward))
            return true;
    }
    forward->host_port = forward->asked.host_port;
    return open_forward(forward);
}

void stack_prefer_ports(const char *ports)
{
    for (size_t i = 0; *ports && i < COUNT_OF(preferred_ports); i++) {
        size_t length = strcspn(ports, " ");
        unsigned port;
        if (net_number_parse(ports, length, UINT16_MAX, &port))
            preferred_ports[i] = (uint16_t)port;
        ports += length + (ports[length] != '\0');
    }
}

static const struct forward *find(const struct forwards *list, struct net_published asked)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct forward *known = &list->items[i];
        if (known->asked.guest_port == asked.guest_port &&
            (known->asked.host_port == asked.host_port || known->host_port == asked.host_port))
            return known;
    }
    return NULL;
}

static void close_others(const struct forwards *list, const struct forwards *kept)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct forward *forward = &list->items[i];
        if (!find(kept, (struct net_published){forward->host_port, forward->asked.guest_port}))
            slirp_remove_hostfwd(slirp, false, (struct in_addr){htonl(ADDRESS_LOOPBACK)},
                                 forward->host_port);
    }
}

int32_t stack_publish(const struct net_policy *wanted, thaw_error *error)
{
    struct forwards next = {0};
    for (; next.count < wanted->published_count; next.count++) {
        struct net_published asked = wanted->published[next.count];
        const struct forward *known = find(&published, asked);
        next.items[next.count] =
            (struct forward){asked, known ? known->host_port : asked.host_port};
        if (!known && !open_preferring(&next.items[next.count], preferred_ports[next.count])) {
            int32_t status = fail_errno(error, "cannot publish on 127.0.0.1:%u", asked.host_port);
            close_others(&next, &published);
            return status;
        }
    }
    close_others(&published, &next);
    published = next;
    memset(preferred_ports, 0, sizeof preferred_ports);
    return THAW_OK;
}

bool stack_list_published(char ***list)
{
    for (size_t i = 0; i < published.count; i++) {
        char entry[sizeof "65535=65535"];
        snprintf(entry, sizeof entry, "%u=%u", published.items[i].asked.guest_port,
                 published.items[i].host_port);
        if (!strings_add(list, entry))
            return false;
    }
    return true;
}
