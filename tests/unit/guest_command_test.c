/* The library's commands against guest-init's real server. */
#include <poll.h>

#include "guest-init/backlog.h"
#include "lib/guest/channel.h"
#include "tests/support/local_guest.h"

static thaw_process_event event = {.size = sizeof event};

static void next(thaw_process *process, uint32_t type)
{
    OK(thaw_process_read(process, WATCHDOG_MS, &event, &error));
    ck_assert_uint_eq(event.type, type);
}

static thaw_process *start(const char *script, uint32_t flags)
{
    thaw_exec_options options = {.size = sizeof options, .flags = flags, .argv = SHELL(script)};
    thaw_process *process;
    OK(thaw_process_start(HANDLE(guest), &options, &process, &error));
    next(process, THAW_PROCESS_STARTED);
    return process;
}

static thaw_process *attach(uint32_t pid)
{
    thaw_process *process;
    OK(thaw_process_attach(HANDLE(guest), pid, WATCHDOG_MS, &process, &error));
    next(process, THAW_PROCESS_STARTED);
    return process;
}

static void expect_output(thaw_process *process, const char *text)
{
    for (size_t left = strlen(text); left > 0; left -= event.length, text += event.length) {
        next(process, THAW_PROCESS_STDOUT);
        ck_assert_uint_le(event.length, left);
        ck_assert_mem_eq(event.data, text, event.length);
    }
}

static void say(thaw_process *process, const char *text)
{
    uint64_t written;
    OK(thaw_process_write(process, text, strlen(text), WATCHDOG_MS, &written, &error));
}

static void wait_until_gone(uint32_t pid)
{
    while (kill((pid_t)pid, 0) == 0)
        poll(NULL, 0, 1);
}

START_TEST(reports_streams_and_status)
{
    const char *const env[] = {"A=b c", NULL};
    thaw_exec_options options = {
        .argv = SHELL("echo $A $USER; pwd >&2; cat; exit 7"), .env = env, .workdir = "/usr"};
    const thaw_run_result *result = run_with(options, NULL, 0);
    ck_assert_str_eq(result->out, "b c root\n");
    ck_assert_str_eq(result->err, "/usr\n");
    ck_assert(result->end == THAW_END_EXITED && result->status == 7);
    ck_assert_str_eq(shell("ls /proc/$$/fd; :"), "0\n1\n2\n");
}
END_TEST

START_TEST(tells_endings_apart)
{
    const struct {
        thaw_exec_options options;
        uint32_t end;
        int status;
        const char *reason;
    } cases[] = {
        {{.argv = SHELL("kill -TERM $$")}, THAW_END_SIGNALED, 143, ""},
        {{.argv = SHELL("exec sleep 99"), .timeout_ms = 20}, THAW_END_TIMEOUT, 124, ""},
        {{.argv = SHELL("yes"), .max_output_bytes = 5}, THAW_END_OUTPUT_LIMIT, 137, ""},
        {{.argv = SHELL("echo 1234"), .max_output_bytes = 5}, THAW_END_EXITED, 0, ""},
        {{.argv = (const char *[]){"nonesuch", NULL}}, THAW_END_NOT_FOUND, 127, "not found"},
        {{.argv = (const char *[]){"/etc/passwd", NULL}}, THAW_END_CANNOT_RUN, 126, "denied"},
        {{.argv = SHELL(":"), .workdir = "none"}, THAW_END_CANNOT_RUN, 126, "cannot enter /tmp/"},
        {{.argv = SHELL(":"), .user = "nonesuch"}, THAW_END_CANNOT_RUN, 126, "no such user"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const thaw_run_result *result = run_with(cases[i].options, NULL, 0);
        ck_assert_uint_eq(result->end, cases[i].end);
        ck_assert_int_eq(result->status, cases[i].status);
        ck_assert_msg(strstr(result->err, cases[i].reason), "%s", result->err);
        ck_assert_uint_eq(result->out_length, cases[i].options.max_output_bytes);
    }
}
END_TEST

START_TEST(carries_large_binary_streams)
{
    size_t size = 9 * MIB + 1;
    AUTO_FREE uint8_t *data = malloc(size);
    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)(i * i >> 7);
    const thaw_run_result *result = run_with((thaw_exec_options){.argv = SHELL("cat")}, data, size);
    ck_assert(result->out_length == size && memcmp(result->out, data, size) == 0);
    result = run_with((thaw_exec_options){.argv = SHELL("head -c1")}, data, size);
    ck_assert(result->out_length == 1 && result->status == 0);
}
END_TEST

START_TEST(does_not_wait_for_children_or_lose_output)
{
    for (int i = 0; i < 100; i++)
        ck_assert_str_eq(shell("echo x"), "x\n");
    ck_assert_str_eq(shell("mkfifo go done; (cat go; seq 99999 && echo ok >done) & echo hi"),
                     "hi\n");
    ck_assert_str_eq(shell(": >go; cat done"), "ok\n");
}
END_TEST

