/* What a holder receives is what its client meant, though it has another directory and environment.
 */
#include <sys/socket.h>

#include "base/util.h"
#include "tests/support/suite.h"
#include "wire/holder.h"

static struct holder_inbox inbox;

static const thaw_sandbox_options *send_over(const thaw_sandbox_options *options)
{
    int ends[2];
    struct holder_message received;
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    AUTO_CLOSE int client = ends[0], holder = ends[1];
    ck_assert(holder_send(client, &(struct holder_message){HOLDER_JOIN, .options = options}, 0));
    ck_assert(holder_receive(holder, &inbox, &received, 0));
    ck_assert_uint_eq(received.type, HOLDER_JOIN);
    return received.options;
}

START_TEST(paths_and_secrets_are_those_of_the_client)
{
    thaw_mount mount = {sizeof mount, THAW_MOUNT_OVERLAY, "share", "/src"};
    thaw_secret secret = {.size = sizeof secret, .name = "KEY", .host = "example.com"};
    thaw_network_options network = {.size = sizeof network,
                                    .secrets = (const thaw_secret *const[]){&secret, NULL}};
    ck_assert_int_eq(chdir("/usr"), 0);
    setenv("KEY", "value", true);
    const thaw_sandbox_options *got =
        send_over(&(thaw_sandbox_options){.size = sizeof *got,
                                          .network = &network,
                                          .mounts = (const thaw_mount *const[]){&mount, NULL}});
    ck_assert_str_eq(got->mounts[0]->host_path, "/usr/share");
    ck_assert_str_eq(got->mounts[0]->guest_path, "/src");
    ck_assert_uint_eq(got->mounts[0]->mode, THAW_MOUNT_OVERLAY);
    ck_assert_ptr_null(got->mounts[1]);
    ck_assert_str_eq(got->network->secrets[0]->value, "value");
}
END_TEST

/* No mounts at all replace those that a sandbox has, while NULL leaves them. */
START_TEST(an_empty_list_is_not_a_missing_one)
{
    const thaw_sandbox_options *got = send_over(
        &(thaw_sandbox_options){.size = sizeof *got, .mounts = (const thaw_mount *const[]){NULL}});
    ck_assert_ptr_null(got->mounts[0]);
    ck_assert_ptr_null(got->env);
    ck_assert_ptr_null(got->network);
}
END_TEST

START_TEST(nothing_is_read_beyond_an_older_callers_struct)
{
    thaw_network_options network = {
        .size = offsetof(thaw_network_options, proxy), .dns = "192.0.2.1", .proxy = "beyond"};
    const thaw_sandbox_options *got =
        send_over(&(thaw_sandbox_options){.size = sizeof *got, .network = &network});
    ck_assert_str_eq(got->network->dns, "192.0.2.1");
    ck_assert_ptr_null(got->network->proxy);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("holder messages");
    TCase *tests = tcase_create("holder messages");
    tcase_add_test(tests, paths_and_secrets_are_those_of_the_client);
    tcase_add_test(tests, an_empty_list_is_not_a_missing_one);
    tcase_add_test(tests, nothing_is_read_beyond_an_older_callers_struct);
    suite_add_tcase(suite, tests);
    return suite;
}
