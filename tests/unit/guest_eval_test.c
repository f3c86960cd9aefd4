/* The library's cells against guest-init's real server and worker, in the host's Python. */
#include "tests/support/local_guest.h"

static thaw_eval_event event = {.size = sizeof event};
static char transcript[4 * KIB];

static thaw_eval *begin(thaw_eval_options options)
{
    thaw_eval *eval;
    options.size = sizeof options;
    OK(thaw_eval_start(HANDLE(guest), &options, &eval, &error));
    return eval;
}

/* Output as it is, forms as [mime:text], an exception as {name:message}, and last the end. */
static const char *finish(thaw_eval *eval)
{
    FILE *text = fmemopen(transcript, sizeof transcript, "w");
    do {
        OK(thaw_eval_read(eval, WATCHDOG_MS, &event, &error));
        int length = (int)event.length;
        if (event.mime)
            fprintf(text, "[%s:%.*s]", event.mime, length, event.data);
        else if (event.name)
            fprintf(text, "{%s:%s}", event.name, event.message);
        else
            fprintf(text, "%.*s", length, event.data);
    } while (event.type != THAW_EVAL_ENDED);
    fprintf(text, "=%u", event.end);
    fclose(text);
    thaw_eval_close(eval);
    return transcript;
}

#define CELL(...) finish(begin((thaw_eval_options){.code = __VA_ARGS__}))

static thaw_eval *begin_running(const char *code, uint64_t timeout_ms)
{
    thaw_eval *eval = begin((thaw_eval_options){.code = code, .timeout_ms = timeout_ms});
    OK(thaw_eval_read(eval, WATCHDOG_MS, &event, &error));
    ck_assert_uint_eq(event.type, THAW_EVAL_STDOUT);
    return eval;
}

START_TEST(keeps_variables_and_returns_everything)
{
    shell("echo 'raise SystemExit' >ast.py; echo 'n = 5' >mine.py");
    ck_assert_str_eq(CELL("import os, mine\nx = 6\nos.system('echo child')\nprint('é', end='')"),
                     "child\né=1");
    ck_assert_str_eq(CELL("x * 7 + mine.n"), "[text/plain:47]=1");
    ck_assert_uint_eq(event.cell, 2);
    ck_assert_str_eq(CELL("x", .context = "other"), "{NameError:name 'x' is not defined}=2");
    ck_assert_str_eq(CELL("exit(3)"), "{SystemExit:3}=2");
    ck_assert_str_eq(CELL("import asyncio\nawait asyncio.sleep(0, x)"), "[text/plain:6]=1");
    ck_assert_str_eq(CELL("os.environ['K']", .env = (const char *[]){"K=v", NULL}),
                     "[text/plain:'v']=1");
    ck_assert_str_eq(CELL("'K' in os.environ"), "[text/plain:False]=1");
    ck_assert_str_eq(CELL("if os.fork(): os.wait()"), "=1");
    ck_assert_str_eq(CELL("class R:\n __repr__ = lambda s: 'r'\n _repr_html_ = lambda s: '<b>'\n"
                          " _repr_png_ = lambda s: 1 / 0\ndisplay(R())"),
                     "[text/plain:r][text/html:<b>]=1");
}
END_TEST

START_TEST(takes_cells_as_they_are_pasted)
{
    ck_assert_str_eq(CELL("\xef\xbb\xbfx = 1\r\nx\r\n"), "[text/plain:1]=1");
    ck_assert_str_eq(CELL("\n# note\n    if x:\r\n        x = 2\n\n    x\n  "), "[text/plain:2]=1");
    ck_assert_str_eq(CELL("\tx = '''a\nb'''\n\tx"), "[text/plain:'a\\nb']=1");
    ck_assert_str_eq(CELL("  # note\nx = '''a\n  b'''\nx"), "[text/plain:'a\\n  b']=1");
}
END_TEST

START_TEST(a_closed_stream_is_open_again_in_the_next_cell)
{
    CELL("import sys; sys.stdout.close(); exit()");
    ck_assert_str_eq(CELL("print(repr(sys.stdin.read()), 'é')"), "'' é\n=1");
    CELL("with open('log', 'w') as sys.stdout: pass");
    ck_assert_str_eq(CELL("print(sys.stdout is sys.__stdout__)"), "True\n=1");
}
END_TEST

START_TEST(a_traceback_shows_only_the_cells)
{
    /* Not a plain call, which only some versions of Python underline. */
    CELL("class Bad:\n    def __bool__(self):\n        raise ValueError('bad')\nbad = Bad()");
    thaw_eval *eval = begin((thaw_eval_options){.code = "not bad"});
    OK(thaw_eval_read(eval, WATCHDOG_MS, &event, &error));
    ck_assert_str_eq((const char *)event.data,
                     "Traceback (most recent call last):\n"
                     "  File \"<cell 2>\", line 1, in <module>\n    not bad\n"
                     "  File \"<cell 1>\", line 3, in __bool__\n    raise ValueError('bad')\n"
                     "ValueError: bad\n");
    finish(eval);
    ck_assert(strstr(CELL("1 +"), "{SyntaxError:"));
}
END_TEST

