#include "guest-init/machine.h"

#include <fcntl.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"
#include "base/util.h"
#include "guest-init/setting.h"

#include <linux/random.h>

#define HOST_NAME "sandbox"
#define OPEN_FILES 65536
#define OPEN_FILES_MAX 1048576
#define ENTROPY_MAX 64
#define HOSTS_READ_MAX 4096

static int random_device = -1;

static bool raise_loopback(void)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo"};
    request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
    return fd >= 0 && ioctl(fd, SIOCSIFFLAGS, &request) == 0;
}

static bool has_name(const char *hosts, const char *name)
{
    for (const char *found = hosts; (found = strstr(found, name)); found++) {
        if (found > hosts && strchr(" \t", found[-1]) && strchr(" \t\n", found[strlen(name)]))
            return true;
    }
    return false;
}

/* Container images leave this file to their runtime. What they do have is kept. */
static void complete_hosts_file(void)
{
    char text[HOSTS_READ_MAX] = "";
    mkdir("/etc", 0755);
    AUTO_CLOSE int fd = open("/etc/hosts", O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK, 0644);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    if (length < 0 || has_name(text, HOST_NAME))
        return;
    dprintf(fd, "%s%s127.0.1.1\t" HOST_NAME "\n", length && text[length - 1] != '\n' ? "\n" : "",
            has_name(text, "localhost") ? "" : "127.0.0.1\tlocalhost\n::1\tlocalhost\n");
}

void machine_configure(void)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES_MAX});
    /* Listing every task on the serial console would take longer than the kill. */
    setting_write(AT_FDCWD, "/proc/sys/vm/oom_dump_tasks", "0");
    boot_require(sethostname(HOST_NAME, strlen(HOST_NAME)) == 0, "set", "the host name");
    if (!raise_loopback())
        perror("guest-init: cannot bring up the loopback interface");
    complete_hosts_file();
    random_device = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    boot_require(random_device >= 0, "open", "/dev/urandom");
}

static bool reseed(const struct guest_frame *entropy)
{
    /* The layout of struct rand_pool_info. */
    struct {
        int bits;
        int length;
        uint8_t bytes[ENTROPY_MAX];
    } pool;
    pool.length = (int)MIN(entropy->length, ENTROPY_MAX);
    pool.bits = pool.length * CHAR_BIT;
    memcpy(pool.bytes, entropy->data, (size_t)pool.length);
    return ioctl(random_device, RNDADDENTROPY, &pool) == 0 &&
           ioctl(random_device, RNDRESEEDCRNG, 0) == 0;
}

void machine_refresh(const struct guest_frame *wake)
{
    int64_t time_ns = (int64_t)guest_number(wake, TAG_TIME_NS);
    struct timespec now = {time_ns / NS_PER_SECOND, time_ns % NS_PER_SECOND};
    if (clock_settime(CLOCK_REALTIME, &now) < 0)
        perror("guest-init: cannot set the clock");
    /* Clones that shared their random numbers would be worse than none. */
    struct guest_frame entropy;
    boot_require(guest_field(wake, TAG_ENTROPY, &entropy) && reseed(&entropy), "reseed",
                 "the kernel's generator");
}
