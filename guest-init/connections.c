/* The far ends of a snapshot's connections are gone, and a reader would otherwise wait for ever. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/util.h"
#include "guest-init/network.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#define REPLY_WORDS 2048
#define ALL_BUT_LISTENING ~(1U << TCP_LISTEN | 1U << TCP_CLOSE | 1U << TCP_TIME_WAIT)

struct diag_request {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
};

static bool ask(int fd, uint16_t type, uint16_t flags, uint8_t family, struct inet_diag_sockid id)
{
    struct diag_request request = {
        .header = {.nlmsg_len = sizeof request,
                   .nlmsg_type = type,
                   .nlmsg_flags = NLM_F_REQUEST | flags},
        .body = {.sdiag_family = family,
                 .sdiag_protocol = IPPROTO_TCP,
                 .idiag_states = ALL_BUT_LISTENING,
                 .id = id},
    };
    return send(fd, &request, sizeof request, 0) > 0;
}

static bool is_loopback(uint32_t address)
{
    return ntohl(address) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static bool leads_outside(const struct inet_diag_msg *connection, uint32_t nic)
{
    /* An IPv6 socket may carry IPv4, in the last word of its addresses. */
    size_t word = connection->idiag_family == AF_INET6 ? 3 : 0;
    if (word && connection->id.idiag_src[2] != htonl(UINT16_MAX))
        return false;
    uint32_t local = connection->id.idiag_src[word];
    uint32_t remote = connection->id.idiag_dst[word];
    return remote != nic && !is_loopback(remote) && (local == nic || is_loopback(local));
}

static void abort_family(int lister, int destroyer, uint8_t family, uint32_t nic)
{
    if (!ask(lister, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, family, (struct inet_diag_sockid){0}))
        return;
    uint32_t reply[REPLY_WORDS];
    for (ssize_t left; (left = recv(lister, reply, sizeof reply, 0)) > 0;) {
        for (struct nlmsghdr *part = (struct nlmsghdr *)reply; left >= (ssize_t)sizeof *part;
             part = NLMSG_NEXT(part, left)) {
            if (part->nlmsg_type != SOCK_DIAG_BY_FAMILY)
                return;
            const struct inet_diag_msg *connection = NLMSG_DATA(part);
            if (leads_outside(connection, nic))
                ask(destroyer, SOCK_DESTROY, 0, family, connection->id);
        }
    }
}

void connections_abort(uint32_t address)
{
    if (!address)
        return;
    AUTO_CLOSE int lister = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    AUTO_CLOSE int destroyer = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    abort_family(lister, destroyer, AF_INET, address);
    abort_family(lister, destroyer, AF_INET6, address);
}
