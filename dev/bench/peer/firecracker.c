/* Firecracker, with no jailer and no serial port. A boot needs no API either. */
#include <jansson.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/files.h"
#include "base/io.h"
#include "dev/bench/peer/peer.h"

#define CONFIG_FILE "config.json"
#define API_SOCKET "api"
#define VSOCK_SOCKET "vsock"
#define READY_SOCKET VSOCK_SOCKET "_1"
#define GUEST_CID 3
#define REPLY_MAX 1024
#define LISTEN_DELAY_US 50

/* Those of its own test of boot times. */
#define OWN_ARGS                                                                                   \
    " reboot=k nomodule 8250.nr_uarts=0 i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd "        \
    "swiotlb=noforce cryptomgr.notests"

static int open_socket(const char *path, bool listens)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool is_open =
        listens ? bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 1) == 0
                : connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
    return is_open ? take_fd(&fd) : -1;
}

static int32_t write_config(const struct job *job, thaw_error *error)
{
    json_t *config =
        json_pack("{s:{s:s, s:s, s:s}, s:{s:i, s:i}, s:[{s:s, s:s, s:b, s:b}], s:{s:i, s:s}}",
                  "boot-source", "kernel_image_path", job->kernel, "initrd_path", job->initrd,
                  "boot_args", KERNEL_ARGS OWN_ARGS, "machine-config", "vcpu_count", 1,
                  "mem_size_mib", (int)strtol(MEMORY_MIB, NULL, DECIMAL), "drives", "drive_id",
                  "root", "path_on_host", DISK_FILE, "is_root_device", false, "is_read_only", false,
                  "vsock", "guest_cid", GUEST_CID, "uds_path", VSOCK_SOCKET);
    if (job->workload->needs_network)
        json_object_set_new(
            config, "network-interfaces",
            json_pack("[{s:s, s:s}]", "iface_id", "eth0", "host_dev_name", TAP_NAME));
    int failure = json_dump_file(config, CONFIG_FILE, 0);
    json_decref(config);
    return failure ? fail_errno(error, "cannot write " CONFIG_FILE) : THAW_OK;
}

/* Firecracker leaves its sockets behind, and refuses to start where they are. */
static int32_t prepare(const struct job *job, thaw_error *error)
{
    unlink(API_SOCKET);
    unlink(VSOCK_SOCKET);
    unlink(READY_SOCKET);
    return write_config(job, error);
}

static int32_t boot(struct peer *peer, enum boot_purpose purpose, int *listener, thaw_error *error)
{
    const char *to_run[] = {peer->job->program, "--config-file", CONFIG_FILE, "--no-api", NULL};
    const char *to_save[] = {peer->job->program, "--config-file", CONFIG_FILE,
                             "--api-sock",       API_SOCKET,      NULL};
    *listener = open_socket(READY_SOCKET, true);
    if (*listener < 0)
        return fail_errno(error, "cannot listen for the guest");
    return start_process(peer, purpose == BOOT_TO_RUN ? to_run : to_save, error);
}

static int32_t call(struct peer *peer, const char *request, const char *body, thaw_error *error)
{
    char reply[REPLY_MAX] = "";
    dprintf(peer->control, "%s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", request, strlen(body),
            body);
    TRY(await_input(peer, peer->control, error));
    if (read(peer->control, reply, sizeof reply - 1) <= 0 || !strstr(reply, "HTTP/1.1 204"))
        return fail(error, THAW_E_MONITOR, "Firecracker refused %s: %s", request, reply);
    return THAW_OK;
}

static int32_t save(struct peer *peer, thaw_error *error)
{
    peer->control = open_socket(API_SOCKET, false);
    TRY(call(peer, "PATCH /vm", "{\"state\": \"Paused\"}", error));
    path_t body;
    path_format(body,
                "{\"snapshot_path\": \"" STATE_FILE "\", \"mem_file_path\": \"" MEMORY_FILE
                "\", \"snapshot_type\": \"%s\"}",
                peer->saves_changes ? "Diff" : "Full");
    return call(peer, "PUT /snapshot/create", body, error);
}

/* Polling for the socket would cost it time, so its folder is watched. */
static int32_t restore(struct peer *peer, thaw_error *error)
{
    const char *argv[] = {peer->job->program, "--api-sock", API_SOCKET, NULL};
    char events[sizeof(struct inotify_event) + NAME_MAX + 1];
    /* It stays open, since closing one takes milliseconds. */
    int folder = inotify_init1(IN_CLOEXEC);
    if (inotify_add_watch(folder, ".", IN_CREATE) < 0)
        return fail_errno(error, "cannot watch for Firecracker's socket");
    TRY(start_process(peer, argv, error));
    while (access(API_SOCKET, F_OK) != 0) {
        TRY(await_input(peer, folder, error));
        if (read(folder, events, sizeof events) < 0)
            return fail_errno(error, "cannot watch for Firecracker's socket");
    }
    /* It listens right after it has made the file. */
    while ((peer->control = open_socket(API_SOCKET, false)) < 0) {
        if (io_wait(peer->ended, POLLIN, clock_now_ns()))
            return fail_with_log("Firecracker ended", error);
        usleep(LISTEN_DELAY_US);
    }
    path_t body;
    path_format(body,
                "{\"snapshot_path\": \"" STATE_FILE "\", \"resume_vm\": true, \"mem_backend\": "
                "{\"backend_type\": \"File\", \"backend_path\": \"" MEMORY_FILE
                "\"}, \"track_dirty_pages\": %s}",
                peer->saves_changes ? "true" : "false");
    return call(peer, "PUT /snapshot/load", body, error);
}

/* The guest sends nothing before it is asked, so one read takes Firecracker's line and no more. */
static int connect_to_guest(uint32_t port)
{
    char reply[REPLY_MAX] = "";
    AUTO_CLOSE int fd = open_socket(VSOCK_SOCKET, false);
    bool is_accepted = fd >= 0 && dprintf(fd, "CONNECT %u\n", port) > 0 &&
                       io_wait(fd, POLLIN, deadline_after_ms(PATIENCE_MS)) &&
                       read(fd, reply, sizeof reply - 1) > 0 && strstr(reply, "OK ");
    return is_accepted ? take_fd(&fd) : -1;
}

const struct monitor firecracker = {prepare, boot, save, restore, connect_to_guest};
