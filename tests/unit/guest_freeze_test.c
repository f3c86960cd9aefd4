/* guest-init's wait for the freezer, on a plain file, which never announces a change. */
#include <poll.h>

#include "base/io.h"
#include "guest-init/cgroup.h"
#include "tests/support/suite.h"
#include "tests/support/volumes.h"

#define THAWED "populated 1\nfrozen 0\n"

static int events;
static int pauses;

/* Replaces the C library's. The tasks freeze during the third pause, if `events` is set. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
    (void)count, (void)mask;
    ck_assert(timeout->tv_sec == 0 && timeout->tv_nsec < NS_PER_SECOND);
    if (++pauses <= 3)
        ck_assert_int_lt(timeout->tv_nsec, NS_PER_MS / 2);
    if (pauses == 3 && fds->fd == events)
        ck_assert(io_write_at(events, "1", 1, sizeof THAWED - sizeof "0\n"));
    return 0;
}

START_TEST(a_freeze_is_seen_soon_though_it_is_not_announced)
{
    events = file_holding(THAWED, sizeof THAWED - 1);
    ck_assert(cgroup_await_frozen(events));
    ck_assert_int_eq(pauses, 3);
}
END_TEST

START_TEST(a_task_that_never_freezes_does_not_hold_it_up_for_ever)
{
    ck_assert(!cgroup_await_frozen(file_holding(THAWED, sizeof THAWED - 1)));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("freeze");
    TCase *tests = tcase_create("freeze");
    tcase_add_test(tests, a_freeze_is_seen_soon_though_it_is_not_announced);
    tcase_add_test(tests, a_task_that_never_freezes_does_not_hold_it_up_for_ever);
    suite_add_tcase(suite, tests);
    return suite;
}
