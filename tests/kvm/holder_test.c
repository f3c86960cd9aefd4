/* Started sandboxes: many users at once, sleep, and what is left when a process is killed. */
#include "tests/support/probe_client.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/io.h"

#define PAGES 64
#define USERS 8
#define TURNS 20
#define SOON_MS 20
#define NEVER_MS (24ULL * 60 * 60 * 1000)
#define POLL_MS 5

static char notices[4096];

static void keep_notice(void *unused, const char *message)
{
    (void)unused;
    size_t used = strlen(notices);
    snprintf(notices + used, sizeof notices - used, "%s\n", message);
}

/* Its counter is 1. */
static void create_box(void)
{
    path_t path;
    thaw_store_options options = {.size = sizeof options,
                                  .path = path_format(path, "%s", in_store(".")),
                                  .progress = keep_notice};
    thaw_store_close(store);
    assert_ok(thaw_store_open(&options, &store, &error));
    thaw_sandbox *sandbox = probe_boot(1, 128 * MIB);
    probe_ask(sandbox, PROBE_WRITE, 0, PAGES);
    assert_ok(thaw_sandbox_suspend(sandbox, "box", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
}

static void remove_holder(void)
{
    assert_ok(thaw_store_stop(store, "box", THAW_STOP_DISCARD, PATIENCE_MS, &error));
}

static void start_with(uint64_t save_interval_ms, thaw_sandbox_options sandbox)
{
    sandbox.size = sizeof sandbox;
    thaw_holder_options options = {sizeof options, 0, save_interval_ms, &sandbox};
    assert_ok(thaw_store_start(store, "box", &options, &error));
}

static void start(void)
{
    start_with(NEVER_MS, (thaw_sandbox_options){0});
}

static thaw_sandbox *open_named(const char *name)
{
    thaw_sandbox *sandbox = NULL;
    assert_ok(thaw_sandbox_open(store, name, NULL, &sandbox, &error));
    return sandbox;
}

static uint64_t count_up(void)
{
    thaw_sandbox *sandbox = open_named("box");
    ck_assert(thaw_sandbox_is_joined(sandbox));
    uint64_t counter = probe_ask(sandbox, PROBE_WRITE, 0, PAGES).counter;
    thaw_sandbox_destroy(sandbox);
    return counter;
}

static uint64_t counter_in(thaw_sandbox *sandbox)
{
    struct probe_reply reply = probe_ask(sandbox, PROBE_READ, 0, PAGES);
    thaw_sandbox_destroy(sandbox);
    ck_assert_uint_eq(reply.value, reply.counter * PAGES);
    return reply.counter;
}

static uint64_t counter_of(const char *name)
{
    return counter_in(open_named(name));
}

static thaw_holder_info holder(void)
{
    thaw_holder_info info = {.size = sizeof info};
    assert_ok(thaw_store_holder(store, "box", PATIENCE_MS, &info, &error));
    return info;
}

static uint64_t run_state(void)
{
    thaw_entry entry = {.size = sizeof entry};
    assert_ok(thaw_store_stat(store, "box", &entry, &error));
    return entry.run_state;
}

/* Each save puts a new file in the place of the last, and may get the inode of the one before. */
static int open_state_file(void)
{
    int fd = open(in_store("names/box/state"), O_RDONLY | O_CLOEXEC);
    ck_assert_int_ge(fd, 0);
    return fd;
}

static bool is_last_save(int state_file)
{
    return is_same_file(state_file, in_store("names/box/state"));
}

/* With a `number` of 0, only waits. */
static void end_process(int pidfd, int number)
{
    ck_assert_int_ge(pidfd, 0);
    ck_assert(number == 0 || pidfd_send_signal(pidfd, number, NULL, 0) == 0);
    ck_assert(io_wait(pidfd, POLLIN, deadline_after_ms(PATIENCE_MS)));
    close(pidfd);
}

#define await(condition)                                                                           \
    for (deadline_t until = deadline_after_ms(PATIENCE_MS); !(condition); poll(NULL, 0, POLL_MS))  \
    ck_assert_msg(deadline_left_ms(until) != 0, "never: %s", #condition)

START_TEST(it_runs_from_its_start_to_its_stop_and_keeps_its_work)
{
    thaw_sandbox *sandbox = NULL;
    assert_fails(thaw_sandbox_join(store, "box", 0, &sandbox, &error), THAW_E_NOT_FOUND,
                 "not started");
    start();
    ck_assert_uint_eq(run_state(), THAW_RUN_STARTED);
    assert_fails(thaw_store_start(store, "box", NULL, &error), THAW_E_EXISTS, "running already");
    thaw_holder_info info = holder();
    ck_assert_uint_eq(count_up(), 2);
    ck_assert_uint_eq(count_up(), 3);
    ck_assert_int_eq(holder().monitor_pid, info.monitor_pid);

    int holder_process = pidfd_open(info.holder_pid, 0);
    assert_ok(thaw_sandbox_join(store, "box", PATIENCE_MS, &sandbox, &error));
    assert_ok(thaw_store_stop(store, "box", 0, PATIENCE_MS, &error));
    await_end(sandbox);
    assert_fails(thaw_sandbox_check(sandbox, &error), THAW_E_STOPPED, "was stopped");
    thaw_sandbox_destroy(sandbox);
    end_process(holder_process, 0);
    ck_assert_uint_eq(run_state(), THAW_RUN_STOPPED);
    ck_assert_uint_eq(counter_of("box"), 3);
    ck_assert_str_eq(notices, "");
}
END_TEST

START_TEST(a_stop_can_discard_the_work)
{
    start();
    count_up();
    remove_holder();
    ck_assert_uint_eq(counter_of("box"), 1);
}
END_TEST

static void *take_turns(void *index)
{
    char name[THAW_NAME_MAX];
    for (int turn = 0; turn < TURNS; turn++) {
        uint64_t counter = count_up();
        if (turn != TURNS / 2)
            continue;
        snprintf(name, sizeof name, "fork-%d", *(int *)index);
        assert_ok(thaw_store_fork(store, "box", name, PATIENCE_MS, &error));
        ck_assert_uint_ge(counter_of(name), counter);
    }
    return NULL;
}

START_TEST(many_use_it_at_once_while_it_is_saved_and_forked)
{
    pthread_t threads[USERS];
    int indexes[USERS];
    start_with(SOON_MS, (thaw_sandbox_options){0});
    for (int i = 0; i < USERS; i++) {
        indexes[i] = i;
        ck_assert_int_eq(pthread_create(&threads[i], NULL, take_turns, &indexes[i]), 0);
    }
    for (int i = 0; i < USERS; i++)
        pthread_join(threads[i], NULL);
    ck_assert_uint_eq(counter_of("box"), 1 + USERS * TURNS);
}
END_TEST

/* A timeout of 0 is for the lock, as on a sandbox that is not started. */
START_TEST(calls_on_its_name_see_its_present_state)
{
    start();
    count_up();
    assert_ok(thaw_store_snapshot(store, "box", "two", 0, &error));
    count_up();
    assert_ok(thaw_store_export(store, "box", in_store("three.thaw"), 0, &error));
    assert_ok(thaw_store_import(store, in_store("three.thaw"), "three", &error));
    count_up();
    ck_assert_uint_eq(counter_in(probe_restore("box")), 4);
    ck_assert_uint_eq(counter_in(probe_restore("three")), 3);
    assert_ok(thaw_store_reset(store, "box", "two", 0, &error));
    ck_assert_uint_eq(counter_of("box"), 2);
    assert_ok(thaw_store_reset(store, "box", NULL, 0, &error));
    ck_assert_uint_eq(count_up(), 2);

    int32_t lock;
    assert_fails(thaw_store_remove(store, "box", THAW_FOREVER, &error), THAW_E_UNSUPPORTED,
                 "thaw stop box");
    assert_fails(thaw_store_lock(store, "box", THAW_FOREVER, &lock, &error), THAW_E_UNSUPPORTED,
                 "thaw stop box");
    assert_fails(thaw_store_reboot(store, "box", NULL, &error), THAW_E_UNSUPPORTED,
                 "thaw stop box");
}
END_TEST

START_TEST(a_joined_handle_forks_pauses_and_labels)
{
    thaw_sandbox *copies[2];
    AUTO_FREE char *label = NULL;
    start();
    count_up();
    thaw_sandbox *sandbox = open_named("box");
    assert_ok(thaw_sandbox_fork(sandbox, COUNT_OF(copies), copies, PATIENCE_MS, &error));
    assert_ok(thaw_sandbox_set_label(sandbox, "owner", "tests", &error));
    assert_ok(thaw_sandbox_save(sandbox, NULL, PATIENCE_MS, &error));
    assert_ok(thaw_store_label(store, "box", "owner", &label, &error));
    ck_assert_str_eq(label, "tests");

    /* A user that goes away leaves nobody else with a paused guest. */
    assert_ok(thaw_sandbox_pause(sandbox, PATIENCE_MS, &error));
    ck_assert(usage_of(sandbox).paused);
    thaw_sandbox_destroy(sandbox);
    ck_assert_uint_eq(count_up(), 3);

    remove_holder();
    for (size_t i = 0; i < COUNT_OF(copies); i++)
        ck_assert_uint_eq(counter_in(copies[i]), 2);
}
END_TEST

START_TEST(what_only_a_start_can_set_is_refused_to_those_who_join)
{
    thaw_sandbox *sandbox = NULL;
    thaw_sandbox_options options = {.size = sizeof options, .lifetime_ms = NEVER_MS};
    start();
    assert_fails(thaw_sandbox_open(store, "box", &options, &sandbox, &error), THAW_E_UNSUPPORTED,
                 "only when it is started");
    ck_assert_uint_eq(count_up(), 2);
}
END_TEST

START_TEST(a_start_that_cannot_get_the_lock_changes_nothing)
{
    int32_t lock;
    assert_ok(thaw_store_lock(store, "box", 0, &lock, &error));
    thaw_holder_options options = {
        sizeof options,
        .sandbox = &(thaw_sandbox_options){sizeof(thaw_sandbox_options), .timeout_ms = SOON_MS}};
    assert_fails(thaw_store_start(store, "box", &options, &error), THAW_E_TIMEOUT, "in use");
    ck_assert_uint_eq(run_state(), THAW_RUN_STOPPED);
    close(lock);
    start();
    ck_assert_uint_eq(count_up(), 2);
}
END_TEST

START_TEST(it_is_saved_at_its_interval)
{
    start_with(SOON_MS, (thaw_sandbox_options){0});
    count_up();
    /* The first new save may have begun before the change. */
    for (int saves = 0; saves < 2; saves++) {
        AUTO_CLOSE int before = open_state_file();
        counter_of("box");
        await(!is_last_save(before));
    }
    remove_holder();
    ck_assert_uint_eq(counter_of("box"), 2);
}
END_TEST

START_TEST(sigterm_saves_it)
{
    start();
    count_up();
    end_process(pidfd_open(holder().holder_pid, 0), SIGTERM);
    ck_assert_uint_eq(run_state(), THAW_RUN_STOPPED);
    ck_assert_uint_eq(counter_of("box"), 2);
    ck_assert_str_eq(notices, "");
}
END_TEST

/* Leaves it saved with a counter of 2, and running with 3. */
static thaw_sandbox *join_with_unsaved_work(void)
{
    start();
    count_up();
    thaw_sandbox *sandbox = open_named("box");
    assert_ok(thaw_sandbox_save(sandbox, NULL, PATIENCE_MS, &error));
    count_up();
    return sandbox;
}

START_TEST(a_killed_holder_takes_its_monitor_along_and_the_next_user_is_told)
{
    thaw_sandbox *sandbox = join_with_unsaved_work();
    thaw_holder_info info = holder();
    int monitor = pidfd_open(info.monitor_pid, 0);
    end_process(pidfd_open(info.holder_pid, 0), SIGKILL);
    end_process(monitor, 0);
    assert_fails(thaw_sandbox_check(sandbox, &error), THAW_E_MONITOR, "holder of 'box' has died");
    thaw_sandbox_destroy(sandbox);

    ck_assert_uint_eq(run_state(), THAW_RUN_LOST);
    ck_assert_uint_eq(counter_of("box"), 2);
    ck_assert_msg(strstr(notices, "as it was at 2"), "%s", notices);
    ck_assert_uint_eq(run_state(), THAW_RUN_STOPPED);
    start();
    ck_assert_uint_eq(count_up(), 3);
}
END_TEST

START_TEST(after_a_killed_monitor_it_comes_back_as_last_saved)
{
    thaw_sandbox *sandbox = join_with_unsaved_work();
    end_process(pidfd_open(holder().monitor_pid, 0), SIGKILL);
    await_end(sandbox);
    assert_fails(thaw_sandbox_check(sandbox, &error), THAW_E_MONITOR, "");
    thaw_sandbox_destroy(sandbox);
    ck_assert_uint_eq(count_up(), 3);
    ck_assert_msg(strstr(notices, "'box' is back as it was at 2"), "%s", notices);
}
END_TEST

START_TEST(a_holder_that_is_stuck_holds_nobody_past_a_timeout)
{
    thaw_sandbox *sandbox = NULL;
    start();
    pid_t pid = holder().holder_pid;
    path_t status;
    ck_assert_int_eq(kill(pid, SIGSTOP), 0);
    for (bool has_stopped = false; !has_stopped;) {
        AUTO_FREE char *state = read_field(path_format(status, "/proc/%d/status", pid), "State:");
        has_stopped = strchr(state, 'T');
    }
    int32_t code = thaw_sandbox_join(store, "box", 0, &sandbox, &error);
    ck_assert_int_eq(kill(pid, SIGCONT), 0);
    ck_assert_int_eq(code, THAW_E_TIMEOUT);
    ck_assert_uint_eq(count_up(), 2);
}
END_TEST

START_TEST(it_sleeps_when_idle_and_any_use_wakes_it)
{
    start_with(NEVER_MS, (thaw_sandbox_options){.idle_ms = SOON_MS});
    thaw_sandbox *sandbox = open_named("box");
    for (uint64_t counter = 2; counter <= 4; counter++) {
        await(holder().asleep);
        ck_assert_int_eq(holder().monitor_pid, 0);
        ck_assert_uint_eq(probe_ask(sandbox, PROBE_WRITE, 0, PAGES).counter, counter);
    }
    thaw_sandbox_destroy(sandbox);
    await(holder().asleep);
    assert_ok(thaw_store_fork(store, "box", "copy", 0, &error));
    ck_assert(holder().asleep);
    ck_assert_uint_eq(counter_of("copy"), 4);
    ck_assert_str_eq(notices, "");
}
END_TEST

START_TEST(the_end_of_its_lifetime_saves_and_stops_it)
{
    start_with(NEVER_MS, (thaw_sandbox_options){.lifetime_ms = 1});
    await(run_state() == THAW_RUN_STOPPED);
    thaw_sandbox_options options = {.size = sizeof options, .clear_limits = THAW_LIMIT_LIFETIME};
    thaw_sandbox *sandbox = NULL;
    assert_ok(thaw_sandbox_open(store, "box", &options, &sandbox, &error));
    ck_assert_uint_eq(counter_in(sandbox), 1);
}
END_TEST

START_TEST(a_holder_ends_when_its_folder_is_removed)
{
    assert_ok(thaw_store_fork(store, "box", "doomed", 0, &error));
    assert_ok(thaw_store_start(
        store, "doomed", &(thaw_holder_options){sizeof(thaw_holder_options), 0, SOON_MS, NULL},
        &error));
    thaw_holder_info info = {.size = sizeof info};
    assert_ok(thaw_store_holder(store, "doomed", PATIENCE_MS, &info, &error));
    int process = pidfd_open(info.holder_pid, 0);
    assert_ok(thaw_store_snapshot(store, "doomed", "last", PATIENCE_MS, &error));
    remove_tree(AT_FDCWD, in_store("names/doomed"));
    end_process(process, 0);
}
END_TEST

START_TEST(only_its_owner_may_open_its_socket)
{
    struct stat socket_file;
    start();
    ck_assert_int_eq(stat(in_store("names/box/socket"), &socket_file), 0);
    ck_assert_uint_eq(socket_file.st_mode, S_IFSOCK | S_IRUSR | S_IWUSR);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("holder", &tests);
    tcase_add_checked_fixture(tests, create_box, remove_holder);
    tcase_add_test(tests, it_runs_from_its_start_to_its_stop_and_keeps_its_work);
    tcase_add_test(tests, a_stop_can_discard_the_work);
    tcase_add_test(tests, many_use_it_at_once_while_it_is_saved_and_forked);
    tcase_add_test(tests, calls_on_its_name_see_its_present_state);
    tcase_add_test(tests, a_joined_handle_forks_pauses_and_labels);
    tcase_add_test(tests, what_only_a_start_can_set_is_refused_to_those_who_join);
    tcase_add_test(tests, a_start_that_cannot_get_the_lock_changes_nothing);
    tcase_add_test(tests, it_is_saved_at_its_interval);
    tcase_add_test(tests, sigterm_saves_it);
    tcase_add_test(tests, a_killed_holder_takes_its_monitor_along_and_the_next_user_is_told);
    tcase_add_test(tests, after_a_killed_monitor_it_comes_back_as_last_saved);
    tcase_add_test(tests, a_holder_that_is_stuck_holds_nobody_past_a_timeout);
    tcase_add_test(tests, it_sleeps_when_idle_and_any_use_wakes_it);
    tcase_add_test(tests, the_end_of_its_lifetime_saves_and_stops_it);
    tcase_add_test(tests, a_holder_ends_when_its_folder_is_removed);
    tcase_add_test(tests, only_its_owner_may_open_its_socket);
    return suite;
}
