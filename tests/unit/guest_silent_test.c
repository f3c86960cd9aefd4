/* Calls whose caller has set no limit, against a guest that says nothing. */
#include "lib/guest/agent.h"
#include "lib/guest/channel.h"
#include "tests/support/fake_guest.h"
#include "tests/support/require.h"
#include "tests/support/suite.h"

static struct fake_guest guest = {FAKE_GUEST(guest), .answer_ms = 1};

START_TEST(what_guest_init_answers_itself_is_not_awaited_for_ever)
{
    thaw_process *process;
    const char *words = "did not answer";
    REQUIRE_FAILURE(thaw_process_signal(HANDLE(guest), 1, 0, THAW_FOREVER, error), THAW_E_TIMEOUT,
                    words);
    REQUIRE_FAILURE(thaw_process_resize(HANDLE(guest), 1, 1, 1, THAW_FOREVER, error),
                    THAW_E_TIMEOUT, words);
    REQUIRE_FAILURE(thaw_process_list(HANDLE(guest), NULL, NULL, THAW_FOREVER, error),
                    THAW_E_TIMEOUT, words);
    REQUIRE_FAILURE(thaw_process_attach(HANDLE(guest), 1, THAW_FOREVER, &process, error),
                    THAW_E_TIMEOUT, words);
    REQUIRE_FAILURE(thaw_eval_forget(HANDLE(guest), NULL, THAW_FOREVER, error), THAW_E_TIMEOUT,
                    words);
    REQUIRE_FAILURE(agent_ping(&guest.base, DEADLINE_NEVER, error), THAW_E_TIMEOUT, words);
    ck_assert_int_eq(guest.base.references, 0);
}
END_TEST

START_TEST(a_commands_timeout_ends_the_wait_of_its_writer)
{
    static const char input[64 * KIB];
    thaw_exec_options options = {
        .size = sizeof options,
        .flags = THAW_EXEC_STDIN,
        .argv = (const char *const[]){"cat", NULL},
        .timeout_ms = 1,
    };
    thaw_process *process;
    thaw_error failure;
    uint64_t written;
    REQUIRE_OK(thaw_process_start(HANDLE(guest), &options, &process, error));
    while (thaw_process_write(process, input, sizeof input, THAW_FOREVER, &written, &failure) ==
           THAW_OK)
        continue;
    ck_assert_int_eq(failure.code, THAW_E_DISCONNECTED);
    REQUIRE_FAILURE(thaw_process_close_stdin(process, THAW_FOREVER, error), THAW_E_DISCONNECTED,
                    "timed out");
    thaw_process_close(process);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("silent guest");
    TCase *tests = tcase_create("library");
    tcase_add_test(tests, what_guest_init_answers_itself_is_not_awaited_for_ever);
    tcase_add_test(tests, a_commands_timeout_ends_the_wait_of_its_writer);
    suite_add_tcase(suite, tests);
    return suite;
}
