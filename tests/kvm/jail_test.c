/* Most of the jail holds for one thread and those it starts, so the order of the start matters. */
#include <fcntl.h>
#include <string.h>

#include "base/files.h"
#include "base/string_list.h"
#include "lib/sandbox/monitor.h"
#include "snapshot/manifest.h"
#include "tests/support/require.h"
#include "tests/support/suite.h"

START_TEST(the_main_vcpu_and_disk_threads_are_all_jailed)
{
    struct create_request request = {
        .cpus = 2, .memory_bytes = MEMORY_MIN, .disk_count = 1, .required_jail = THAW_JAIL_ALL};
    struct monitor monitor;
    char status[8192];
    path_t folder, path;
    REQUIRE_OK(monitor_start(&monitor, getenv("THAW_SUPPORT_DIR"), &request, 0, error));
    REQUIRE_OK(monitor_call(&monitor, REQUEST_PAUSE, DEADLINE_NEVER, error));

    uint32_t jailed = 0;
    char **threads =
        list_directory(AT_FDCWD, path_format(folder, "/proc/%d/task", monitor.helper.pid));
    for (char **thread = threads; *thread; thread++) {
        /* The builder may just have gone, and KVM's own workers run no code of ours. */
        if (read_text(path_format(path, "%s/%s/status", folder, *thread), status, sizeof status) &&
            !strstr(status, "Name:\tkvm-"))
            jailed += strstr(status, "CapPrm:\t0000000000000000\n") &&
                      !strstr(status, "Uid:\t0\t") && strstr(status, "NoNewPrivs:\t1\n") &&
                      strstr(status, "Seccomp:\t2\n");
    }
    ck_assert_uint_eq(jailed, 1 + request.cpus + request.disk_count);
    strings_free(threads);
    monitor_close(&monitor);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("jail with KVM");
    TCase *tests = tcase_create("jail with KVM");
    tcase_add_test(tests, the_main_vcpu_and_disk_threads_are_all_jailed);
    suite_add_tcase(suite, tests);
    return suite;
}
