/* What a child of fork has of its parent's sandboxes: nothing that it could use, harm or keep. */
#include "tests/support/probe_client.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/io.h"
#include "base/string_list.h"

#define LISTENED_PORT 5000

static void await_success(pid_t child)
{
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

static bool holds_a_file_of_the_library(void)
{
    static const char *const signs[] = {"pidfd",  "eventpoll", "eventfd", "memfd:thaw",
                                        ".layer", "(deleted)", "/lock",   "/log"};
    path_t path;
    path_t target;
    bool found = false;
    char **names = list_directory(AT_FDCWD, "/proc/self/fd");
    for (size_t i = 0; names[i]; i++) {
        int fd = (int)strtol(names[i], NULL, 0);
        ssize_t length = readlink(path_format(path, "/proc/self/fd/%d", fd), target, PATH_MAX - 1);
        target[MAX(length, 0)] = '\0';
        bool is_of_test = fd <= STDERR_FILENO || strstr(target, "/check_");
        for (size_t j = 0; j < COUNT_OF(signs) && !is_of_test; j++)
            found |= strstr(target, signs[j]) != NULL;
    }
    strings_free(names);
    return found;
}

START_TEST(a_child_can_only_free_the_handles_that_it_inherits)
{
    probe_store_snapshot("start", 1);
    await_no_children();
    path_t log;
    thaw_audit_options audit = {.size = sizeof audit,
                                .path = path_format(log, "%s", in_store("log"))};
    thaw_sandbox_options options = {.size = sizeof options, .from = "start"};
    thaw_pool *pool = NULL;
    thaw_sandbox *sandbox = NULL;
    thaw_listener *listener = NULL;
    assert_ok(thaw_pool_create(store, &options, 1, &pool, &error));
    options.audit = &audit;
    assert_ok(thaw_sandbox_create(store, &options, &sandbox, &error));
    assert_ok(thaw_sandbox_save(sandbox, "box", PATIENCE_MS, &error));
    assert_ok(thaw_vsock_listen(sandbox, LISTENED_PORT, &listener, &error));
    AUTO_CLOSE int stream = probe_connect(sandbox, PROBE_PORT);

    pid_t child = fork();
    if (child == 0) {
        int32_t fd;
        thaw_sandbox *taken;
        struct probe_reply reply;
        ck_assert(!holds_a_file_of_the_library());
        assert_fails(thaw_sandbox_check(sandbox, &error), THAW_E_INVALID, "forked");
        assert_fails(thaw_sandbox_save(sandbox, NULL, 0, &error), THAW_E_INVALID, "forked");
        assert_fails(thaw_vsock_connect(sandbox, PROBE_PORT, 0, &fd, &error), THAW_E_INVALID,
                     "forked");
        assert_fails(thaw_listener_accept(listener, 0, &fd, &error), THAW_E_INVALID, "forked");
        assert_fails(thaw_pool_take(pool, NULL, &taken, &error), THAW_E_INVALID, "forked");
        thaw_listener_close(listener);
        thaw_sandbox_destroy(sandbox);
        thaw_pool_destroy(pool);
        /* A raw stream is the program's own. */
        ck_assert(probe_exchange(stream, (struct probe_request){.operation = PROBE_WRITE}, &reply));
        _exit(EXIT_SUCCESS);
    }
    await_success(child);

    int32_t called = -1;
    ck_assert_uint_eq(probe_counter(sandbox), 2);
    assert_fails(thaw_store_remove(store, "box", 0, &error), THAW_E_TIMEOUT, "in use");
    probe_ask(sandbox, PROBE_CALL, LISTENED_PORT, 0);
    assert_ok(thaw_listener_accept(listener, PATIENCE_MS, &called, &error));
    close(called);
    ck_assert_uint_eq(thaw_pool_ready(pool), 1);
    thaw_listener_close(listener);
    thaw_sandbox_destroy(sandbox);
    thaw_pool_destroy(pool);
}
END_TEST

START_TEST(a_child_starts_sandboxes_of_its_own_from_the_same_store)
{
    probe_store_snapshot("start", 1);
    await_no_children();
    thaw_sandbox *parents = probe_restore("start");
    pid_t child = fork();
    if (child == 0)
        _exit(probe_counter(probe_restore("start")) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    await_success(child);
    thaw_sandbox_destroy(parents);
}
END_TEST

START_TEST(a_killed_program_leaves_no_monitor_and_no_lock_with_its_worker)
{
    int ends[2];
    struct {
        pid_t worker, monitor;
    } ids;
    ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    ck_assert_int_eq(pipe2(ends, O_CLOEXEC), 0);
    pid_t program = fork();
    if (program == 0) {
        thaw_sandbox *sandbox = probe_boot(1, 0);
        assert_ok(thaw_sandbox_save(sandbox, "box", PATIENCE_MS, &error));
        ids.monitor = usage_of(sandbox).monitor_pid;
        if (fork() == 0) {
            ids.worker = getpid();
            ck_assert(write(ends[1], &ids, sizeof ids) == sizeof ids);
        }
        for (;;)
            pause();
    }
    close(ends[1]);
    ck_assert_int_eq(read(ends[0], &ids, sizeof ids), sizeof ids);
    AUTO_CLOSE int monitor = (int)syscall(SYS_pidfd_open, ids.monitor, 0);
    ck_assert_int_eq(kill(program, SIGKILL), 0);
    ck_assert_int_eq(waitpid(program, NULL, 0), program);

    bool monitor_ended = io_wait(monitor, POLLIN, deadline_after_ms(PATIENCE_MS));
    int32_t removal = thaw_store_remove(store, "box", 0, &error);
    ck_assert_int_eq(kill(ids.worker, SIGKILL), 0);
    while (wait(NULL) > 0)
        continue;
    ck_assert(monitor_ended);
    assert_ok(removal);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("forked child", &tests);
    tcase_add_test(tests, a_child_can_only_free_the_handles_that_it_inherits);
    tcase_add_test(tests, a_child_starts_sandboxes_of_its_own_from_the_same_store);
    tcase_add_test(tests, a_killed_program_leaves_no_monitor_and_no_lock_with_its_worker);
    return suite;
}
