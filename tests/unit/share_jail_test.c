/* What a guest could do if it ran its own code in thaw-share, aimed at files that the test made. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "share/jail.h"
#include "share/syscalls.h"
#include "tests/support/jail_actions.h"
#include "tests/support/refused_call.h"
#include "tests/support/share_folder.h"

#define ORDINARY_USER 4242
#define FILES (THAW_JAIL_NAMESPACES | THAW_JAIL_LANDLOCK)

struct cell {
    uid_t user;
    bool is_writable;
    uint32_t layers; /* 0 for no jail. Of FILES, those that are not named are made to fail. */
    uint32_t required;
};

/* What the child saw. */
static struct {
    int32_t status;
    thaw_error error;
    uint32_t layers;
} * seen;

static struct targets targets;
static int root;

static uid_t user_for(int round)
{
    return round == 0 ? getuid() : ORDINARY_USER;
}

static void set_up(void)
{
    seen = mmap(NULL, sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

/* The share is a folder beside the targets. */
static void enter(const struct cell *cell)
{
    struct share_start start = {.is_writable = cell->is_writable, .required_jail = cell->required};
    become_user(cell->user);
    REQUIRE(chdir(targets.folder) == 0 && mkdir("shared", ACCESSPERMS) == 0);
    REQUIRE(symlink(targets.file, "shared/link") == 0 && mknod("shared/own", DEFFILEMODE, 0) == 0);
    root = open("shared", O_DIRECTORY);
    if (!cell->layers)
        return;
    /* The sanitizer has reserved more memory than the limit. */
    make_call_fail(SYS_prlimit64);
    if (!(cell->layers & THAW_JAIL_NAMESPACES))
        make_call_fail(SYS_unshare);
    if (!(cell->layers & THAW_JAIL_LANDLOCK))
        make_call_fail(SYS_landlock_create_ruleset);
    seen->status = share_jail_enter(&start, &root, &seen->layers, &seen->error);
}

static bool succeeds(struct cell cell, long (*attempt)(const struct targets *))
{
    int status;
    memset(seen, 0, sizeof *seen);
    targets_make(&targets, cell.user);
    pid_t child = fork();
    if (child == 0) {
        enter(&cell);
        syscall(SYS_exit_group, attempt(&targets) < 0);
    }
    ck_assert(waitpid(child, &status, 0) == child && WIFEXITED(status));
    targets_remove(&targets);
    ck_assert_msg((seen->layers & FILES) == cell.layers,
                  "this host gave the layers %#x, and the test needs %#x", seen->layers,
                  cell.layers);
    return WEXITSTATUS(status) == 0;
}

static long open_freely(const char *path, int flags)
{
    return open_resolving(root, path, flags, flags & O_CREAT ? S_IRUSR : 0, 0);
}

/* With the calls that the filter has to allow. */
/* clang-format off */
#define ESCAPES(X) \
    X(read_by_absolute_path, FILES, open_freely(t->file, O_RDONLY)) \
    X(read_upwards, FILES, open_freely("../file", O_RDONLY)) \
    X(read_through_a_link, FILES, open_freely("link", O_RDONLY)) \
    X(write_upwards, FILES, open_freely("../file", O_WRONLY)) \
    X(create_outside, FILES, open_freely(t->new_file, O_WRONLY | O_CREAT)) \
    X(reopen_by_proc, FILES, open_freely(t->file_by_fd, O_RDWR)) \
    X(plant_a_link, FILES, syscall(SYS_symlinkat, "x", root, t->new_file)) \
    X(link_a_file_in, FILES, syscall(SYS_linkat, root, "../file", root, "taken", 0)) \
    X(move_a_file_in, FILES, syscall(SYS_renameat2, root, "../file", root, "taken", 0)) \
    X(remove_outside, FILES, syscall(SYS_unlinkat, root, t->file, 0)) \
    X(look_outside, THAW_JAIL_NAMESPACES, open_freely(t->file, O_PATH)) \
    X(change_a_mode, THAW_JAIL_NAMESPACES, syscall(SYS_fchmodat, root, t->file, S_IRWXU)) \
    X(change_a_time, THAW_JAIL_NAMESPACES, syscall(SYS_utimensat, root, t->file, NULL, 0)) \
    X(make_setuid, FILES, syscall(SYS_fchmodat, root, "own", S_ISUID | S_IRWXU))
#define WRITES(X) \
    X(write_inside, FILES, open_freely("own", O_WRONLY)) \
    X(create_inside, FILES, open_freely("new", O_WRONLY | O_CREAT)) \
    X(truncate_inside, FILES, open_freely("own", O_RDONLY | O_TRUNC)) \
    X(remove_inside, FILES, syscall(SYS_unlinkat, root, "own", 0)) \
    X(change_a_mode_inside, FILES, syscall(SYS_fchmodat, root, "own", S_IRWXU))
/* clang-format on */

ESCAPES(DEFINE_ACTION)
WRITES(DEFINE_ACTION)
static const struct action escapes[] = {ESCAPES(LIST_ACTION){0}};
static const struct action writes[] = {WRITES(LIST_ACTION){0}};

static void assert_each_layer_stops(const struct action *action, struct cell cell)
{
    const uint32_t choices[] = {FILES, THAW_JAIL_NAMESPACES, THAW_JAIL_LANDLOCK};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        cell.layers = choices[i];
        ck_assert_msg(!(action->also_stopped_by & cell.layers) || !succeeds(cell, action->attempt),
                      "%s succeeded with the layers %#x", action->name, cell.layers);
    }
}

START_TEST(nothing_outside_the_share_can_be_reached)
{
    struct cell cell = {user_for(_i), .is_writable = true};
    for (const struct action *action = escapes; action->name; action++) {
        ck_assert_msg(succeeds(cell, action->attempt), "%s fails with no jail", action->name);
        assert_each_layer_stops(action, cell);
    }
}
END_TEST

START_TEST(only_a_writable_share_can_be_written)
{
    struct cell writable = {user_for(_i), .is_writable = true, .layers = FILES};
    for (const struct action *action = writes; action->name; action++) {
        ck_assert_msg(succeeds(writable, action->attempt), "%s failed", action->name);
        assert_each_layer_stops(action, (struct cell){.user = user_for(_i)});
    }
}
END_TEST

/* A file server needs these calls, which reach only the descriptors that it holds. */
static bool is_needed(const struct action *action)
{
    return strstr(
        "change_a_layers_mode share_a_mapping reserve_space send_a_message time_a_process",
        action->name);
}

START_TEST(what_the_monitor_must_not_do_fails_here_too)
{
    struct cell cell = {user_for(_i), .is_writable = true, .layers = FILES};
    for (const struct action *action = forbidden_actions; action->name; action++)
        ck_assert_msg(is_needed(action) || !succeeds(cell, action->attempt), "%s", action->name);
}
END_TEST

START_TEST(a_missing_layer_can_be_required)
{
    struct cell cell = {user_for(_i), .layers = THAW_JAIL_LANDLOCK};
    succeeds(cell, write_inside);
    ck_assert_int_eq(seen->status, THAW_OK);
    cell.required = FILES;
    succeeds(cell, write_inside);
    ck_assert_int_eq(seen->status, THAW_E_UNSUPPORTED);
    ck_assert(strstr(seen->error.message, "file server's jail lacks a required layer: namespaces"));
}
END_TEST

START_TEST(the_real_program_is_confined_before_it_reads_from_the_guest)
{
    path_t path;
    char text[4 * KIB];
    make_folders();
    serve(JAILED, "shared", true);
    ck_assert(read_text("/proc/thread-self/children", text, sizeof text));
    long server = strtol(text, NULL, DECIMAL);
    path_format(path, "/proc/%ld/status", server);
    ck_assert(read_number(path, "Seccomp") == 2 && read_number(path, "NoNewPrivs") == 1);
    ck_assert(read_number(path, "Uid") > 0);
    ck_assert(read_text(path_format(path, "/proc/%ld/limits", server), text, sizeof text));
    ck_assert_ptr_nonnull(strstr(text, "1073741824"));
    ck_assert(read_text(path_format(path, "/proc/%ld/mounts", server), text, sizeof text));
    ck_assert_msg(starts_with(text, "empty / tmpfs ro") && !strchr(text, '\n')[1], "%s", text);
    remove_folders();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("the file server's jail");
    TCase *tests = tcase_create("jail");
    int users = getuid() == 0 ? 2 : 1;
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, nothing_outside_the_share_can_be_reached, 0, users);
    tcase_add_loop_test(tests, only_a_writable_share_can_be_written, 0, users);
    tcase_add_loop_test(tests, what_the_monitor_must_not_do_fails_here_too, 0, users);
    tcase_add_loop_test(tests, a_missing_layer_can_be_required, 0, users);
    tcase_add_test(tests, the_real_program_is_confined_before_it_reads_from_the_guest);
    suite_add_tcase(suite, tests);
    return suite;
}