START_TEST(carries_a_large_value)
{
    thaw_eval *eval = begin((thaw_eval_options){.code = "'x' * 9_000_000"});
    OK(thaw_eval_read(eval, WATCHDOG_MS, &event, &error));
    ck_assert(event.type == THAW_EVAL_VALUE && event.length == 9000002);
    ck_assert_str_eq(finish(eval), "=1");
}
END_TEST

START_TEST(an_interrupt_keeps_the_variables)
{
    static const char spin[] = "x = 1; print(); import time; time.sleep(99)";
    thaw_eval *running = begin_running(spin, 0);
    ck_assert_str_eq(CELL("x = 2", .timeout_ms = 20), "=4");
    thaw_eval *queued = begin((thaw_eval_options){.code = "x"});
    OK(thaw_eval_interrupt(running, &error));
    ck_assert_str_eq(finish(running), "{KeyboardInterrupt:}=3");
    ck_assert_str_eq(finish(queued), "[text/plain:1]=1");
    ck_assert_str_eq(CELL("while True: pass", .timeout_ms = 200), "{KeyboardInterrupt:}=4");
    running = begin_running("import os; os.system('echo; exec sleep 99');None", 0);
    OK(thaw_eval_interrupt(running, &error));
    ck_assert_str_eq(finish(running), "=3");
    thaw_eval_close(begin_running(spin, 0));
    ck_assert_str_eq(CELL("x"), "[text/plain:1]=1");
}
END_TEST

START_TEST(a_crash_is_reported_and_mended)
{
    ck_assert_str_eq(CELL("import os; print('last'); os._exit(9)"),
                     "last\nthe interpreter exited with status 9=5");
    ck_assert_str_eq(CELL("import os; open('pid', 'w').write(str(os.getpid())); x = 1"), "=1");
    ck_assert_uint_eq(event.cell, 1);
    shell("p=$(cat pid); kill -9 $p; while kill -0 $p; do sleep 0.01; done");
    ck_assert_str_eq(CELL("'x' in dir()"),
                     "thaw: the interpreter was restarted; its variables are gone\n"
                     "[text/plain:False]=1");
    thaw_eval *running = begin_running("print(); import time; time.sleep(99)", 0);
    OK(thaw_eval_forget(HANDLE(guest), NULL, WATCHDOG_MS, &error));
    ck_assert_str_eq(finish(running), "the interpreter was ended on request=5");
}
END_TEST

START_TEST(only_a_clone_is_reseeded)
{
    static const char first_draw[] = "[text/plain:0.13436424411240122]=1";
    OK(agent_warm_up(&guest.base, deadline_after_ms(WATCHDOG_MS), &error));
    CELL("import random; random.seed(1)");
    ck_assert_uint_eq(event.cell, 1);
    OK(agent_wake(&guest.base, AGENT_WAKE_SAME, &error));
    ck_assert_str_eq(CELL("random.random()"), first_draw);
    CELL("random.seed(1)");
    OK(agent_wake(&guest.base, AGENT_WAKE_CLONE, &error));
    OK(agent_wake(&guest.base, AGENT_WAKE_SAME, &error));
    ck_assert_str_ne(CELL("random.random()"), first_draw);
}
END_TEST

START_TEST(says_when_there_is_no_python)
{
    guest.defaults.env = (char *[]){"PATH=/nowhere", NULL};
    OK(agent_warm_up(&guest.base, deadline_after_ms(WATCHDOG_MS), &error));
    thaw_eval *eval = begin((thaw_eval_options){.code = "1"});
    EXPECT(THAW_E_NOT_FOUND, thaw_eval_read(eval, WATCHDOG_MS, &event, &error));
    ck_assert_str_eq(error.message, "cannot start Python: python3: command not found");
    thaw_eval_close(eval);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("guest cells");
    TCase *tests = local_guest_case();
    tcase_add_test(tests, keeps_variables_and_returns_everything);
    tcase_add_test(tests, takes_cells_as_they_are_pasted);
    tcase_add_test(tests, a_closed_stream_is_open_again_in_the_next_cell);
    tcase_add_test(tests, a_traceback_shows_only_the_cells);
    tcase_add_test(tests, carries_a_large_value);
    tcase_add_test(tests, an_interrupt_keeps_the_variables);
    tcase_add_test(tests, a_crash_is_reported_and_mended);
    tcase_add_test(tests, only_a_clone_is_reseeded);
    tcase_add_test(tests, says_when_there_is_no_python);
    suite_add_tcase(suite, tests);
    return suite;
}
