/* Enters the real jail, as the caller and, if that is root, as an ordinary user too. */
#include <fcntl.h>
#include <linux/landlock.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/string_list.h"
#include "lib/sandbox/monitor.h"
#include "lib/store/layer_directory.h"
#include "tests/support/jail_actions.h"
#include "tests/support/refused_call.h"
#include "tests/support/suite.h"
#include "tests/support/volumes.h"
#include "vmm/jail.h"

#define ORDINARY_USER 4242
#define NOBODY 65534
#define DISK_BYTES (2 * GIB)
#define SCOPED_LANDLOCK_VERSION 6

enum outcome {
    SUCCEEDED,
    FAILED,
    KILLED
};

/* What the child saw. */
static struct {
    int32_t status;
    thaw_error error;
    struct jail jail;
    bool has_attempted;
} * seen;

static const struct {
    uint32_t layer;
    long call;
    const char *words;
} lacks[] = {
    {THAW_JAIL_NAMESPACES, SYS_unshare, "namespaces"},
    {THAW_JAIL_NAMESPACES, SYS_mount, "namespaces"}, /* as under Ubuntu's AppArmor */
    {THAW_JAIL_LANDLOCK, SYS_landlock_create_ruleset, "Landlock"},
    {THAW_JAIL_RESOURCE_LIMITS, SYS_prlimit64, "resource limits"},
    {THAW_JAIL_UNPRIVILEGED, SYS_setresuid, "uid 0"},
    {THAW_JAIL_SECCOMP, SYS_seccomp, "not optional"},
};

struct cell {
    uid_t user;
    uint32_t layers; /* the rest are made to fail, and seccomp is left unloaded */
    uint32_t required;
    long failing_call;
};

static struct targets targets;

static uid_t user_for(int round)
{
    return round == 0 ? getuid() : ORDINARY_USER;
}

static uid_t jailed_user(uid_t user)
{
    return user == 0 ? NOBODY : user;
}

