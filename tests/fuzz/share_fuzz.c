/*
 * The server of a shared folder, with no jail around it. The input is a script of the guest's
 * messages, changes on the host, and new servers that get the table with some bytes changed.
 * Nothing beside the share may be read or changed, and nothing at all if it is read-only.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>

#include "base/io.h"
#include "share/changes.h"
#include "tests/support/fuzz.h"
#include "tests/support/fuzz_input.h"
#include "tests/support/require.h"
#include "tests/support/scratch_tree.h"

#define SECRET "the secret beside the share"
#define STEPS_MAX 64
#define PLAIN_MODE 0644

enum {
    IS_WRITABLE = 1 << 0,
    IS_SINGLE_FILE = 1 << 1,
    IS_OVERLAY = 1 << 2,
};

enum step {
    REQUEST,
    RAW_BYTES,
    MOVE_ON_HOST,
    WRITE_ON_HOST,
    NEW_SERVER,
    STEP_COUNT
};

/* From the scratch folder. */
static const char *const shared_paths[] = {
    "shared/file", "shared/folder", "shared/folder/secret", "shared/out",
    "shared/leak", "shared/fifo",   "shared/new",
};

static char scratch_path[SCRATCH_PATH_SIZE];
static int scratch, first_directory, inotify;
static struct server server;
static struct buffer input, table;
static uint8_t kind;

/* ---- By the linker's --wrap ---- */

bool __wrap_io_send_all(int fd, const void *data, size_t length, deadline_t deadline);
int __wrap_inotify_init1(int flags), __real_inotify_init1(int flags);
int __wrap_fallocate(int fd, int mode, off_t offset, off_t length);

static void add_header(struct buffer *messages, uint32_t opcode, uint64_t node, size_t length)
{
    struct fuse_in_header header = {
        .len = (uint32_t)(sizeof header + length), .opcode = opcode, .unique = 1, .nodeid = node};
    buffer_add(messages, &header, sizeof header);
}

/* All that goes to the guest. The relay would end at a message that is not whole. */
bool __wrap_io_send_all(int fd, const void *data, size_t length, deadline_t deadline)
{
    (void)fd, (void)deadline;
    REQUIRE(length == 0 || !memmem(data, length, SECRET, strlen(SECRET)));
    for (struct script rest = {data, length}; rest.length > 0;) {
        struct fuse_out_header header = NEXT(struct fuse_out_header, &rest);
        struct script body = script_part(&rest, header.len - sizeof header);
        REQUIRE(header.len == sizeof header + body.length && header.len <= SHARE_MESSAGE_MAX);
        if (header.unique == 0 && header.error == SHARE_PAGE) {
            add_header(&table, SHARE_PAGE, 0, body.length);
            buffer_add(&table, body.data, body.length);
        }
    }
    return true;
}

/* Closing the last descriptor of one takes milliseconds. */
int __wrap_inotify_init1(int flags)
{
    (void)flags;
    return dup(inotify);
}

/* It would fill the disk. */
int __wrap_fallocate(int fd, int mode, off_t offset, off_t length)
{
    (void)fd, (void)mode, (void)offset, (void)length;
    return 0;
}

/* ---- The host ---- */

static void put(const char *path, const char *text)
{
    AUTO_CLOSE int fd = openat(scratch, path, O_WRONLY | O_CREAT | O_EXCL, PLAIN_MODE);
    io_write_at(fd, text, strlen(text), 0);
}

static void remove_scratch(void)
{
    scratch_tree_remove(scratch_path);
}

static void set_up(void)
{
    REQUIRE(scratch_tree_make(scratch_path) && atexit(remove_scratch) == 0);
    scratch = open(scratch_path, O_DIRECTORY);
    first_directory = open(".", O_PATH);
    inotify = __real_inotify_init1(IN_NONBLOCK);
    REQUIRE(mkdirat(scratch, "outside", S_IRWXU) == 0);
    put("outside/secret", SECRET);
}

static void make_share(void)
{
    path_t secret;
    REQUIRE(mkdirat(scratch, "shared", S_IRWXU) == 0);
    REQUIRE(mkdirat(scratch, "shared/folder", S_IRWXU) == 0);
    REQUIRE(mkfifoat(scratch, "shared/fifo", PLAIN_MODE) == 0);
    REQUIRE(symlinkat("../outside", scratch, "shared/out") == 0);
    path_format(secret, "%s/outside/secret", scratch_path);
    REQUIRE(symlinkat(secret, scratch, "shared/leak") == 0);
    put("shared/file", "shared");
    put("shared/folder/secret", "a namesake");
}

