/* The library against a guest that sends garbage, floods it or says nothing. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/guest/agent.h"
#include "lib/guest/grace_period.h"
#include "tests/support/fake_guest.h"
#include "tests/support/scratch_tree.h"
#include "tests/support/suite.h"
#include "wire/guest_tree.h"

#define WATCHDOG_SECONDS 60

static struct fake_guest guest = {FAKE_GUEST(guest)};
static thaw_error error;
static const char *const any_command[] = {"true", NULL};

static void say_number(uint32_t type, uint32_t tag, uint64_t number)
{
    guest_begin(&guest.script, type);
    guest_put_number(&guest.script, tag, number);
}

static void say_plain(uint32_t type, const char *text)
{
    guest_begin(&guest.script, type);
    guest_put_plain(&guest.script, text, strlen(text));
}

static void say_entry(const char *name, mode_t type, uint32_t tag, const char *text)
{
    say_number(GUEST_ENTRY, TAG_MODE, type | 0755);
    guest_put_text(&guest.script, TAG_NAME, name);
    guest_put_text(&guest.script, tag, text);
}

static void say_file(const char *name)
{
    say_entry(name, S_IFREG, 0, NULL);
    say_plain(GUEST_DATA, "planted");
    guest_begin(&guest.script, GUEST_END_OF_DATA);
}

static int32_t run(thaw_exec_options options, thaw_run_result *result)
{
    options.size = sizeof options;
    options.argv = any_command;
    *result = (thaw_run_result){.size = sizeof *result};
    int32_t status = thaw_sandbox_run(HANDLE(guest), &options, NULL, 0, result, &error);
    thaw_free(result->out);
    thaw_free(result->err);
    buffer_free(&guest.script);
    ck_assert_int_eq(guest.base.references, 0);
    return status;
}

START_TEST(nonsense_fails_the_call)
{
    thaw_run_result result;
    buffer_add(&guest.script, "GET / HTTP/1.1\r\n", 16);
    ck_assert_int_eq(run((thaw_exec_options){0}, &result), THAW_E_PROTOCOL);
    say_plain(GUEST_STDOUT, "before the start");
    ck_assert_int_eq(run((thaw_exec_options){0}, &result), THAW_E_PROTOCOL);
    say_number(GUEST_STARTED, TAG_PID, 1);
    say_plain(GUEST_STDOUT, "");
    ck_assert_int_eq(run((thaw_exec_options){0}, &result), THAW_E_PROTOCOL);
    say_number(GUEST_ENDED, TAG_END, 99);
    ck_assert_int_eq(run((thaw_exec_options){0}, &result), THAW_E_PROTOCOL);
    say_number(GUEST_ERROR, TAG_ERRNO, ETIMEDOUT);
    guest_put_text(&guest.script, TAG_MESSAGE, "\033[2Jtwo\nlines");
    ck_assert_int_eq(run((thaw_exec_options){0}, &result), THAW_E_SYSTEM);
    ck_assert_str_eq(error.message, "?[2Jtwo?lines");
    guest.hang_up = true;
    ck_assert_int_eq(run((thaw_exec_options){0}, &result), THAW_E_DISCONNECTED);
}
END_TEST

START_TEST(limits_hold_without_the_guest)
{
    thaw_run_result result;
    say_number(GUEST_STARTED, TAG_PID, 1);
    say_plain(GUEST_STDOUT, "12345");
    say_plain(GUEST_STDERR, "67890");
    ck_assert_int_eq(run((thaw_exec_options){.max_output_bytes = 7}, &result), THAW_OK);
    ck_assert(result.end == THAW_END_OUTPUT_LIMIT && result.err_length == 2);
    ck_assert_int_eq(run((thaw_exec_options){.timeout_ms = 1}, &result), THAW_OK);
    ck_assert(result.end == THAW_END_TIMEOUT && result.status == 124);
    ck_assert_int_eq(agent_ping(&guest.base, deadline_after_ms(1), &error), THAW_E_TIMEOUT);
}
END_TEST

enum manner {
    SILENT,
    TRICKLE,
    FLOOD,
    MANNERS
};

/* As a caller that polls would. */
START_TEST(the_grace_period_ends_whatever_the_guest_does)
{
    static const char block[GUEST_CHUNK_SIZE];
    AUTO_BUFFER struct buffer frames = {0};
    AUTO_CHANNEL struct channel channel;
    struct grace_period grace;
    struct guest_frame frame;
    guest_begin(&frames, GUEST_EXEC);
    ck_assert_int_eq(channel_open(&channel, &guest.base, FOR_CALL, &frames, 0, &error), THAW_OK);
    buffer_free(&frames);
    grace_start(&grace, 1, _i == FLOOD ? WATCHDOG_SECONDS * MS_PER_SECOND : 50);
    while (!grace.exhausted) {
        if (grace_read(&grace, &channel, 0, &frame, &error) == THAW_OK)
            continue;
        if (_i != FLOOD)
            poll(NULL, 0, _i == SILENT ? (int)grace_poll_ms(&grace) : 5);
        if (_i != SILENT) {
            guest_begin(&frames, GUEST_STDOUT);
            guest_put_plain(&frames, block, _i == FLOOD ? sizeof block : 1);
            guest_flush(guest.peer, &frames);
        }
    }
    ck_assert_int_eq(error.code, THAW_E_TIMEOUT);
}
END_TEST

