/*
 * guest-init's end of the wire: commands, cells, files and mounts. The input is a row of frames. A
 * request opens a new connection, a GUEST_PING closes the newest, and anything else is sent on it.
 */
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "guest-init/events.h"
#include "guest-init/mounts.h"
#include "guest-init/python.h"
#include "guest-init/server.h"
#include "tests/fuzz/guest_children.h"
#include "tests/support/fuzz.h"
#include "tests/support/scratch_tree.h"

#define CONNECTIONS_MAX 16
#define TURNS_PER_ROUND 12
#define ROUNDS_MAX 200
#define PAUSE_US 200
#define GROWTH 32
#define WORKER_LINK_FD 3
#define LAST_CHILD_FD 5
/* In a cell: the bytes that the stand-in for Python answers with. */
#define TAG_WORKER_REPLY TAG_FIRST_OPTIONAL

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

static char folder[SCRATCH_PATH_SIZE], root[2 * SCRATCH_PATH_SIZE];
static struct sockaddr_un control, requests;
static int connections[CONNECTIONS_MAX];
static size_t connection_count;

static void require(bool condition)
{
    if (!condition)
        abort();
}

static noreturn void act_as_cat(void)
{
    char piece[BUFSIZ];
    for (ssize_t length; (length = read(STDIN_FILENO, piece, sizeof piece)) > 0;) {
        if (write(STDOUT_FILENO, piece, (size_t)length) < 0)
            _exit(1);
    }
    _exit(0);
}

/* A cell can write anything to the link, so guest-init must not trust it. */
static noreturn void act_as_worker(void)
{
    struct buffer input = {0};
    struct guest_frame cell, reply;
    signal(SIGINT, SIG_IGN);
    for (enum guest_read result = GUEST_READ_WAIT; result != GUEST_READ_CLOSED;) {
        result = guest_read(WORKER_LINK_FD, &input, &cell);
        if (result == GUEST_READ_WAIT)
            poll(&(struct pollfd){WORKER_LINK_FD, POLLIN, 0}, 1, -1);
        else if (result != GUEST_READ_FRAME)
            break;
        else if (guest_field(&cell, TAG_WORKER_REPLY, &reply) &&
                 (write(STDERR_FILENO, "!", 1) < 0 ||
                  write(WORKER_LINK_FD, reply.data, reply.length) <= 0))
            break;
    }
    _exit(1);
}

static void stand_in(char *const argv[])
{
    errno = argv[0][0] == '/' ? EACCES : ENOENT;
    if (strcmp(argv[0], "cat") != 0 && strcmp(argv[0], "python3") != 0)
        return;
    for (int fd = 0; fd <= LAST_CHILD_FD; fd++) {
        if (fcntl(fd, F_GETFD) == FD_CLOEXEC)
            close(fd);
    }
    if (strcmp(argv[0], "cat") == 0)
        act_as_cat();
    act_as_worker();
}

static int listen_at(struct sockaddr_un *address, const char *name)
{
    address->sun_family = AF_UNIX;
    snprintf(address->sun_path, sizeof address->sun_path, "%s/%s", folder, name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    require(bind(fd, (struct sockaddr *)address, sizeof *address) == 0);
    require(listen(fd, SOMAXCONN) == 0);
    return fd;
}

static int connect_to(const struct sockaddr_un *address)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    require(connect(fd, (const struct sockaddr *)address, sizeof *address) == 0);
    return fd;
}

static void send_frame(int fd, const struct guest_frame *frame)
{
    AUTO_BUFFER struct buffer buffer = {0};
    guest_begin(&buffer, frame->type);
    guest_put_plain(&buffer, frame->data, frame->length);
    /* No input could guess a pid. One that it gives itself comes first, and wins. */
    if (frame->type >= GUEST_ATTACH && frame->type <= GUEST_RESIZE && forked.count)
        guest_put_number(&buffer, TAG_PID, (uint64_t)forked.pids[forked.count - 1]);
    guest_flush(fd, &buffer);
}

static bool drain_connections(void)
{
    static char piece[GUEST_CHUNK_SIZE];
    bool got_any = false;
    for (size_t i = 0; i < connection_count; i++)
        got_any |= read(connections[i], piece, sizeof piece) > 0;
    return got_any;
}

/* Runs guest-init until it and its children have had nothing to do for two rounds. */
static void settle(void)
{
    for (int round = 0, quiet = 0; round < ROUNDS_MAX && quiet < 2; round++) {
        /* libFuzzer's own thread may have taken the signal. */
        raise(SIGCHLD);
        for (int i = 0; i < TURNS_PER_ROUND; i++)
            events_run_once();
        bool is_busy = any_child_is_busy();
        quiet = drain_connections() || is_busy ? 0 : quiet + 1;
        if (is_busy)
            usleep(PAUSE_US);
    }
}

static void do_nothing(void *self)
{
    (void)self;
}

