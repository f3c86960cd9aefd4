/* Named sandboxes: they last, take turns, and lose nothing when something dies or the disk is full.
 */
#include "tests/support/probe_client.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/io.h"
#include "snapshot/manifest.h"

#define PAGES 600

static void create_box(void)
{
    thaw_sandbox *sandbox = probe_boot(1, 128 * MIB);
    probe_ask(sandbox, PROBE_WRITE, 0, PAGES);
    assert_ok(thaw_sandbox_suspend(sandbox, "box", PATIENCE_MS, &error));
    assert_fails(thaw_sandbox_check(sandbox, &error), THAW_E_STOPPED, "");
    thaw_sandbox_destroy(sandbox);
}

static thaw_sandbox *open_named(const char *name)
{
    thaw_sandbox *sandbox = NULL;
    assert_ok(thaw_sandbox_open(store, name, NULL, &sandbox, &error));
    return sandbox;
}

static void run_pass(const char *name, uint64_t first_page, uint64_t pages)
{
    thaw_sandbox *sandbox = open_named(name);
    probe_ask(sandbox, PROBE_WRITE, first_page, pages);
    assert_ok(thaw_sandbox_suspend(sandbox, NULL, PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
}

/* Also checks that all its pages are of one turn. */
static uint64_t stored_counter(const char *name)
{
    thaw_sandbox *sandbox = open_named(name);
    struct probe_reply reply = probe_ask(sandbox, PROBE_READ, 0, PAGES);
    thaw_sandbox_destroy(sandbox);
    ck_assert_uint_eq(reply.value, reply.counter * PAGES);
    return reply.counter;
}

static thaw_entry entry_of(const char *name)
{
    thaw_entry entry = {.size = sizeof entry};
    assert_ok(thaw_store_stat(store, name, &entry, &error));
    return entry;
}

START_TEST(many_turns_keep_few_layers_and_little_dead_data)
{
    static uint64_t model[4096];
    unsigned seed = 2;
    create_box();
    for (size_t page = 0; page < PAGES; page++)
        model[page] = 1;
    uint64_t turns = (uint64_t)count_for_host(3 * VOLUME_LAYERS_MAX, 200, 200);
    for (uint64_t turn = 2; turn <= turns; turn++) {
        uint64_t first = rand_r(&seed) % (COUNT_OF(model) - 100);
        uint64_t pages = rand_r(&seed) % 100;
        run_pass("box", first, pages);
        while (pages-- > 0)
            model[first + pages] = turn;
    }
    uint64_t expected = 0;
    for (size_t page = 0; page < COUNT_OF(model); page++)
        expected += model[page];
    thaw_sandbox *sandbox = open_named("box");
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, 0, COUNT_OF(model)).value, expected);
    thaw_sandbox_destroy(sandbox);
    /* Beside the layers: state, origin, lock, profile, and the origin's layer. */
    ck_assert_uint_le(count_entries(in_store("names/box")), VOLUME_LAYERS_MAX + 5);
    ck_assert_uint_le(entry_of("box").stored_bytes, 2 * COUNT_OF(model) * PROBE_PAGE_SIZE);
}
END_TEST

static void *take_turns(void *unused)
{
    for (int i = 0; i < 5; i++)
        run_pass("box", 0, PAGES);
    return unused;
}

START_TEST(users_take_turns)
{
    create_box();
    thaw_sandbox *holder = open_named("box");
    thaw_sandbox *waiter;
    thaw_sandbox_options hurried = {.size = sizeof hurried, .timeout_ms = 20};
    assert_fails(thaw_sandbox_open(store, "box", &hurried, &waiter, &error), THAW_E_TIMEOUT,
                 "in use");
    assert_fails(thaw_store_remove(store, "box", 0, &error), THAW_E_TIMEOUT, "in use");
    ck_assert(entry_of("box").in_use);
    probe_ask(holder, PROBE_WRITE, 0, PAGES);
    thaw_sandbox_destroy(holder);
    ck_assert(!entry_of("box").in_use);

    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, take_turns, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    ck_assert_uint_eq(stored_counter("box"), 1 + 4 * 5);
}
END_TEST

START_TEST(stored_state_is_copied_and_rolled_back_without_a_vm)
{
    create_box();
    run_pass("box", 0, PAGES);
    assert_ok(thaw_store_snapshot(store, "box", "mark", 0, &error));
    run_pass("box", 0, PAGES);
    assert_ok(thaw_store_fork(store, "box", "twin", 0, &error));
    run_pass("twin", 0, PAGES);
    ck_assert_uint_eq(stored_counter("box"), 3);
    ck_assert_uint_eq(entry_of("mark").kind, THAW_KIND_SNAPSHOT);
    ck_assert_uint_eq(entry_of("twin").kind, THAW_KIND_SANDBOX);

    assert_ok(thaw_store_reset(store, "box", "mark", 0, &error));
    assert_ok(thaw_store_remove(store, "mark", 0, &error));
    ck_assert_uint_eq(stored_counter("box"), 2);
    assert_ok(thaw_store_reset(store, "box", NULL, 0, &error));
    ck_assert_uint_eq(stored_counter("box"), 1);
    assert_ok(thaw_store_remove(store, "box", 0, &error));
    ck_assert_uint_eq(stored_counter("twin"), 4);
}
END_TEST

