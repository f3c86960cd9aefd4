/* How a helper is started, with clone3 and where that is refused. */
#include "tests/support/suite.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/io.h"
#include "lib/host/helper.h"
#include "tests/support/require.h"
#include "tests/support/scratch_tree.h"

#define WATCHDOG_MS 60000

/* What clone3 fails with: nothing, as in Docker, and as in older releases of Docker. */
static const int refusals[] = {0, ENOSYS, EPERM};

static char folder[SCRATCH_PATH_SIZE];

static void make_folder(void)
{
    ck_assert(scratch_tree_make(folder));
}

static void remove_folder(void)
{
    scratch_tree_remove(folder);
}

static void refuse_clone3(int number)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, number ? SECCOMP_RET_ERRNO | number : SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT_OF(steps), steps};
    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ck_assert_int_eq(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

static void write_file(const char *name, const char *text)
{
    path_t path;
    AUTO_CLOSE int fd =
        open(path_format(path, "%s/%s", folder, name), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRWXU);
    ck_assert(io_write_at(fd, text, strlen(text), 0));
}

/* Starts a helper that greets over its control socket, and then waits for that to close. */
static struct helper start_greeter(void)
{
    struct helper helper;
    char greeting[sizeof "hello"] = "";
    write_file("greeter", "#!/bin/sh\nprintf hello >&3\nread -r line <&3\n");
    REQUIRE_OK(helper_spawn(&helper, folder, "greeter", error));
    ck_assert(
        io_receive_all(helper.control, greeting, strlen("hello"), deadline_after_ms(WATCHDOG_MS)));
    ck_assert_str_eq(greeting, "hello");
    return helper;
}

static void assert_ends_with_its_socket(struct helper *helper)
{
    siginfo_t how;
    ck_assert(!helper_has_ended(helper, &how));
    close_fd(&helper->control);
    ck_assert(io_wait(helper->pidfd, POLLIN, deadline_after_ms(WATCHDOG_MS)));
    ck_assert(helper_has_ended(helper, &how) && how.si_code == CLD_EXITED);
    ck_assert_int_eq(waitpid(helper->pid, NULL, 0), helper->pid);
}

START_TEST(a_helper_starts_apart_from_its_caller)
{
    path_t path;
    char text[4096];
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    refuse_clone3(refusals[_i]);
    struct helper helper = start_greeter();

    ck_assert_int_eq(getsid(helper.pid), helper.pid);
    ck_assert(read_text(path_format(path, "/proc/%d/environ", helper.pid), text, sizeof text));
    ck_assert_str_eq(text, "");
    ck_assert(read_text(path_format(path, "/proc/%d/status", helper.pid), text, sizeof text));
    ck_assert(strstr(text, "SigBlk:\t0000000000000000\n"));
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    ck_assert(is_same_file(null, path_format(path, "/proc/%d/fd/2", helper.pid)));

    sigprocmask(SIG_SETMASK, NULL, &mask);
    ck_assert(sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGINT));
    assert_ends_with_its_socket(&helper);
}
END_TEST

START_TEST(a_missing_program_is_named_and_leaves_no_child)
{
    struct helper helper;
    refuse_clone3(refusals[_i]);
    REQUIRE_FAILURE(helper_spawn(&helper, folder, "missing", error), THAW_E_SYSTEM,
                    "missing: No such file");
    ck_assert_int_eq(helper.pidfd, -1);
    ck_assert_int_eq(waitpid(-1, NULL, WNOHANG), -1);
}
END_TEST

START_TEST(a_helper_never_runs_outside_the_cgroup_that_was_asked_for)
{
    struct helper helper;
    path_t cgroup;
    refuse_clone3(refusals[_i]);
    ck_assert_int_eq(mkdir(path_format(cgroup, "%s/plain", folder), S_IRWXU), 0);
    REQUIRE_FAILURE(helper_spawn_in(&helper, "/bin", "true", strdup(cgroup), error),
                    THAW_E_UNSUPPORTED, "in the cgroup");
    ck_assert_int_ne(access(cgroup, F_OK), 0);
    ck_assert_int_eq(waitpid(-1, NULL, WNOHANG), -1);
}
END_TEST

START_TEST(without_clone3_a_helper_joins_its_cgroup_itself)
{
    struct helper helper;
    path_t path;
    char joined[sizeof "0"];
    refuse_clone3(ENOSYS);
    write_file("cgroup.procs", "");
    REQUIRE_OK(helper_spawn_in(&helper, "/bin", "true", strdup(folder), error));
    read_text(path_format(path, "%s/cgroup.procs", folder), joined, sizeof joined);
    ck_assert_str_eq(joined, "0");
    free(helper.cgroup);
}
END_TEST

START_TEST(the_control_socket_may_have_any_number)
{
    /* The new pair takes the two numbers that are freed here. */
    int first = _i;
    int kept[] = {fcntl(first, F_DUPFD_CLOEXEC, 100), fcntl(first + 1, F_DUPFD_CLOEXEC, 100)};
    struct helper helper;
    char greeting;
    write_file("greeter", "#!/bin/sh\nprintf h >&3\n");
    close(first);
    close(first + 1);
    REQUIRE_OK(helper_spawn(&helper, folder, "greeter", error));
    bool greeted = io_receive_all(helper.control, &greeting, 1, deadline_after_ms(WATCHDOG_MS));
    dup2(kept[0], first);
    dup2(kept[1], first + 1);
    ck_assert(greeted);
    ck_assert_int_eq(helper.control, first);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("helper");
    TCase *tests = tcase_create("helper");
    tcase_add_checked_fixture(tests, make_folder, remove_folder);
    tcase_add_loop_test(tests, a_helper_starts_apart_from_its_caller, 0, COUNT_OF(refusals));
    tcase_add_loop_test(tests, a_missing_program_is_named_and_leaves_no_child, 0,
                        COUNT_OF(refusals));
    tcase_add_loop_test(tests, a_helper_never_runs_outside_the_cgroup_that_was_asked_for, 0,
                        COUNT_OF(refusals));
    tcase_add_test(tests, without_clone3_a_helper_joins_its_cgroup_itself);
    tcase_add_loop_test(tests, the_control_socket_may_have_any_number, 0, STDERR_FILENO + 1);
    suite_add_tcase(suite, tests);
    return suite;
}