static void leave_clock_alone(const struct guest_frame *wake)
{
    (void)wake;
}

static void remove_folder(void)
{
    scratch_tree_remove(folder);
}

/* Removing a deep tree takes a descriptor for each level. */
static void allow_many_descriptors(void)
{
    struct rlimit limit;
    require(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    require(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

static void start_server(void)
{
    allow_many_descriptors();
    require(scratch_tree_make(folder) && atexit(remove_folder) == 0);
    snprintf(root, sizeof root, "%s/root", folder);
    confine_children_to(root);
    struct server_options options = {
        .control = listen_at(&control, "control"),
        .requests = listen_at(&requests, "requests"),
        .refresh = leave_clock_alone,
        /* Only its children mount anything, and they are confined. */
        .mounts = mounts_serve,
    };
    require(python_find_worker("/dev/null") && server_open(&options));
    /* Always ready, so that no pass of the loop waits. */
    static struct source busy = {.owner.notify = do_nothing};
    busy.fd = eventfd(1, EFD_CLOEXEC);
    source_want(&busy, EPOLLIN);
    AUTO_CLOSE int wake = connect_to(&control);
    send_frame(wake, &(struct guest_frame){.type = GUEST_WAKE});
    settle();
}

static void obey(const struct guest_frame *frame)
{
    bool is_request = frame->type > GUEST_PING;
    bool is_control = frame->type >= GUEST_SHARE_STREAM && frame->type <= GUEST_UNMOUNT;
    if (is_request && connection_count < CONNECTIONS_MAX)
        connections[connection_count++] = connect_to(is_control ? &control : &requests);
    if (connection_count == 0)
        return;
    if (frame->type == GUEST_PING)
        close(connections[--connection_count]);
    else
        send_frame(connections[connection_count - 1], frame);
    settle();
}

/* Otherwise guest-init would remember the name of each context that has lost its interpreter. */
static void forget_contexts(struct guest_frame rest)
{
    for (struct guest_frame frame; guest_split(&rest, &frame);) {
        if (frame.type != GUEST_EVAL)
            continue;
        frame.type = GUEST_FORGET;
        AUTO_CLOSE int fd = connect_to(&requests);
        send_frame(fd, &frame);
        settle();
    }
}

/* The same for each mount. */
static void unmount_all(struct guest_frame rest)
{
    for (struct guest_frame frame; guest_split(&rest, &frame);) {
        if (frame.type != GUEST_MOUNT)
            continue;
        frame.type = GUEST_UNMOUNT;
        AUTO_CLOSE int fd = connect_to(&control);
        send_frame(fd, &frame);
        settle();
        end_children();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!*folder)
        start_server();
    require(mkdir(root, S_IRWXU) == 0);
    struct guest_frame input = {.length = (uint32_t)size, .data = data}, rest = input;
    for (struct guest_frame frame; guest_split(&rest, &frame);)
        obey(&frame);
    if (connection_count && rest.length) {
        send(connections[connection_count - 1], rest.data, rest.length, MSG_NOSIGNAL);
        settle();
    }
    while (connection_count)
        close(connections[--connection_count]);
    settle();
    forget_contexts(input);
    end_children();
    unmount_all(input);
    settle();
    scratch_tree_remove(root);
    return 0;
}

/* Adds `row` to `output` with one of its frames changed, or that frame's fields if `depth` allows.
 */
static void mutate_row(struct guest_frame row, int depth, unsigned *seed, struct buffer *output)
{
    struct guest_frame frame;
    unsigned count = 0;
    for (struct guest_frame rest = row; guest_split(&rest, &frame);)
        count++;
    unsigned chosen = count ? (unsigned)rand_r(seed) % count : 0;
    for (unsigned i = 0; guest_split(&row, &frame); i++) {
        AUTO_BUFFER struct buffer content = {0};
        if (i == chosen && depth > 0 && frame.type >= GUEST_OK) {
            mutate_row(frame, depth - 1, seed, &content);
        } else if (i == chosen) {
            AUTO_FREE uint8_t *bytes = malloc(frame.length + GROWTH);
            memcpy(bytes, frame.data, frame.length);
            buffer_add(&content, bytes,
                       LLVMFuzzerMutate(bytes, frame.length, frame.length + GROWTH));
        }
        if (i == chosen)
            frame = (struct guest_frame){frame.type, (uint32_t)content.length, content.data};
        guest_begin(output, frame.type);
        guest_put_plain(output, frame.data, frame.length);
    }
}

/* Half of the mutations keep the lengths right, which those of plain bytes seldom do. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    AUTO_BUFFER struct buffer mutated = {0};
    if (rand_r(&seed) % 2)
        mutate_row((struct guest_frame){.length = (uint32_t)size, .data = data}, 1, &seed,
                   &mutated);
    size_t length = mutated.length;
    if (length == 0 || length > max_size)
        return LLVMFuzzerMutate(data, size, max_size);
    memcpy(data, mutated.data, length);
    return length;
}
