/* A network namespace with a TAP device and two servers, so that no packet can leave the run. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "dev/bench/bench.h"

#define CHUNK_SIZE (256 * KIB)

struct server {
    uint16_t port;
    void (*serve)(int client, uint64_t bytes);
    uint64_t bytes;
    int listener;
};

static void send_transfer(int client, uint64_t bytes)
{
    static char chunk[CHUNK_SIZE];
    ssize_t sent = 0;
    for (uint64_t left = bytes; left > 0 && sent >= 0; left -= (uint64_t)sent)
        sent = send(client, chunk, MIN(left, sizeof chunk), MSG_NOSIGNAL);
}

static void take_transfer(int client, uint64_t bytes)
{
    static char chunk[CHUNK_SIZE];
    uint64_t taken = 0;
    ssize_t length;
    while (taken < bytes && (length = read(client, chunk, sizeof chunk)) > 0)
        taken += (uint64_t)length;
    dprintf(client, "%" PRIu64 "\n", taken);
}

static void *run_server(void *argument)
{
    const struct server *server = argument;
    /* A guest that dies on a TAP device never closes its end. */
    struct timeval patience = {.tv_sec = PATIENCE_MS / MS_PER_SECOND};
    for (int client; (client = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        server->serve(client, server->bytes);
        close(client);
    }
    return NULL;
}

static struct sockaddr_in server_address(uint16_t port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons(port),
                                .sin_addr.s_addr = inet_addr(SERVER_ADDRESS)};
}

static bool start_server(struct server *server)
{
    pthread_t thread;
    struct sockaddr_in address = server_address(server->port);
    server->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return server->listener >= 0 &&
           bind(server->listener, (struct sockaddr *)&address, sizeof address) == 0 &&
           listen(server->listener, 1) == 0 &&
           pthread_create(&thread, NULL, run_server, server) == 0 && pthread_detach(thread) == 0;
}

static bool write_setting(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool is_written = fd >= 0 && write(fd, text, strlen(text)) > 0;
    close(fd);
    return is_written;
}

/* An ordinary user gets the right to from a user namespace, in which they stay themselves. */
static bool enter_namespace(void)
{
    char users[LINE_MAX], groups[LINE_MAX];
    snprintf(users, sizeof users, "%u %u 1", geteuid(), geteuid());
    snprintf(groups, sizeof groups, "%u %u 1", getegid(), getegid());
    return unshare(CLONE_NEWNET) == 0 || (unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
                                          write_setting("/proc/self/uid_map", users) &&
                                          write_setting("/proc/self/setgroups", "deny") &&
                                          write_setting("/proc/self/gid_map", groups));
}

static bool make_tap(void)
{
    struct ifreq request = {.ifr_name = TAP_NAME, .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    int tap = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    bool is_made = tap >= 0 && ioctl(tap, TUNSETIFF, &request) == 0 &&
                   ioctl(tap, TUNSETOWNER, (unsigned long)geteuid()) == 0 &&
                   ioctl(tap, TUNSETPERSIST, 1UL) == 0;
    close(tap);
    return is_made;
}

static bool raise_devices(void)
{
    struct ifreq addressed = {.ifr_name = TAP_NAME};
    struct sockaddr_in address = server_address(0);
    memcpy(&addressed.ifr_addr, &address, sizeof address);
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_up =
        ioctl(control, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) == 0 &&
        ioctl(control, SIOCSIFADDR, &addressed) == 0 &&
        ioctl(control, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = TAP_NAME, .ifr_flags = IFF_UP}) ==
            0;
    close(control);
    return is_up;
}

int32_t open_network(uint64_t transfer_bytes, thaw_error *error)
{
    static struct server source = {.port = SOURCE_PORT, .serve = send_transfer};
    static struct server sink = {.port = SINK_PORT, .serve = take_transfer};
    source.bytes = sink.bytes = transfer_bytes;
    if (!enter_namespace())
        return fail_system(error, "cannot make a network namespace");
    if (!make_tap() || !raise_devices())
        return fail_system(error, "cannot make a TAP device");
    if (!start_server(&source) || !start_server(&sink))
        return fail_system(error, "cannot start the benchmark's servers");
    return THAW_OK;
}
