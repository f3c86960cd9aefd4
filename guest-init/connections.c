/* The far ends of a snapshot's connections are gone, and a reader would otherwise wait for ever. */
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/util.h"
#include "guest-init/network.h"
#include "guest-init/setting.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#define REPLY_WORDS 2048
#define ALL_BUT_LISTENING ~(1U << TCP_LISTEN | 1U << TCP_CLOSE | 1U << TCP_TIME_WAIT)

#define TRACKED_CONNECTIONS "/proc/sys/net/netfilter/nf_conntrack_count"

/* Netlink sockets, which belong to the network namespace that they were made in. */
struct diag {
    int lister;
    int destroyer;
    bool is_container;
};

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

/* Connecting a datagram socket chooses a route, and sends nothing. */
static bool is_beyond_nic(uint32_t address, uint32_t nic)
{
    struct sockaddr_in end = {.sin_family = AF_INET, .sin_addr = {address}};
    socklen_t length = sizeof end;
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return connect(fd, (struct sockaddr *)&end, length) == 0 &&
           getsockname(fd, (struct sockaddr *)&end, &length) == 0 && end.sin_addr.s_addr == nic;
}

static bool leads_outside(const struct inet_diag_msg *connection, bool is_container, uint32_t nic)
{
    /* An IPv6 socket may carry IPv4, in the last word of its addresses. */
    size_t word = connection->idiag_family == AF_INET6 ? 3 : 0;
    if (word && connection->id.idiag_src[2] != htonl(UINT16_MAX))
        return false;
    uint32_t local = connection->id.idiag_src[word];
    uint32_t remote = connection->id.idiag_dst[word];
    if (remote == nic || is_loopback(remote))
        return false;
    if (is_container)
        return is_beyond_nic(remote, nic) && !is_beyond_nic(local, nic);
    return local == nic || is_loopback(local);
}

static void abort_family(const struct diag *diag, uint8_t family, uint32_t nic)
{
    if (!ask(diag->lister, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, family, (struct inet_diag_sockid){0}))
        return;
    uint32_t reply[REPLY_WORDS];
    for (ssize_t left; (left = recv(diag->lister, reply, sizeof reply, 0)) > 0;) {
        for (struct nlmsghdr *part = (struct nlmsghdr *)reply; left >= (ssize_t)sizeof *part;
             part = NLMSG_NEXT(part, left)) {
            if (part->nlmsg_type != SOCK_DIAG_BY_FAMILY)
                return;
            const struct inet_diag_msg *connection = NLMSG_DATA(part);
            if (leads_outside(connection, diag->is_container, nic))
                ask(diag->destroyer, SOCK_DESTROY, 0, family, connection->id);
        }
    }
}

static struct diag open_diag(bool is_container)
{
    return (struct diag){socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG),
                         socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG),
                         is_container};
}

static void abort_and_close(struct diag diag, uint32_t nic)
{
    abort_family(&diag, AF_INET, nic);
    abort_family(&diag, AF_INET6, nic);
    close_fd(&diag.lister);
    close_fd(&diag.destroyer);
}

/* `seen` lists the inodes of namespaces. */
static bool is_new_namespace(struct buffer *seen, int namespace)
{
    struct stat status;
    if (fstat(namespace, &status) < 0)
        return false;
    for (size_t at = 0; at < seen->length; at += sizeof status.st_ino) {
        if (memcmp(seen->data + at, &status.st_ino, sizeof status.st_ino) == 0)
            return false;
    }
    buffer_add(seen, &status.st_ino, sizeof status.st_ino);
    return true;
}

static void abort_in_containers(uint32_t nic)
{
    AUTO_BUFFER struct buffer seen = {0};
    AUTO_CLOSE int own = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    DIR *processes = is_new_namespace(&seen, own) ? opendir("/proc") : NULL;
    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        char path[sizeof entry->d_name + sizeof "/ns/net"];
        snprintf(path, sizeof path, "%s/ns/net", entry->d_name);
        AUTO_CLOSE int other =
            isdigit(path[0]) ? openat(dirfd(processes), path, O_RDONLY | O_CLOEXEC) : -1;
        if (!is_new_namespace(&seen, other) || setns(other, CLONE_NEWNET) < 0)
            continue;
        struct diag diag = open_diag(true);
        if (setns(own, CLONE_NEWNET) < 0)
            perror("guest-init: cannot leave a container's network");
        abort_and_close(diag, nic);
    }
    closedir(processes);
}

void connections_abort(uint32_t address)
{
    if (!address)
        return;
    abort_and_close(open_diag(false), address);
    /* A container's way out is NAT, so most sandboxes are spared the search. */
    if (setting_read(AT_FDCWD, TRACKED_CONNECTIONS, "") > 0)
        abort_in_containers(address);
}
