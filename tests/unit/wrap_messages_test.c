/* What `thaw wrap` sends on, logs and refuses. */
#include "tools/cli/wrap_messages.h"

#include "base/memory.h"
#include "base/util.h"
#include "tests/support/suite.h"
#include "tools/common/json_text.h"

/* The tests write ' for ". */
#define CALL(params) "{'id':1,'method':'tools/call','params':{" params "}}"
#define ANSWER "{'jsonrpc':'2.0','id':1,'result':{}}"

static struct buffer to_server, to_client, to_log, calls;
static struct wrap_messages messages;

static void note_call(void *context, const char *tool, const char *arguments)
{
    buffer_print(context, "%s %s\n", tool, arguments ?: "-");
}

static void set_up(void)
{
    messages = (struct wrap_messages){.to_server = &to_server,
                                      .to_client = &to_client,
                                      .to_log = &to_log,
                                      .on_tool_call = note_call,
                                      .context = &calls};
}

static char *swap_quotes(char *text, char from, char to)
{
    for (char *quote = text; (quote = strchr(quote, from));)
        *quote = to;
    return text;
}

static const char *text_of(struct buffer *buffer)
{
    return swap_quotes((char *)buffer_text(buffer), '"', '\'');
}

/* Byte by byte, the worst way for a pipe to cut it. */
static void feed(typeof(wrap_from_client) take, const char *text)
{
    AUTO_FREE char *json = swap_quotes(allocated(strdup(text)), '\'', '"');
    for (const char *next = json; *next; next++)
        take(&messages, next, 1);
}

static const struct {
    const char *line;
    const char *sent; /* if it differs */
    const char *logged;
} accepted[] = {
    {CALL("'name':'a','arguments':{'x':[0.1,1.0,123456789012345678901],'y':'\\u0000é'}"), NULL,
     "a {'x':[0.1,1.0,123456789012345678901],'y':'\\u0000é'}\n"},
    {CALL("'name':'a','arguments':{'x':0.30000000000000004}"), NULL,
     "a {'x':0.30000000000000004}\n"},
    {"[" CALL("'name':'a'") ",{'method':'ping'},{'method':'tools/call','params':{'name':'b'}}]",
     NULL, "a -\nb -\n"},
    {"\xef\xbb\xbf {'id':1, 'method':'tools\\/c\\u0061ll', 'params':{'name':'a'}}\r",
     CALL("'name':'a'"), "a -\n"},
    {CALL("'name':'seen first','name':'a'"), CALL("'name':'a'"), "a -\n"},
    {"{'method':'tools/call','method':'ping'}", "{'method':'ping'}", ""},
    /* To Python, a carriage return ends a line. */
    {"{'x':\r" CALL("'name':'a'") "\r}", "{'x':" CALL("'name':'a'") "}", ""},
    {"{'id':7,'result':{'roots':[]}}", NULL, ""},
};

START_TEST(the_log_has_what_the_server_is_sent)
{
    feed(wrap_from_client, "\n \r\n");
    feed(wrap_from_client, accepted[_i].line);
    wrap_from_client(&messages, "", 0);
    AUTO_FREE char *sent = formatted("%s\n", accepted[_i].sent ?: accepted[_i].line);
    ck_assert_str_eq(text_of(&to_server), sent);
    ck_assert_str_eq(text_of(&calls), accepted[_i].logged);
    ck_assert_uint_eq(to_client.length + to_log.length, 0);
}

static const char *const refused[][2] = {
    {"hello", "{'jsonrpc':'2.0','id':null,'error':{'code':-32700"},
    {CALL("'name':'a','arguments':{'x':NaN}"), "{'jsonrpc':'2.0','id':1,'error':{'code':-32700"},
    {"{'id':1,'Method':'tools/call','method':'ping'}", "keys for another"},
    {CALL("'name':'a','argumentſ':{}"), "keys for another"},
    {CALL("'name':'a\\u0000b'"), "name as text"},
    {CALL("'name':['a']"), "name as text"},
    {"{'id':1,'method':['tools/call']}", "not JSON-RPC"},
    {"[" CALL("'name':'a'") ",[" CALL("'name':'b'") "]]", "[{'jsonrpc':'2.0','id':1,'error'"},
};

