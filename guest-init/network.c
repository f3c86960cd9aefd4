#include "guest-init/network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/route.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/util.h"
#include "guest-init/setting.h"

#define NIC "eth0"
#define RESOLV_CONF "/etc/resolv.conf"
#define MARK "# The CA of this sandbox's gateway\n"
#define PEM_END "-----END "
/* The mark and one certificate. */
#define TAIL_MAX 8192

static bool has_gateway;

static uint32_t present_address(int control)
{
    struct ifreq request = {.ifr_name = NIC};
    struct sockaddr_in typed = {0};
    if (ioctl(control, SIOCGIFADDR, &request) == 0)
        memcpy(&typed, &request.ifr_addr, sizeof typed);
    return typed.sin_addr.s_addr;
}

#define SET(control, what, ...)                                                                    \
    (ioctl(control, what, &(struct ifreq){.ifr_name = NIC, __VA_ARGS__}) == 0)

static bool configure_nic(int control, const struct guest_frame *request)
{
    bool to_gateway = guest_number(request, TAG_GATEWAY);
    if (to_gateway && has_gateway && present_address(control))
        return true;
    has_gateway = to_gateway;
    /* Going down also forgets the routes and the neighbours. */
    if (!SET(control, SIOCSIFFLAGS, .ifr_flags = IFF_MULTICAST) ||
        !SET(control, SIOCSIFADDR, .ifr_addr = socket_address(0)) ||
        !SET(control, SIOCSIFMTU, .ifr_mtu = (int)guest_number(request, TAG_MTU)))
        return false;
    /* The gateway speaks IPv4, and sends what comes to a published port to our loopback. */
    setting_write_number(AT_FDCWD, "/proc/sys/net/ipv6/conf/" NIC "/disable_ipv6", to_gateway);
    setting_write_number(AT_FDCWD, "/proc/sys/net/ipv4/conf/" NIC "/route_localnet", to_gateway);

    uint32_t address = guest_number(request, TAG_ADDRESS);
    uint32_t router = guest_number(request, TAG_ROUTER);
    struct rtentry route = {.rt_dst = socket_address(0),
                            .rt_genmask = socket_address(0),
                            .rt_gateway = socket_address(router),
                            .rt_flags = RTF_UP | RTF_GATEWAY};
    return !address || (SET(control, SIOCSIFADDR, .ifr_addr = socket_address(address)) &&
                        SET(control, SIOCSIFNETMASK,
                            .ifr_netmask = socket_address(guest_number(request, TAG_NETMASK))) &&
                        SET(control, SIOCSIFFLAGS, .ifr_flags = IFF_UP | IFF_MULTICAST) &&
                        (!router || ioctl(control, SIOCADDRT, &route) == 0));
}

/* Leaves a file alone that is right already, so a resumed sandbox changes no block for it. */
static bool set_file(const char *path, const char *text)
{
    char present[TAIL_MAX];
    size_t length = strlen(text);
    AUTO_CLOSE int old = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (old >= 0 && read(old, present, sizeof present) == (ssize_t)length &&
        memcmp(present, text, length) == 0)
        return true;
    /* An image may have a link there, to a service that does not run. */
    unlink(path);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd >= 0 && write(fd, text, length) == (ssize_t)length;
}

/* Where the first certificate of `text` ends, or NULL. */
static const char *certificate_end(const char *text, const char *limit)
{
    const char *end = memmem(text, limit - text, PEM_END, strlen(PEM_END));
    end = end ? memchr(end, '\n', limit - end) : NULL;
    return end ? end + 1 : NULL;
}

/* What the user has added after ours is kept. */
static bool remove_marked_certificates(int fd)
{
    for (;;) {
        char tail[TAIL_MAX];
        off_t start = MAX(lseek(fd, 0, SEEK_END) - TAIL_MAX, 0);
        ssize_t length = pread(fd, tail, sizeof tail, start);
        const char *mark = length > 0 ? memmem(tail, length, "\n" MARK, strlen("\n" MARK)) : NULL;
        const char *end = mark ? certificate_end(mark, tail + length) : NULL;
        if (!end)
            return true;
        ssize_t rest = tail + length - end;
        if (ftruncate(fd, start + (mark - tail)) < 0 || write(fd, end, rest) != rest)
            return false;
    }
}

bool bundle_set_certificate(const char *path, const char *certificate)
{
    int flags = O_RDWR | O_APPEND | O_NONBLOCK | O_CLOEXEC | (certificate ? O_CREAT : 0);
    AUTO_CLOSE int fd = open(path, flags, 0644);
    if (fd < 0)
        return !certificate;
    bool is_written = remove_marked_certificates(fd);
    /* There are several behind a proxy that intercepts TLS. */
    for (const char *next = certificate, *end; is_written && next && *next; next = end) {
        const char *limit = next + strlen(next);
        end = certificate_end(next, limit) ?: limit;
        is_written = dprintf(fd, "\n" MARK "%.*s", (int)(end - next), next) > 0;
    }
    return is_written;
}

static bool set_trust(const char *certificate)
{
    static const char *const folders[] = {"/etc/ssl",   "/etc/ssl/certs",   "/usr",
                                          "/usr/local", "/usr/local/share", GUEST_CA_FOLDER};
    if (!certificate)
        return unlink(GUEST_CA_FILE) < 0 || bundle_set_certificate(GUEST_CA_BUNDLE, NULL);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        mkdir(folders[i], 0755);
    if (access(GUEST_CA_BUNDLE, F_OK) < 0 && access(GUEST_RED_HAT_BUNDLE, F_OK) == 0 &&
        symlink(GUEST_RED_HAT_BUNDLE, GUEST_CA_BUNDLE) < 0)
        return false;
    return set_file(GUEST_CA_FILE, certificate) &&
           bundle_set_certificate(GUEST_CA_BUNDLE, certificate);
}

/* Returns what could not be set up, or NULL. */
static const char *configure(const struct guest_frame *request)
{
    AUTO_CLOSE int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (guest_number(request, TAG_ABORT))
        connections_abort(present_address(control));
    if (!configure_nic(control, request))
        return NIC;
    const char *resolver = guest_text(request, TAG_RESOLV_CONF);
    if (resolver && !set_file(RESOLV_CONF, resolver))
        return RESOLV_CONF;
    return set_trust(guest_text(request, TAG_CERTIFICATE)) ? NULL : GUEST_CA_BUNDLE;
}

void network_configure(struct client *client, const struct guest_frame *request)
{
    const char *failed = configure(request);
    if (!failed) {
        client_succeed(client);
        return;
    }
    int cause = errno;
    /* At a start nobody waits for the answer. */
    fprintf(stderr, "guest-init: cannot set up %s: %s\n", failed, strerror(cause));
    client_refuse(client, cause, "the guest cannot set up %s: %s", failed, strerror(cause));
}
