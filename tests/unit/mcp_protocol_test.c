/* The MCP server's JSON-RPC over pipes, with one tool that returns its arguments. */
#include <string.h>
#include <unistd.h>

#include "tests/support/suite.h"
#include "tools/common/command.h"
#include "tools/mcp/protocol.h"

#define WATCHDOG_SECONDS 120
#define MESSAGE_LIMIT (32 << 20)

/* To spare backslashes, messages are written with ' for ". */
#define RPC "'jsonrpc':'2.0',"
#define REQUEST(id, method, params) "{" RPC "'method':'" method "','params':" params ",'id':" id "}"
#define PING(id) REQUEST(id, "ping", "{}")
#define CALL(id, arguments) REQUEST(id, "tools/call", "{'name':'echo','arguments':" arguments "}")
#define INITIALIZE(version) REQUEST("0", "initialize", "{'protocolVersion':'" version "'}")
#define CANCEL(id) "{" RPC "'method':'notifications/cancelled','params':{'requestId':" id "}}"
#define PONG(id) "{" RPC "'id':" id ",'result':{}}"
#define ECHO(id, content) "{" RPC "'id':" id ",'result':{'content':" content ",'isError':false}}"
#define REFUSAL(id, code) "{" RPC "'id':" id ",'error':{'code':" code ","

static FILE *requests, *responses;

static void start_server(void)
{
    int input[2], output[2];
    thaw_error error;
    ck_assert(pipe(input) == 0 && pipe(output) == 0);
    ck_assert(dup2(input[0], STDIN_FILENO) >= 0 && dup2(output[1], STDOUT_FILENO) >= 0);
    requests = fdopen(input[1], "w");
    responses = fdopen(output[0], "r");
    ck_assert_int_eq(mcp_listen(json_pack("[{s:s}]", "name", "echo"), "", &error), THAW_OK);
}

static void say(const char *text)
{
    for (; *text; text++)
        fputc(*text == '\'' ? '"' : *text, requests);
    fflush(requests);
}

static void expect_start(const char *wanted)
{
    char line[BUFSIZ];
    ck_assert_ptr_nonnull(fgets(line, sizeof line, responses));
    for (char *quote = line; (quote = strchr(quote, '"'));)
        *quote = '\'';
    ck_assert_msg(strncmp(line, wanted, strlen(wanted)) == 0, "wanted %s, got %s", wanted, line);
}

static void serve_one_call(void)
{
    mcp_answer(json_incref(json_object_get(mcp_next_call(), "arguments")), false);
}

START_TEST(answers_each_request_with_its_id)
{
    static const char *const cases[][2] = {
        {"\xef\xbb\xbf" PING("1") "\r\n", PONG("1")},
        {" \r\n" PING("'a'") "\n", PONG("'a'")},
        {PING("18446744073709551616") "\n", PONG("18446744073709551616")},
        {REQUEST("2", "ping", "{'n':[-99999999999999999999,1e999]}") "\n", PONG("2")},
        {REQUEST("3", "ping", "{'text':'\xff'}") "\n", REFUSAL("3", "-32700")},
        {REQUEST("4", "ping", "{'id':9,'}\\'':NaN}") "\n", REFUSAL("4", "-32700")},
        {"{not json\n", REFUSAL("null", "-32700")},
        {"[]\n", REFUSAL("null", "-32600")},
        {PING("null") "\n", REFUSAL("null", "-32600")},
        {"{'id':5,'method':'ping'}\n", REFUSAL("5", "-32600")},
        {REQUEST("6", "ping\\u0000", "{}") "\n", REFUSAL("6", "-32601")},
        {REQUEST("7", "ping", "[]") "\n", REFUSAL("7", "-32602")},
        {REQUEST("8", "tools/list", "{'cursor':'x'}") "\n", REFUSAL("8", "-32602")},
        {REQUEST("9", "tools/list", "{'cursor':null}") "\n", "{" RPC "'id':9,'result':{'tools'"},
        {CALL("10", "[]") "\n", REFUSAL("10", "-32602")},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        say(cases[i][0]);
        expect_start(cases[i][1]);
    }
}
END_TEST

START_TEST(replaces_half_a_surrogate_pair)
{
    say(CALL("1", "{'a':'\\ud83d \\uDE00 \\ud83d\\ude00 \\\\ud83d \\ud83d'}") "\n");
    serve_one_call();
    expect_start(ECHO("1", "{'a':'\ufffd \ufffd 😀 \\\\ud83d \ufffd'}"));
}
END_TEST

START_TEST(finds_the_id_after_a_message_that_is_too_long)
{
    say("{" RPC "'method':'ping','params':{'text':'");
    fprintf(requests, "%*s", MESSAGE_LIMIT, "");
    say("'},'id':1}\n" PING("2") "\n");
    expect_start(REFUSAL("1", "-32600"));
    expect_start(PONG("2"));
}
END_TEST

START_TEST(answers_a_batch_as_a_whole)
{
    say(INITIALIZE("2025-03-26") "\n");
    expect_start("{" RPC "'id':0,'result':{'protocolVersion':'2025-03-26'");
    say("[" CALL("1", "{}") "," CALL("2", "{}") "," PING("3") "," CALL("4", "{}") "]\n");
    say("[" CANCEL("2") "]\n" PING("5") "\n");
    expect_start(PONG("5"));
    serve_one_call();
    serve_one_call();
    expect_start("[" PONG("3") "," ECHO("1", "{}") "," ECHO("4", "{}") "]\n");

    say("[" PING("6") ",7]\n");
    expect_start("[" PONG("6") "," REFUSAL("null", "-32600"));
    say("[" INITIALIZE("2025-03-26") "]\n");
    expect_start("[" REFUSAL("0", "-32600"));
}
END_TEST

START_TEST(later_revisions_have_no_batches)
{
    say(INITIALIZE("2025-06-18") "\n[" PING("1") "]\n");
    expect_start("{" RPC "'id':0,'result':{'protocolVersion':'2025-06-18'");
    expect_start(REFUSAL("null", "-32600"));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("MCP protocol");
    TCase *tests = tcase_create("pipes");
    tcase_add_checked_fixture(tests, start_server, NULL);
    tcase_set_timeout(tests, WATCHDOG_SECONDS);
    tcase_add_test(tests, answers_each_request_with_its_id);
    tcase_add_test(tests, replaces_half_a_surrogate_pair);
    tcase_add_test(tests, finds_the_id_after_a_message_that_is_too_long);
    tcase_add_test(tests, answers_a_batch_as_a_whole);
    tcase_add_test(tests, later_revisions_have_no_batches);
    suite_add_tcase(suite, tests);
    return suite;
}