START_TEST(what_cannot_be_logged_is_not_sent)
{
    feed(wrap_from_client, refused[_i][0]);
    feed(wrap_from_client, "\n");
    ck_assert_uint_eq(to_server.length + calls.length, 0);
    ck_assert_msg(strstr(text_of(&to_client), refused[_i][1]), "%s", text_of(&to_client));
    ck_assert(starts_with(text_of(&to_log), "thaw: refused a message of the client: "));
    ck_assert(!wrap_awaits_answer(&messages));
}

START_TEST(a_server_is_told_that_its_answer_was_refused)
{
    feed(wrap_from_client, "{'id':7,'result':{'x':NaN}}\n");
    ck_assert(starts_with(text_of(&to_server), "{'jsonrpc':'2.0','id':7,'error'"));
    ck_assert_uint_eq(to_client.length, 0);
}

START_TEST(only_the_protocol_reaches_the_client)
{
    const char *noise = "Listening\n[INFO] up\n{'level':30,'m':{'jsonrpc':1}}\n[]\n42\n";
    feed(wrap_from_server, noise);
    feed(wrap_from_server, "\n " ANSWER "\r\n[" ANSWER "]");
    wrap_from_server(&messages, "", 0);
    ck_assert_str_eq(text_of(&to_log), noise);
    ck_assert_str_eq(text_of(&to_client), " " ANSWER "\r\n[" ANSWER "]\n");
}

START_TEST(a_request_is_awaited_until_it_is_answered_or_cancelled)
{
    feed(wrap_from_client, "[{'id':1,'method':'ping'},{'id':'1','method':'ping'}]\n");
    feed(wrap_from_server, "{'jsonrpc':'2.0','id':'1','method':'ping'}\n" ANSWER "\n");
    ck_assert(wrap_awaits_answer(&messages));
    feed(wrap_from_client, "{'method':'notifications/cancelled','params':{'requestId':'1'}}\n");
    ck_assert(!wrap_awaits_answer(&messages));
}

START_TEST(a_message_over_the_limit_becomes_an_error_for_its_request)
{
    __auto_type take = _i ? wrap_from_server : wrap_from_client;
    static char filling[MIB];
    memset(filling, 'x', sizeof filling);
    feed(take, _i ? "{'result':{'x':'" : "{'method':'tools/call','params':{'x':'");
    for (size_t length = 0; length < WRAP_MESSAGE_MAX; length += sizeof filling)
        take(&messages, filling, sizeof filling);
    feed(take, "'},'jsonrpc':'2.0','id':5}\n");
    ck_assert(starts_with(text_of(&to_client), "{'jsonrpc':'2.0','id':5,'error'"));
    ck_assert_ptr_nonnull(strstr(text_of(&to_client), "above 64 MiB"));
    feed(take, ANSWER "\n");
    ck_assert_ptr_nonnull(strstr(text_of(_i ? &to_client : &to_server), ANSWER));
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("wrap_messages");
    TCase *all = tcase_create("all");
    tcase_set_timeout(all, 120);
    tcase_add_checked_fixture(all, set_up, NULL);
    tcase_add_loop_test(all, the_log_has_what_the_server_is_sent, 0, COUNT_OF(accepted));
    tcase_add_loop_test(all, what_cannot_be_logged_is_not_sent, 0, COUNT_OF(refused));
    tcase_add_test(all, a_server_is_told_that_its_answer_was_refused);
    tcase_add_test(all, only_the_protocol_reaches_the_client);
    tcase_add_test(all, a_request_is_awaited_until_it_is_answered_or_cancelled);
    tcase_add_loop_test(all, a_message_over_the_limit_becomes_an_error_for_its_request, 0, 2);
    suite_add_tcase(suite, all);
    return suite;
}
