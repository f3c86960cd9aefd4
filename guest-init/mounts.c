#include "guest-init/mounts.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/io.h"
#include "guest-init/child.h"
#include "guest-init/overlay.h"
#include "guest-init/placement.h"
#include "guest-init/relay.h"

/* A relay whose server takes longer is given up if the snapshot is ever restored. */
#define PARK_TIMEOUT_MS 15000
#define KIND_FLAGS (GUEST_MOUNT_OVERLAY | GUEST_MOUNT_FILE)

struct mount {
    struct mount *next;
    uint64_t kind;
    bool is_passthrough;
    int relay; /* which ends when this is closed */
    enum {
        RUNNING,
        ASKED_TO_PARK,
        PARKED
    } state;
    uint32_t serial;
    char path[];
};

static struct mount *mounts; /* the newest first, and so each before those that it lies in */
static int stream = -1;

static bool tell(struct mount *mount, struct relay_order order, const int *fds, size_t fd_count)
{
    order.serial = ++mount->serial;
    return io_send_message(mount->relay, &order, sizeof order, fds, fd_count, 0);
}

static void ask_to_park(struct mount *mount)
{
    if (mount->state != PARKED && tell(mount, (struct relay_order){.type = RELAY_PARK}, NULL, 0))
        mount->state = ASKED_TO_PARK;
}

static void await_parked(struct mount *mount, deadline_t deadline)
{
    uint32_t serial;
    while (mount->state == ASKED_TO_PARK && io_wait(mount->relay, POLLIN, deadline) &&
           read(mount->relay, &serial, sizeof serial) == sizeof serial) {
        if (serial == mount->serial)
            mount->state = PARKED;
    }
}

void mounts_park(void)
{
    for (struct mount *mount = mounts; mount; mount = mount->next)
        ask_to_park(mount);
    deadline_t deadline = deadline_after_ms(PARK_TIMEOUT_MS);
    for (struct mount *mount = mounts; mount; mount = mount->next)
        await_parked(mount, deadline);
}

static void resume(struct mount *mount)
{
    if (mount->state != RUNNING)
        tell(mount, (struct relay_order){.type = RELAY_RESUME}, NULL, 0);
    mount->state = RUNNING;
}

void mounts_resume(void)
{
    for (struct mount *mount = mounts; mount; mount = mount->next)
        resume(mount);
}

static struct mount *find(const char *path)
{
    struct mount *mount = mounts;
    while (mount && strcmp(mount->path, path) != 0)
        mount = mount->next;
    return mount;
}

/* Returns as fork does. The child stays in init's cgroup, unmounts all within `path`, and keeps
 * only `fd`, as its standard input. */
static pid_t fork_and_clear(const char *path, int fd)
{
    /* A relay must serve the last writes, or else end because its server has. */
    for (struct mount *mount = mounts; mount; mount = mount->next) {
        if (path_is_within(mount->path, path))
            resume(mount);
    }
    pid_t pid = fork();
    for (struct mount **place = &mounts; pid >= 0 && *place;) {
        struct mount *mount = *place;
        if (!path_is_within(mount->path, path)) {
            place = &mount->next;
            continue;
        }
        if (pid == 0)
            placement_remove(mount->path);
        *place = mount->next;
        close(mount->relay);
        free(mount);
    }
    if (pid == 0 && !child_keep_only((int[]){fd, STDOUT_FILENO, STDERR_FILENO}, 3))
        _exit(EXIT_FAILURE);
    return pid;
}

static struct mount *start_relay(const char *path, const struct guest_frame *request)
{
    int pair[2];
    size_t size = strlen(path) + 1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return NULL;
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    pid_t pid = fork_and_clear(path, theirs);
    if (pid == 0)
        relay_run(STDIN_FILENO, request);
    struct mount *mount = pid < 0 ? NULL : calloc(1, sizeof *mount + size);
    if (!mount)
        return NULL;
    memcpy(mount->path, path, size);
    mount->kind = guest_number(request, TAG_FLAGS) & KIND_FLAGS;
    mount->is_passthrough = guest_number(request, TAG_PASSTHROUGH);
    mount->relay = take_fd(&ours);
    mount->next = mounts;
    mounts = mount;
    return mounts;
}

/* The relay answers the client. */
static bool attach(struct mount *mount, struct client *client, uint64_t flags)
{
    struct relay_order order = {.type = RELAY_ATTACH, .is_writable = flags & GUEST_MOUNT_WRITABLE};
    int fds[RELAY_FDS] = {[RELAY_STREAM_FD] = stream, [RELAY_CLIENT_FD] = client->socket.fd};
    mount->state = RUNNING;
    return tell(mount, order, fds, COUNT_OF(fds));
}

static void mount_share(struct client *client, const char *path, const struct guest_frame *request)
{
    uint64_t flags = guest_number(request, TAG_FLAGS);
    struct mount *mount = find(path);
    bool is_attached = false;
    /* The same mount goes on with a new server, so that open files and directories stay good. */
    if (mount && mount->kind == (flags & KIND_FLAGS) &&
        mount->is_passthrough == (guest_number(request, TAG_PASSTHROUGH) != 0)) {
        ask_to_park(mount);
        await_parked(mount, deadline_after_ms(PARK_TIMEOUT_MS));
        is_attached = mount->state == PARKED && attach(mount, client, flags);
    }
    if (!is_attached) {
        mount = start_relay(path, request);
        is_attached = mount && attach(mount, client, flags);
    }
    if (is_attached)
        client_free(client);
    else
        client_refuse(client, errno, "cannot start a relay: %s", strerror(errno));
    close_fd(&stream);
}

static void unmount_share(struct client *client, const char *path, uint64_t flags)
{
    pid_t pid = fork_and_clear(path, client->socket.fd);
    if (pid == 0) {
        if (flags & GUEST_UNMOUNT_DISCARD)
            overlay_discard(path);
        relay_answer(STDIN_FILENO, 0, NULL);
        _exit(EXIT_SUCCESS);
    }
    if (pid < 0)
        client_refuse(client, errno, "cannot start a process: %s", strerror(errno));
    else
        client_free(client);
}

void mounts_serve(struct client *client, const struct guest_frame *request)
{
    const char *path = guest_text(request, TAG_PATH);
    if (request->type == GUEST_SHARE_STREAM) {
        close_fd(&stream);
        stream = take_fd(&client->socket.fd);
        client_free(client);
    } else if (!path || path[0] != '/') {
        client_refuse(client, EINVAL, "a mount needs an absolute path");
    } else if (request->type == GUEST_MOUNT) {
        mount_share(client, path, request);
    } else {
        unmount_share(client, path, guest_number(request, TAG_FLAGS));
    }
}