START_TEST(limits_and_labels_stay_with_a_sandbox_and_not_with_its_snapshots)
{
    thaw_sandbox *sandbox = NULL;
    thaw_sandbox_options options = probe_options(1, 0);
    options.idle_ms = 1000;
    assert_ok(thaw_sandbox_create(store, &options, &sandbox, &error));
    assert_ok(thaw_sandbox_set_label(sandbox, "owner", "a=b\nc", &error));
    assert_ok(thaw_sandbox_suspend(sandbox, "box", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    run_pass("box", 0, 1);
    AUTO_FREE char *label = NULL;
    assert_ok(thaw_store_label(store, "box", "owner", &label, &error));
    ck_assert_str_eq(label, "a=b\nc");

    assert_ok(thaw_store_snapshot(store, "box", "plain", 0, &error));
    thaw_sandbox *unlimited = probe_restore("plain");
    sandbox = open_named("box");
    await_end(sandbox);
    assert_fails(thaw_sandbox_check(sandbox, &error), THAW_E_STOPPED, "idle");
    ck_assert_uint_eq(probe_counter(unlimited), 1);
    thaw_sandbox_destroy(sandbox);
    thaw_sandbox_destroy(unlimited);
}
END_TEST

START_TEST(bad_names_are_refused_and_harm_nothing)
{
    char long_name[THAW_NAME_MAX + 2] = {0};
    memset(long_name, 'a', THAW_NAME_MAX + 1);
    create_box();
    thaw_sandbox *sandbox = probe_boot(1, 0);
    assert_fails(thaw_sandbox_suspend(sandbox, "box", PATIENCE_MS, &error), THAW_E_EXISTS, "taken");
    assert_fails(thaw_sandbox_snapshot(sandbox, "python", PATIENCE_MS, &error), THAW_E_EXISTS,
                 "taken");
    assert_fails(thaw_sandbox_save(sandbox, "../box", PATIENCE_MS, &error), THAW_E_INVALID, "path");
    assert_fails(thaw_sandbox_save(sandbox, long_name, PATIENCE_MS, &error), THAW_E_INVALID,
                 "too long");
    assert_fails(thaw_sandbox_save(sandbox, NULL, PATIENCE_MS, &error), THAW_E_INVALID,
                 "needs a name");
    assert_fails(thaw_store_remove(store, "..", 0, &error), THAW_E_INVALID, "not a name");
    assert_fails(thaw_store_remove(store, "", 0, &error), THAW_E_INVALID, "empty");
    assert_fails(thaw_store_remove(store, "ghost", 0, &error), THAW_E_NOT_FOUND, "'ghost'");
    assert_fails(thaw_store_fork(store, "python", "new", 0, &error), THAW_E_INVALID,
                 "not a sandbox");
    ck_assert_uint_eq(probe_counter(sandbox), 0);
    ck_assert_uint_eq(stored_counter("box"), 1);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

/* Says its monitor's id before each turn and 0 after it. Any failure ends it. */
static void work_until_killed(int pipe)
{
    for (;;) {
        thaw_sandbox *sandbox;
        thaw_usage usage = {.size = sizeof usage};
        struct probe_reply reply;
        int32_t fd;
        pid_t done = 0;
        if (thaw_sandbox_open(store, "box", NULL, &sandbox, NULL) ||
            thaw_sandbox_usage(sandbox, &usage, NULL) ||
            write(pipe, &usage.monitor_pid, sizeof(pid_t)) < 0 ||
            thaw_vsock_connect(sandbox, PROBE_PORT, PATIENCE_MS, &fd, NULL) ||
            !probe_exchange(fd, (struct probe_request){PROBE_WRITE, 0, PAGES}, &reply) ||
            thaw_sandbox_snapshot(sandbox, "side", PATIENCE_MS, NULL) ||
            thaw_store_remove(store, "side", 0, NULL) ||
            thaw_sandbox_suspend(sandbox, NULL, PATIENCE_MS, NULL) ||
            write(pipe, &done, sizeof done) < 0)
            _exit(EXIT_SUCCESS);
        close(fd);
        thaw_sandbox_destroy(sandbox);
    }
}

/* Returns how many turns were reported as saved. */
static uint64_t work_and_kill(bool kills_monitor, unsigned delay_us)
{
    int ends[2];
    pid_t said = 0;
    ck_assert_int_eq(pipe2(ends, O_CLOEXEC), 0);
    pid_t worker = fork();
    if (worker == 0)
        work_until_killed(ends[1]);
    close(ends[1]);
    ck_assert_int_eq(read(ends[0], &said, sizeof said), sizeof said);
    /* By a handle, since its id may be free again by the time of the kill. */
    AUTO_CLOSE int monitor = (int)syscall(SYS_pidfd_open, said, 0);
    usleep(delay_us);
    if (kills_monitor) {
        syscall(SYS_pidfd_send_signal, monitor, SIGKILL, NULL, 0);
        usleep(delay_us);
    }
    kill(worker, SIGKILL);

    uint64_t saved = 0;
    while (read(ends[0], &said, sizeof said) > 0)
        saved += said == 0;
    close(ends[0]);
    /* Its monitors come to us as orphans, and this returns only once they have all ended. */
    while (wait(NULL) > 0)
        continue;
    return saved;
}

START_TEST(a_kill_at_any_moment_leaves_the_last_completed_state)
{
    ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    create_box();
    int64_t started_ns = clock_now_ns();
    run_pass("box", 0, PAGES);
    unsigned turn_us = (unsigned)((clock_now_ns() - started_ns) / 1000);
    unsigned seed = 3;
    uint64_t counter = 2;
    for (int round = 0; round < count_for_host(9, 60, 1000); round++) {
        await_no_children();
        uint64_t saved = work_and_kill(round % 3 == 0, (unsigned)rand_r(&seed) % (2 * turn_us));
        uint64_t found = stored_counter("box");
        /* The kill may fall between a save and its report. */
        ck_assert_msg(found == counter + saved || found == counter + saved + 1, "round %d", round);
        counter = found;
        if (thaw_store_stat(store, "side", &(thaw_entry){.size = sizeof(thaw_entry)}, NULL) ==
            THAW_OK) {
            thaw_sandbox_destroy(probe_restore("side"));
            assert_ok(thaw_store_remove(store, "side", 0, &error));
        }
    }
    assert_ok(thaw_store_snapshot(store, "box", "last", 0, &error));
    ck_assert_uint_eq(count_entries(in_store("staging")), 0);
    ck_assert_uint_le(count_entries(in_store("names/box")), VOLUME_LAYERS_MAX + 5);
}
END_TEST

static void write_text(const char *path, const char *format, unsigned id)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    ck_assert_int_gt(dprintf(fd, format, id, id), 0);
}

static void mount_small_store(void)
{
    uid_t user = getuid();
    gid_t group = getgid();
    ck_assert_int_eq(unshare(CLONE_NEWNS | (user == 0 ? 0 : CLONE_NEWUSER)), 0);
    if (user != 0) {
        write_text("/proc/self/setgroups", "deny", 0);
        write_text("/proc/self/uid_map", "%u %u 1", user);
        write_text("/proc/self/gid_map", "%u %u 1", group);
    }
    ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    ck_assert_int_eq(mount("small", thaw_store_path(store), "tmpfs", 0, "size=16m"), 0);
}

START_TEST(a_full_disk_loses_neither_the_saved_state_nor_the_running_one)
{
    mount_small_store();
    create_box();
    thaw_sandbox_destroy(open_named("box")); /* which leaves a profile */
    size_t files_before = count_entries(in_store("names/box"));
    AUTO_CLOSE int filler = open(in_store("filler"), O_CREAT | O_WRONLY | O_CLOEXEC, S_IRWXU);
    ck_assert_int_eq(fallocate(filler, 0, 0, 12 * MIB), 0);

    thaw_sandbox *sandbox = open_named("box");
    probe_ask(sandbox, PROBE_WRITE, 0, PAGES);
    assert_fails(thaw_sandbox_suspend(sandbox, NULL, PATIENCE_MS, &error), THAW_E_NO_SPACE,
                 "No space");
    assert_fails(thaw_sandbox_snapshot(sandbox, "more", PATIENCE_MS, &error), THAW_E_NO_SPACE,
                 "No space");
    ck_assert_uint_eq(count_entries(in_store("names/box")), files_before);
    ck_assert_uint_eq(count_entries(in_store("staging")), 0);
    ck_assert_uint_eq(probe_counter(sandbox), 2);

    ck_assert_int_eq(ftruncate(filler, 0), 0);
    assert_ok(thaw_sandbox_suspend(sandbox, NULL, PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    ck_assert_uint_eq(stored_counter("box"), 2);
    ck_assert_int_eq(umount2(thaw_store_path(store), MNT_DETACH), 0);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("named", &tests);
    tcase_add_test(tests, many_turns_keep_few_layers_and_little_dead_data);
    tcase_add_test(tests, users_take_turns);
    tcase_add_test(tests, stored_state_is_copied_and_rolled_back_without_a_vm);
    tcase_add_test(tests, limits_and_labels_stay_with_a_sandbox_and_not_with_its_snapshots);
    tcase_add_test(tests, bad_names_are_refused_and_harm_nothing);
    tcase_add_test(tests, a_kill_at_any_moment_leaves_the_last_completed_state);
    tcase_add_test(tests, a_full_disk_loses_neither_the_saved_state_nor_the_running_one);
    return suite;
}
