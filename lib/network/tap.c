#include "lib/network/tap.h"

#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>
#include <linux/virtio_net.h>

#include "base/clock.h"
#include "base/util.h"

#define FLAGS (IFF_TAP | IFF_NO_PI | IFF_VNET_HDR)
/* A monitor that has just been told to end may hold the device a little longer. */
#define BUSY_WAIT_MS 2000
#define BUSY_STEP_MS 2

static int32_t prepare(int *tap, int *fd, thaw_error *error)
{
    if (ioctl(*tap, TUNSETVNETHDRSZ, &(int){sizeof(struct virtio_net_hdr_v1)}) < 0 ||
        ioctl(*tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6) < 0 ||
        ioctl(*tap, FIONBIO, &(int){1}) < 0)
        return fail_errno(error, "cannot set up the TAP device");
    *fd = take_fd(tap);
    return THAW_OK;
}

int32_t tap_open(const char *name, int *fd, thaw_error *error)
{
    /* For root, asking for a missing one would make a device that leads nowhere. */
    if (if_nametoindex(name) == 0)
        return fail(error, THAW_E_NOT_FOUND,
                    "there is no network device '%s'; make it with 'ip tuntap add %s mode tap'",
                    name, name);
    AUTO_CLOSE int tap = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (tap < 0)
        return fail_errno(error, "cannot open /dev/net/tun");
    struct ifreq request = {.ifr_flags = FLAGS};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    deadline_t deadline = deadline_after_ms(BUSY_WAIT_MS);
    while (ioctl(tap, TUNSETIFF, &request) < 0) {
        if (errno == EINVAL)
            return fail_invalid(error, "'%s' is not a TAP device with one queue", name);
        if (errno != EBUSY || deadline_left_ms(deadline) == 0)
            return fail_errno(error, "cannot use the TAP device '%s'", name);
        poll(NULL, 0, BUSY_STEP_MS);
    }
    return prepare(&tap, fd, error);
}

int32_t tap_adopt(int given, int *fd, thaw_error *error)
{
    struct ifreq request = {0};
    AUTO_CLOSE int tap = fcntl(given, F_DUPFD_CLOEXEC, 0);
    if (tap < 0 || ioctl(tap, TUNGETIFF, &request) < 0 || (request.ifr_flags & FLAGS) != FLAGS)
        return fail_invalid(
            error, "descriptor %d is not a TAP device with IFF_NO_PI and IFF_VNET_HDR", given);
    return prepare(&tap, fd, error);
}