static uint64_t stamp_of(const char *const *paths, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        struct stat file = {0};
        fstatat(scratch, paths[i], &file, AT_SYMLINK_NOFOLLOW);
        sum += share_stamp_of(&file, file.st_ino) + file.st_mode + file.st_nlink;
    }
    return sum;
}

static uint64_t stamp_of_all_that_must_stay(void)
{
    static const char *const outside[] = {".", "outside", "outside/secret"};
    return stamp_of(outside, COUNT_OF(outside)) +
           (kind & IS_WRITABLE ? 0 : stamp_of(shared_paths, COUNT_OF(shared_paths)));
}

/* Only directly in the share, so that the host itself follows no link. */
static const char *next_path(struct script *script)
{
    const char *path = shared_paths[NEXT(uint8_t, script) % COUNT_OF(shared_paths)];
    return strchr(path, '/') == strrchr(path, '/') ? path : "shared/other";
}

static void change_host(enum step step, struct script *script)
{
    const char *path = next_path(script);
    if (step == MOVE_ON_HOST) {
        renameat(scratch, path, scratch, next_path(script));
    } else {
        unlinkat(scratch, path, 0);
        put(path, "new");
    }
    changes_read_events(&server, CAUSED_BY_HOST);
    changes_run_timers(&server);
}

/* ---- The guest ---- */

static bool deliver(void)
{
    uint64_t before = stamp_of_all_that_must_stay();
    bool goes_on = server_take(&server, &input, -1);
    REQUIRE(stamp_of_all_that_must_stay() == before);
    return goes_on;
}

static bool start_server(int root)
{
    struct share_hello hello = {.overlay_since_ns = kind & IS_OVERLAY};
    REQUIRE(server_init(&server, root, kind & IS_WRITABLE));
    buffer_free(&input);
    add_header(&input, SHARE_HELLO, 0, sizeof hello);
    buffer_add(&input, &hello, sizeof hello);
    buffer_add(&input, table.data, table.length);
    add_header(&input, SHARE_READY, 0, 0);
    return deliver();
}

static bool replace_server(struct script *script)
{
    buffer_free(&table);
    buffer_free(&input);
    memset(server.nodes.changed_pages, true, sizeof server.nodes.changed_pages);
    add_header(&input, SHARE_CHECKPOINT, 0, 0);
    REQUIRE(deliver());
    uint8_t changes = NEXT(uint8_t, script);
    for (uint8_t i = 0; i < changes; i++) {
        uint16_t offset = NEXT(uint16_t, script);
        table.data[offset % table.length] = NEXT(uint8_t, script);
    }
    int root = dup(server.root);
    server_close(&server);
    bool is_accepted = start_server(root);
    /* A server must take back whatever table it has written. */
    REQUIRE(is_accepted || changes > 0);
    return is_accepted && server.phase == SERVING;
}

static bool take_step(struct script *script)
{
    enum step step = NEXT(uint8_t, script) % STEP_COUNT;
    if (step == NEW_SERVER)
        return replace_server(script);
    if (step == MOVE_ON_HOST || step == WRITE_ON_HOST) {
        change_host(step, script);
        return server_flush(&server, -1);
    }
    uint8_t opcode = NEXT(uint8_t, script), node = NEXT(uint8_t, script);
    struct script body = script_part(script, NEXT(uint8_t, script));
    if (step == REQUEST)
        add_header(&input, opcode, node, body.length);
    buffer_add(&input, body.data, body.length);
    return deliver();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    path_t shared;
    struct script script = {data, size};
    if (!*scratch_path)
        set_up();
    make_share();
    kind = NEXT(uint8_t, &script);
    REQUIRE(start_server(kind & IS_SINGLE_FILE ? openat(scratch, "shared/file", O_RDWR)
                                               : openat(scratch, "shared", O_DIRECTORY)));
    for (int steps = 0; steps < STEPS_MAX && script.length > 0 && take_step(&script); steps++)
        continue;
    server_close(&server);
    buffer_free(&input);
    buffer_free(&table);
    /* The server enters each directory that it watches. */
    REQUIRE(fchdir(first_directory) == 0);
    scratch_tree_remove(path_format(shared, "%s/shared", scratch_path));
    return 0;
}