START_TEST(kills_a_command_whose_handle_closes_on_unread_input)
{
    static char block[MIB];
    thaw_process *process = start("exec sleep 99", THAW_EXEC_STDIN);
    uint64_t written;
    while (thaw_process_write(process, block, sizeof block, 50, &written, &error) == THAW_OK)
        continue;
    ck_assert_int_eq(error.code, THAW_E_TIMEOUT);
    thaw_process_close(process);
    wait_until_gone(event.pid);
}
END_TEST

static void count_listed(void *context, const thaw_process_info *info)
{
    if (info->pid == event.pid && strcmp(info->argv[0], "sh") == 0)
        *(int *)context = info->running ? 1 : 2;
}

static int listed(void)
{
    int state = 0;
    OK(thaw_process_list(HANDLE(guest), count_listed, &state, WATCHDOG_MS, &error));
    return state;
}

static void gather_output(void *context, const thaw_process_event *output)
{
    ck_assert_int_eq(output->type, THAW_PROCESS_STDOUT);
    buffer_add(context, output->data, output->length);
}

START_TEST(a_peek_leaves_the_output_and_the_status_for_an_attach)
{
    thaw_process *process =
        start("read go; printf out; exit 3", THAW_EXEC_STDIN | THAW_EXEC_BACKGROUND);
    say(process, "go\n");
    thaw_process_close(process);
    wait_until_gone(event.pid);
    for (int i = 0; i < 2; i++) {
        AUTO_BUFFER struct buffer seen = {0};
        ck_assert_int_eq(listed(), 2);
        OK(thaw_process_peek(HANDLE(guest), event.pid, gather_output, &seen, WATCHDOG_MS, &error));
        ck_assert_str_eq(buffer_text(&seen), "out");
    }
    process = attach(event.pid);
    expect_output(process, "out");
    next(process, THAW_PROCESS_ENDED);
    ck_assert_int_eq(event.status, 3);
    thaw_process_close(process);
}
END_TEST

START_TEST(commands_have_a_utf8_locale_unless_they_name_another)
{
    ck_assert_str_eq(shell("echo $LANG"), "C.UTF-8\n");
    thaw_exec_options own = {.argv = SHELL("echo $LANG"), .env = (const char *[]){"LANG=C", NULL}};
    ck_assert_str_eq(run_with(own, NULL, 0)->out, "C\n");
}
END_TEST

START_TEST(background_output_resumes_where_the_last_reader_stopped)
{
    thaw_process *process = start("cat; exit 3", THAW_EXEC_STDIN | THAW_EXEC_BACKGROUND);
    say(process, "one");
    expect_output(process, "one");
    say(process, "two");
    thaw_process_close(process);
    ck_assert_int_eq(listed(), 1);
    process = attach(event.pid);
    expect_output(process, "two");
    say(process, "three");
    OK(thaw_process_close_stdin(process, WATCHDOG_MS, &error));
    thaw_process_close(process);
    wait_until_gone(event.pid);
    ck_assert_int_eq(listed(), 2);
    process = attach(event.pid);
    expect_output(process, "three");
    next(process, THAW_PROCESS_ENDED);
    ck_assert_int_eq(event.status, 3);
    thaw_process_close(process);
    EXPECT(THAW_E_NOT_FOUND,
           thaw_process_attach(HANDLE(guest), event.pid, WATCHDOG_MS, &process, &error));
    ck_assert_int_eq(listed(), 0);
}
END_TEST

START_TEST(a_detached_command_keeps_only_its_newest_output)
{
    thaw_process_close(start("head -c 9999999 /dev/zero; printf !", THAW_EXEC_BACKGROUND));
    wait_until_gone(event.pid);
    thaw_process *process = attach(event.pid);
    uint64_t total = 0;
    do {
        next(process, THAW_PROCESS_STDOUT);
        total += event.length;
    } while (event.data[event.length - 1] != '!');
    ck_assert_uint_ge(total, BACKLOG_KEPT_MAX - KIB);
    ck_assert_uint_le(total, BACKLOG_KEPT_MAX + GUEST_CHUNK_SIZE);
    next(process, THAW_PROCESS_ENDED);
    thaw_process_close(process);
}
END_TEST

START_TEST(a_second_attach_takes_over)
{
    thaw_process *first = start("exec sleep 99", THAW_EXEC_BACKGROUND);
    thaw_process *second = attach(event.pid);
    EXPECT(THAW_E_DISCONNECTED, thaw_process_read(first, WATCHDOG_MS, &event, &error));
    OK(thaw_process_signal(HANDLE(guest), event.pid, SIGINT, WATCHDOG_MS, &error));
    next(second, THAW_PROCESS_ENDED);
    ck_assert_int_eq(event.signal, SIGINT);
    EXPECT(THAW_E_NOT_FOUND,
           thaw_process_signal(HANDLE(guest), event.pid, SIGINT, WATCHDOG_MS, &error));
    thaw_process_close(first);
    thaw_process_close(second);
}
END_TEST

