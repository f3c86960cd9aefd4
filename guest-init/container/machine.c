/* Settings of the guest's kernel. The container has the guest to itself, and so its namespaces. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/route.h>
#include <sys/ioctl.h>

#include "guest-init/container/steps.h"
#include "guest-init/network.h"
#include "guest-init/setting.h"
#include "wire/gateway.h"

bool set_sysctl(const char *const *arguments)
{
    AUTO_CLOSE int folder = open("/proc/sys", O_DIRECTORY | O_CLOEXEC);
    if (setting_write(folder, arguments[0], arguments[1]))
        return true;
    /* Its own words would be taken for a program that is missing. */
    errno = errno == ENOENT ? EOPNOTSUPP : errno;
    return step_failed("cannot set the sysctl %s in the guest", arguments[0]);
}

bool set_host_name(const char *const *arguments)
{
    return sethostname(arguments[0], strlen(arguments[0])) == 0 ||
           step_failed("cannot set the host name");
}

bool set_domain_name(const char *const *arguments)
{
    return setdomainname(arguments[0], strlen(arguments[0])) == 0 ||
           step_failed("cannot set the domain name");
}

bool route_to_host(const char *const *arguments)
{
    struct rtentry route = {.rt_dst = socket_address(ntohl(inet_addr(arguments[0]))),
                            .rt_genmask = socket_address(INADDR_BROADCAST),
                            .rt_gateway = socket_address(ntohl(inet_addr(GATEWAY_OWN_ADDRESS))),
                            .rt_flags = RTF_UP | RTF_GATEWAY | RTF_HOST};
    AUTO_CLOSE int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return ioctl(control, SIOCADDRT, &route) == 0 || errno == EEXIST ||
           step_failed("cannot lead %s to the host", arguments[0]);
}