START_TEST(a_slow_reader_loses_nothing_to_the_grace_period)
{
    AUTO_BUFFER struct buffer request = {0};
    AUTO_CHANNEL struct channel channel;
    struct grace_period grace;
    struct guest_frame frame;
    for (int i = 0; i < 5; i++)
        say_plain(GUEST_STDOUT, "late");
    guest_begin(&request, GUEST_EXEC);
    ck_assert_int_eq(channel_open(&channel, &guest.base, FOR_CALL, &request, 0, &error), THAW_OK);
    grace_start(&grace, 1, 1);
    for (int i = 0; i < 5; i++) {
        poll(NULL, 0, 10);
        ck_assert_int_eq(grace_read(&grace, &channel, 0, &frame, &error), THAW_OK);
    }
}
END_TEST

static void attack(int number)
{
    say_entry("../victim", S_IFDIR, 0, NULL);
    switch (number) {
    case 0:
        say_file("../victim/file");
        break;
    case 1:
        say_entry("..", S_IFDIR, 0, NULL);
        say_file("victim");
        break;
    case 2:
        say_entry("link", S_IFLNK, TAG_TARGET, "../victim");
        say_entry("link", S_IFDIR, 0, NULL);
        say_file("file");
        break;
    case 3:
        say_entry("link", S_IFLNK, TAG_TARGET, "../victim/file");
        say_file("link");
        break;
    case 4:
        say_entry("hard", S_IFREG, TAG_PATH, "/../victim/file");
        break;
    case 5:
        say_entry("link", S_IFLNK, TAG_TARGET, "../victim");
        say_entry("hard", S_IFREG, TAG_PATH, "/link/file");
        break;
    case 6:
        say_entry("device", S_IFBLK, 0, NULL);
        break;
    default:
        for (int i = 0; i <= TREE_DEPTH_MAX; i++)
            say_entry("d", S_IFDIR, 0, NULL);
    }
    guest_begin(&guest.script, GUEST_END_OF_DATA);
    guest_begin(&guest.script, GUEST_OK);
}

START_TEST(copying_out_stays_in_the_destination)
{
    static const int32_t outcomes[] = {THAW_E_PROTOCOL, THAW_E_PROTOCOL, THAW_E_INVALID,
                                       THAW_OK,         THAW_E_PROTOCOL, THAW_E_INVALID,
                                       THAW_E_PROTOCOL, THAW_E_INVALID};
    char folder[SCRATCH_PATH_SIZE];
    struct stat info;
    ck_assert(scratch_tree_make(folder) && chdir(folder) == 0 && mkdir("victim", 0700) == 0);
    ck_assert(mknod("victim/file", S_IFREG | 0600, 0) == 0);
    attack(_i);
    ck_assert_int_eq(thaw_copy_out(HANDLE(guest), "/tree", "out", NULL, &error), outcomes[_i]);
    ck_assert(stat("victim/file", &info) == 0 && info.st_size == 0 && info.st_nlink == 1);
    ck_assert(info.st_mode == (S_IFREG | 0600));
    ck_assert(unlink("victim/file") == 0 && rmdir("victim") == 0);
    scratch_tree_remove("out");
    ck_assert(rmdir(folder) == 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("hostile guest");
    TCase *tests = tcase_create("library");
    tcase_set_timeout(tests, WATCHDOG_SECONDS);
    tcase_add_test(tests, nonsense_fails_the_call);
    tcase_add_test(tests, limits_hold_without_the_guest);
    tcase_add_loop_test(tests, the_grace_period_ends_whatever_the_guest_does, 0, MANNERS);
    tcase_add_test(tests, a_slow_reader_loses_nothing_to_the_grace_period);
    tcase_add_loop_test(tests, copying_out_stays_in_the_destination, 0, 8);
    suite_add_tcase(suite, tests);
    return suite;
}