START_TEST(runs_on_a_terminal)
{
    thaw_process *process =
        start("stty -echo; stty size; read x; stty size >&2; cat", THAW_EXEC_PTY);
    expect_output(process, "24 80\r\n");
    OK(thaw_process_resize(HANDLE(guest), event.pid, 50, 132, WATCHDOG_MS, &error));
    say(process, "\n");
    expect_output(process, "50 132\r\n");
    OK(thaw_process_close_stdin(process, WATCHDOG_MS, &error));
    next(process, THAW_PROCESS_ENDED);
    ck_assert_int_eq(event.status, 0);
    thaw_process_close(process);
}
END_TEST

START_TEST(the_end_of_input_reaches_every_reader_of_a_terminal)
{
    static const struct {
        const char *script, *input, *saved;
    } cases[] = {
        {"cat >saved", "no newline", "no newline"},
        {"cat >saved; cat; cat", "line\n", "line\n"},
        {"cat >saved", "a\xc3\xa9\x7f\n", "a\n"},
        {"exec bash --norc", "echo one >saved\n", "one\n"},
        {"exec bash --norc", "echo two >saved", "two\n"},
        {"exec bash --norc", "bash --norc\nsleep 0.1; cat >saved\n", ""},
    };
    const char *const env[] = {"HISTFILE=/dev/null", NULL};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        thaw_exec_options options = {.flags = THAW_EXEC_PTY,
                                     .argv = SHELL(cases[i].script),
                                     .env = env,
                                     .timeout_ms = WATCHDOG_MS};
        const char *input = cases[i].input;
        ck_assert_msg(run_with(options, input, strlen(input))->status == 0, "case %zu", i);
        ck_assert_str_eq(shell("cat saved"), cases[i].saved);
    }
}
END_TEST

START_TEST(holds_requests_back_while_frozen)
{
    thaw_exec_options options = {.size = sizeof options, .argv = SHELL(":")};
    thaw_process *process;
    OK(agent_freeze(&guest.base, true, deadline_after_ms(WATCHDOG_MS), &error));
    OK(thaw_process_start(HANDLE(guest), &options, &process, &error));
    OK(agent_ping(&guest.base, deadline_after_ms(WATCHDOG_MS), &error));
    EXPECT(THAW_E_TIMEOUT, thaw_process_read(process, 50, &event, &error));
    OK(agent_wake(&guest.base, AGENT_WAKE_SAME, &error));
    next(process, THAW_PROCESS_STARTED);
    thaw_process_close(process);
}
END_TEST

static int32_t ask(uint32_t type, uint32_t tag)
{
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, type);
    guest_put_number(&request, tag, 1);
    return channel_call(&guest.base, &request, deadline_after_ms(WATCHDOG_MS), &error);
}

START_TEST(answers_a_later_library_clearly)
{
    EXPECT(THAW_E_UNSUPPORTED, ask(9999, TAG_PID));
    ck_assert(strstr(error.message, "too old to know request 9999"));
    EXPECT(THAW_E_UNSUPPORTED, ask(GUEST_LIST_COMMANDS, TAG_FIRST_UNKNOWN));
    EXPECT(THAW_E_UNSUPPORTED, ask(GUEST_PING, TAG_FIRST_UNKNOWN));
    OK(ask(GUEST_LIST_COMMANDS, TAG_FIRST_OPTIONAL + 99));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("guest commands");
    TCase *tests = local_guest_case();
    tcase_add_test(tests, reports_streams_and_status);
    tcase_add_test(tests, tells_endings_apart);
    tcase_add_test(tests, carries_large_binary_streams);
    tcase_add_test(tests, does_not_wait_for_children_or_lose_output);
    tcase_add_test(tests, kills_a_command_whose_handle_closes_on_unread_input);
    tcase_add_test(tests, a_peek_leaves_the_output_and_the_status_for_an_attach);
    tcase_add_test(tests, commands_have_a_utf8_locale_unless_they_name_another);
    tcase_add_test(tests, background_output_resumes_where_the_last_reader_stopped);
    tcase_add_test(tests, a_detached_command_keeps_only_its_newest_output);
    tcase_add_test(tests, a_second_attach_takes_over);
    tcase_add_test(tests, runs_on_a_terminal);
    tcase_add_test(tests, the_end_of_input_reaches_every_reader_of_a_terminal);
    tcase_add_test(tests, holds_requests_back_while_frozen);
    tcase_add_test(tests, answers_a_later_library_clearly);
    suite_add_tcase(suite, tests);
    return suite;
}
