#include "gateway/dial.h"

#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "base/util.h"
#include "gateway/names.h"
#include "gateway/poller.h"
#include "gateway/report.h"

#define NEXT_ADDRESS_AFTER_MS 4000
#define GIVE_UP_AFTER_MS 60000

static void report_denied(const struct dial *dial, const struct reason *reason)
{
    report_denial(dial->to.udp ? "udp" : "tcp", &dial->to, reason);
}

static void give_up(struct dial *dial)
{
    dial->state = DIAL_FAILED;
    if (dial->failure)
        report_connect(&dial->to, dial->failure);
    else
        report_denied(dial, &dial->denial);
}

static bool start_connecting(struct dial *dial)
{
    const struct destination *to = &dial->to;
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&to->address);
    struct sockaddr_in ipv4 = {
        .sin_family = AF_INET, .sin_port = htons(to->port), .sin_addr = {to->address.s6_addr32[3]}};
    struct sockaddr_in6 ipv6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(to->port), .sin6_addr = to->address};
    int type = (to->udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK | SOCK_CLOEXEC;
    dial->fd = socket(is_ipv4 ? AF_INET : AF_INET6, type, 0);
    if (dial->fd < 0)
        return false;
    if (!to->udp)
        setsockopt(dial->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int status = is_ipv4 ? connect(dial->fd, (struct sockaddr *)&ipv4, sizeof ipv4)
                         : connect(dial->fd, (struct sockaddr *)&ipv6, sizeof ipv6);
    return status == 0 || errno == EINPROGRESS;
}

static void try_next_address(struct dial *dial)
{
    size_t count = dial->lookup ? dial->lookup->count : 1;
    while (dial->tried < count) {
        close_fd(&dial->fd);
        if (dial->lookup)
            dial->to.address = dial->lookup->addresses[dial->tried];
        dial->tried++;
        if (!policy_allows_dial(&dial->to, &dial->denial))
            continue;
        dial->slot = POLLER_NO_SLOT;
        dial->deadline =
            deadline_after_ms(dial->tried < count ? NEXT_ADDRESS_AFTER_MS : GIVE_UP_AFTER_MS);
        if (start_connecting(dial))
            return;
        dial->failure = dial->failure ?: strerrordesc_np(errno);
    }
    give_up(dial);
}

void dial_start(struct dial *dial, struct endpoint endpoint, bool udp)
{
    *dial = (struct dial){.fd = -1, .deadline = DEADLINE_NEVER};
    if (!names_destination(endpoint, udp, &dial->to, &dial->denial) ||
        !policy_allows(&dial->to, &dial->denial))
        give_up(dial);
    else if (dial->to.name[0])
        dial->lookup = lookup_start(dial->to.name);
}

void dial_prepare(struct dial *dial)
{
    dial->slot = poller_add(dial->fd, POLLOUT);
    poller_wake_by(dial->deadline);
}

static void check_connection(struct dial *dial)
{
    int error = ETIMEDOUT;
    if (poller_result(dial->slot))
        getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    else if (poller_now() < dial->deadline)
        return;
    if (error) {
        dial->failure = dial->failure ?: strerrordesc_np(error);
        try_next_address(dial);
        return;
    }
    dial->state = DIAL_CONNECTED;
    lookup_release(&dial->lookup);
    report_connect(&dial->to, NULL);
}

void dial_run(struct dial *dial)
{
    enum lookup_state lookup = dial->lookup ? dial->lookup->state : LOOKUP_FOUND;
    if (dial->state != DIAL_PENDING || lookup == LOOKUP_PENDING)
        return;
    if (lookup != LOOKUP_FOUND) {
        dial->failure = lookup == LOOKUP_FAILED ? "The resolver failed" : "No such name";
        give_up(dial);
    } else if (dial->fd < 0) {
        try_next_address(dial);
    } else {
        check_connection(dial);
    }
}

void dial_clear(struct dial *dial)
{
    close_fd(&dial->fd);
    lookup_release(&dial->lookup);
}

bool dial_is_still_allowed(const struct dial *dial)
{
    struct reason reason;
    if (dial->tried ? policy_allows_dial(&dial->to, &reason) : policy_allows(&dial->to, &reason))
        return true;
    report_denied(dial, &reason);
    return false;
}