static void set_up(void)
{
    seen = mmap(NULL, sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static int32_t enter(const struct cell *cell)
{
    /* So much memory, since the sanitizer has reserved terabytes. */
    struct create_request request = {.memory_bytes = 64 * TIB,
                                     .largest_disk_bytes = DISK_BYTES,
                                     .required_jail = cell->required};
    become_user(cell->layers ? cell->user : jailed_user(cell->user));
    if (!cell->layers)
        return THAW_OK;
    if (cell->failing_call)
        make_call_fail(cell->failing_call);
    if (!(cell->layers & THAW_JAIL_NAMESPACES))
        make_call_fail(SYS_unshare);
    if (!(cell->layers & THAW_JAIL_LANDLOCK))
        make_call_fail(SYS_landlock_create_ruleset);
    TRY(jail_begin(&seen->jail, &seen->error));
    TRY(jail_finish(&seen->jail, &request, &seen->error));
    return cell->layers & THAW_JAIL_SECCOMP ? jail_seal(&seen->jail, &seen->error) : THAW_OK;
}

static enum outcome try_in(struct cell cell, long (*attempt)(const struct targets *))
{
    int status;
    memset(seen, 0, sizeof *seen);
    pid_t child = fork();
    if (child == 0) {
        seen->status = enter(&cell);
        seen->has_attempted = true;
        syscall(SYS_exit_group, attempt(&targets) < 0 ? FAILED : SUCCEEDED);
    }
    ck_assert(waitpid(child, &status, 0) == child && seen->has_attempted);
    if (WIFSIGNALED(status))
        ck_assert_int_eq(WTERMSIG(status), SIGSYS);
    return WIFSIGNALED(status) ? KILLED : WEXITSTATUS(status);
}

static void check_action(const struct action *action, struct cell cell, enum outcome expected)
{
    targets_make(&targets, jailed_user(cell.user));
    enum outcome outcome = try_in(cell, action->attempt);
    targets_remove(&targets);
    ck_assert_msg((seen->jail.layers & cell.layers) == cell.layers,
                  "this host gave the layers %#x, and the test needs %#x", seen->jail.layers,
                  cell.layers);
    ck_assert_msg(outcome == expected, "%s with the layers %#x: outcome %d", action->name,
                  cell.layers, outcome);
}

/* glibc may open a file for reading by itself, so that alone is refused and not fatal. */
static enum outcome outcome_under_seccomp(const struct action *action)
{
    return strcmp(action->name, "read_a_file") == 0 ? FAILED : KILLED;
}

START_TEST(each_action_works_outside_the_jail_and_is_fatal_inside)
{
    for (const struct action *action = forbidden_actions; action->name; action++) {
        check_action(action, (struct cell){.user = user_for(_i)}, SUCCEEDED);
        check_action(action, (struct cell){user_for(_i), .layers = THAW_JAIL_ALL},
                     outcome_under_seccomp(action));
    }
}
END_TEST

START_TEST(each_layer_holds_on_its_own)
{
    long landlock = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    uint32_t scopes = landlock >= SCOPED_LANDLOCK_VERSION ? LANDLOCK_SCOPES : 0;
    for (const struct action *action = forbidden_actions; action->name; action++) {
        check_action(action, (struct cell){user_for(_i), .layers = THAW_JAIL_SECCOMP},
                     outcome_under_seccomp(action));
        if (action->also_stopped_by & THAW_JAIL_NAMESPACES)
            check_action(action, (struct cell){user_for(_i), .layers = THAW_JAIL_NAMESPACES},
                         FAILED);
        if (action->also_stopped_by & (THAW_JAIL_LANDLOCK | scopes))
            check_action(action, (struct cell){user_for(_i), .layers = THAW_JAIL_LANDLOCK}, FAILED);
    }
}
END_TEST

static long do_nothing(const struct targets *unused)
{
    return unused == NULL;
}

START_TEST(a_missing_layer_is_reported_and_can_be_required)
{
    for (size_t i = 0; i < COUNT_OF(lacks); i++) {
        struct cell cell = {user_for(_i), THAW_JAIL_ALL, .failing_call = lacks[i].call};
        if (lacks[i].layer == THAW_JAIL_UNPRIVILEGED && cell.user != 0)
            continue; /* only root has anything to leave */
        try_in(cell, do_nothing);
        ck_assert_uint_eq(seen->jail.layers, THAW_JAIL_ALL & ~lacks[i].layer);
        ck_assert((seen->status == THAW_OK) == (lacks[i].layer != THAW_JAIL_SECCOMP));

        cell.required = THAW_JAIL_ALL;
        try_in(cell, do_nothing);
        ck_assert(seen->status != THAW_OK && strstr(seen->error.message, lacks[i].words));
    }
}
END_TEST

static long exceed_limits(const struct targets *aim)
{
    struct rlimit more = {RLIM_INFINITY, RLIM_INFINITY};
    signal(SIGXFSZ, SIG_IGN);
    REQUIRE(io_write_at(aim->scratch, "x", 1, DISK_BYTES - 1));
    bool has_escaped = io_write_at(aim->scratch, "x", 1, DISK_BYTES) ||
                       setrlimit(RLIMIT_FSIZE, &more) == 0 || dup2(aim->scratch, 2048) >= 0 ||
                       syscall(SYS_mlock, seen, 1L) == 0 || setuid(0) == 0;
    return has_escaped ? 0 : -1;
}

START_TEST(limits_and_privileges_cannot_be_regained)
{
    struct cell cell = {user_for(_i), .layers = THAW_JAIL_ALL & ~THAW_JAIL_SECCOMP};
    check_action(&(struct action){.name = "exceed_limits", .attempt = exceed_limits}, cell, FAILED);
}
END_TEST

static struct volume shared;

/* With the calls that the filter does allow. */
static long change_shared_layer(const struct targets *unused)
{
    (void)unused;
    int fd = shared.layers[0].fd;
    long address = syscall(SYS_mmap, 0L, 1L, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0L);
    *(char *)address = 'x'; /* NOLINT(performance-no-int-to-ptr) */
    return syscall(SYS_pwrite64, fd, "x", 1L, 0L) &
           syscall(SYS_fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0L, 1L);
}

START_TEST(a_layer_that_others_share_cannot_be_changed)
{
    struct volume blank = {0};
    struct tape changes = blank_tape();
    char folder[SCRATCH_PATH_SIZE];
    ck_assert(scratch_tree_make(folder));
    struct host_directory layers = layers_in(open(folder, O_DIRECTORY));
    tape_put_blocks(&changes, 0, 1, 'a');
    REQUIRE_OK(changes_put_end(&changes.sink, error));
    REQUIRE_OK(volume_grow(&blank, MIB, error));
    REQUIRE_OK(volume_commit(&shared, &blank, &changes.source, 1, &layers.base, error));
    scratch_tree_remove(folder);

    struct cell cell = {user_for(_i), .layers = THAW_JAIL_ALL};
    ck_assert_int_eq(try_in(cell, change_shared_layer), FAILED);
    ck_assert(block_is(&shared, 0, 'a'));
    buffer_free(&changes.bytes);
    volume_close(&blank);
}
END_TEST

static char *read_about(pid_t pid, const char *name)
{
    static char text[8192];
    path_t path;
    ck_assert(read_text(path_format(path, "/proc/%d/%s", pid, name), text, sizeof text));
    return text;
}

/* Only root may look this closely at a monitor. */
static void check_as_root(pid_t pid)
{
    path_t path;
    char **root = list_directory(AT_FDCWD, path_format(path, "/proc/%d/root", pid));
    char **fds = list_directory(AT_FDCWD, path_format(path, "/proc/%d/fd", pid));
    ck_assert(!root || !root[0]);
    /* /dev/null three times, the control socket, the page map and the loop. */
    ck_assert_uint_eq(strings_count(CONST_STRINGS(fds)), 6);
    strings_free(root);
    strings_free(fds);
    AUTO_CLOSE int environment = open(path_format(path, "/proc/%d/environ", pid), O_RDONLY);
    ck_assert_int_eq(read(environment, path, 1), 0);
    ck_assert(strstr(read_about(pid, "status"), "Uid:\t65534\t65534\t65534\t65534\n"));
}

START_TEST(a_real_monitor_is_jailed_and_inherits_nothing)
{
    struct monitor monitor;
    int inheritable[2];
    ck_assert(pipe2(inheritable, O_NONBLOCK) == 0);
    REQUIRE_OK(monitor_start(&monitor, getenv("THAW_SUPPORT_DIR"),
                             &(struct create_request){.required_jail = THAW_JAIL_ALL}, 0, error));
    REQUIRE_OK(monitor_call(&monitor, REQUEST_REPORT, DEADLINE_NEVER, error));
    close(inheritable[1]);
    ck_assert_int_eq(read(inheritable[0], (char[1]){0}, 1), 0);

    const char *status = read_about(monitor.helper.pid, "status");
    ck_assert(strstr(status, "NoNewPrivs:\t1\n") && strstr(status, "Seccomp:\t2\n"));
    ck_assert(strstr(status, "CapPrm:\t0000000000000000\n"));
    ck_assert(strstr(read_about(monitor.helper.pid, "limits"), "address space         2147483648"));
    if (getuid() == 0)
        check_as_root(monitor.helper.pid);
    monitor_close(&monitor);
}
END_TEST

Suite *test_suite(void)
{
    int users = getuid() == 0 ? 2 : 1;
    Suite *suite = suite_create("jail");
    TCase *tests = tcase_create("jail");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, each_action_works_outside_the_jail_and_is_fatal_inside, 0, users);
    tcase_add_loop_test(tests, each_layer_holds_on_its_own, 0, users);
    tcase_add_loop_test(tests, a_missing_layer_is_reported_and_can_be_required, 0, users);
    tcase_add_loop_test(tests, limits_and_privileges_cannot_be_regained, 0, users);
    tcase_add_loop_test(tests, a_layer_that_others_share_cannot_be_changed, 0, users);
    tcase_add_test(tests, a_real_monitor_is_jailed_and_inherits_nothing);
    suite_add_tcase(suite, tests);
    return suite;
}
