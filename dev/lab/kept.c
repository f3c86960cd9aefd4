/* Finds a store's kept lab, or starts its keeper. */
#include "dev/lab/kept.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/files.h"
#include "base/io.h"
#include "base/spawn.h"

#define SHARED_SOCKET "shared"

enum {
    REUSED_LABS = 2, /* of each kind. Commands beyond that many at once get private ones. */
    /* A keeper may be ending just as it is greeted. */
    GREETING_ATTEMPTS = 3,
    MAX_GROUPS = 64
};

struct meeting {
    const char *support;
    const struct lab_options *options;
    path_t folder, name;
    int link;
    bool is_new;
};

static ino_t inode_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

void lab_identify(char identity[LAB_IDENTITY_SIZE])
{
    gid_t groups[MAX_GROUPS];
    uint64_t group_sum = 0;
    for (int left = getgroups(MAX_GROUPS, groups); left > 0; left--)
        group_sum += groups[left - 1];
    snprintf(identity, LAB_IDENTITY_SIZE, "%d %u %lu %lu %lu %lu %lu %s", LAB_PROTOCOL, getegid(),
             group_sum, inode_of("/"), inode_of("/proc/self/ns/mnt"), inode_of("/proc/self/ns/net"),
             inode_of("/proc/self/ns/user"), getenv("THAW_LAB_CPU") ?: "");
}

static char *folder_of(path_t folder, const char *store)
{
    return path_format(folder, "%s/labs-%u", store, geteuid());
}

bool lab_is_shared(const char *store)
{
    path_t folder, socket;
    return access(path_format(socket, "%s/" SHARED_SOCKET, folder_of(folder, store)), F_OK) == 0;
}

static int32_t start_keeper(const struct meeting *meeting, int listener, thaw_error *error)
{
    const struct lab_options *options = meeting->options;
    path_t keeper, memory, tenancy;
    const char *argv[KEEPER_ARGUMENT_COUNT + 1] = {
        path_format(keeper, "%s/lab/keeper", meeting->support),
        [KEEPER_SUPPORT] = meeting->support,
        [KEEPER_FOLDER] = meeting->folder,
        [KEEPER_SOCKET_NAME] = meeting->name,
        [KEEPER_MEMORY_BYTES] = path_format(memory, "%lu", options->memory_bytes),
        [KEEPER_NETWORK] = options->network ? "1" : "0",
        [KEEPER_TENANCY] = path_format(tenancy, "%d", options->tenancy),
    };
    struct spawn program = {
        .path = keeper,
        .argv = argv,
        .environment = environ,
        .fds = {SPAWN_DEV_NULL, SPAWN_DEV_NULL, SPAWN_INHERIT, [KEEPER_LISTENER_FD] = listener},
        .fd_count = KEEPER_LISTENER_FD + 1,
        .closes_other_fds = true,
        .has_own_session = true,
    };
    pid_t pid;
    return spawn(&program, &pid, NULL, error);
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* The folder's lock lets one caller at a time replace a socket that nobody listens on. */
static int32_t connect_or_start(struct meeting *meeting, thaw_error *error)
{
    TRY(make_directories(meeting->folder, error));
    AUTO_CLOSE int folder = open(meeting->folder, O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || flock(folder, LOCK_EX) != 0)
        return fail_system(error, "cannot use %s", meeting->folder);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const struct sockaddr *place = (struct sockaddr *)&address;
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%.64s", folder,
             meeting->name);
    meeting->link = new_socket();
    if (meeting->link < 0)
        return fail_system(error, "cannot make a socket");
    if (connect(meeting->link, place, sizeof address) == 0)
        return THAW_OK;
    if (errno != ENOENT && errno != ECONNREFUSED)
        return fail_system(error, "cannot reach %s/%s", meeting->folder, meeting->name);

    AUTO_CLOSE int listener = new_socket();
    unlink(address.sun_path);
    if (listener < 0 || bind(listener, place, sizeof address) || listen(listener, SOMAXCONN) ||
        connect(meeting->link, place, sizeof address))
        return fail_system(error, "cannot listen on %s/%s", meeting->folder, meeting->name);
    meeting->is_new = true;
    return start_keeper(meeting, listener, error);
}

/* It is about to get this process's environment. */
static bool is_own_keeper(int link)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static int32_t greet(struct meeting *meeting, struct lab_verdict *verdict, thaw_error *error)
{
    const struct lab_options *options = meeting->options;
    struct lab_greeting greeting = {.keep_ms = options->keep_ms,
                                    .port_count = options->forward_count};
    lab_identify(greeting.identity);
    for (uint32_t i = 0; i < greeting.port_count; i++)
        greeting.ports[i] = options->forwards[i];
    for (int attempt = 0; attempt < GREETING_ATTEMPTS; attempt++) {
        close_fd(&meeting->link);
        meeting->is_new = false;
        TRY(connect_or_start(meeting, error));
        if (!is_own_keeper(meeting->link))
            return fail_invalid(error, "another user listens in %s", meeting->folder);
        deadline_t deadline = deadline_after_ms(LAB_GREETING_TIMEOUT_MS);
        if (io_send_all(meeting->link, &greeting, sizeof greeting, deadline) &&
            io_receive_all(meeting->link, verdict, sizeof *verdict, deadline))
            return THAW_OK;
        if (errno == ETIMEDOUT)
            break;
    }
    return fail_system(error, "the keeper at %s/%s does not answer", meeting->folder,
                       meeting->name);
}

/* A store that can hold no socket, or a keeper that is stuck, only makes a command slower. */
static struct lab_verdict find_reused(struct meeting *meeting)
{
    const struct lab_options *options = meeting->options;
    for (int number = 1; number <= REUSED_LABS; number++) {
        struct lab_verdict verdict;
        path_format(meeting->name, "%s-%lluM-%d", options->network ? "online" : "offline",
                    (options->memory_bytes ?: LAB_DEFAULT_MEMORY) / MIB, number);
        if (greet(meeting, &verdict, NULL) == THAW_OK && verdict.kind != LAB_BUSY)
            return verdict;
    }
    return (struct lab_verdict){.kind = LAB_BUSY};
}

int32_t lab_join(const char *support, const struct lab_options *options, int *link, bool *is_new,
                 thaw_error *error)
{
    struct meeting meeting = {
        .support = support, .options = options, .name = SHARED_SOCKET, .link = -1};
    struct lab_verdict verdict = {.kind = LAB_BUSY};
    int32_t code = THAW_OK;
    folder_of(meeting.folder, options->store);
    if (options->tenancy == LAB_SHARED)
        code = greet(&meeting, &verdict, error);
    else
        verdict = find_reused(&meeting);
    AUTO_CLOSE int socket = meeting.link;
    TRY(code);
    if (verdict.kind == LAB_FOREIGN)
        return fail(error, THAW_E_UNSUPPORTED,
                    "this store's sandboxes were started with other groups, namespaces or "
                    "THAW_LAB_CPU, or by another release; stop them there");
    errno = verdict.port_errno;
    if (verdict.kind == LAB_NO_PORT)
        return fail_system(error, "cannot listen on port %d", verdict.port);
    *link = verdict.kind == LAB_ADMITTED ? take_fd(&socket) : -1;
    *is_new = meeting.is_new;
    return THAW_OK;
}
