/* Which upstream proxy a sandbox gets from its options and the environment, and what is stored. */
#include "base/string_list.h"
#include "lib/network/plan.h"
#include "tests/support/proxy_variables.h"
#include "tests/support/suite.h"
#include "wire/net_policy.h"

#define ALLOW                                                                                      \
    .size = sizeof(thaw_network_options), .allow = (const char *const[])                           \
    {                                                                                              \
        "a.test", NULL                                                                             \
    }
#define WITH_PASSWORD "http://ann:hush@proxy.test:3128"

static const struct {
    const char *url;
    const char *label;
    const char *credentials;
} urls[] = {
    {"http://proxy.test:3128", "proxy.test:3128", ""},
    {" HTTP://Proxy.Test.:3128/ \r\n", "proxy.test:3128", ""},
    {"proxy:8080", "proxy:8080", ""},
    {"10.0.0.1", "10.0.0.1:80", ""},
    {"http://[fd00::1]:3128/", "[fd00::1]:3128", ""},
    {"ann:a@b/c#d?://e@proxy.test:1", "proxy.test:1", "ann:a@b/c#d?://e"},
    {"http://token@proxy.test", "proxy.test:80", "token"},
    {"", "", ""},
    {"None ", "", ""},
};

START_TEST(a_url_as_people_write_it)
{
    struct net_proxy proxy;
    ck_assert_int_eq(net_proxy_parse(urls[_i].url, &proxy, NULL), THAW_OK);
    ck_assert_str_eq(proxy.label, urls[_i].label);
    ck_assert_uint_eq(proxy.credentials_length, strlen(urls[_i].credentials));
    ck_assert_mem_eq(proxy.credentials ?: "", urls[_i].credentials, proxy.credentials_length);
}

static const char *const bad_urls[][2] = {
    {"https://ann:hush@proxy.test", "does not speak TLS"},
    {"socks5h://ann:hush@proxy.test:1080", "no SOCKS"},
    {"http://ann:hush", "is not like"},
    {"http://ann:hush@", "is not like"},
    {"ann:hush@proxy.test:70000", "is not like"},
    {"*.hush.test:1-2", "is not like"},
};

START_TEST(a_bad_url_is_refused_and_never_repeated)
{
    thaw_error error;
    setenv("HTTPS_PROXY", bad_urls[_i][0], true);
    ck_assert_int_eq(thaw_network_check(&(thaw_network_options){ALLOW}, &error), THAW_E_INVALID);
    ck_assert_msg(strstr(error.message, "$HTTPS_PROXY") && strstr(error.message, bad_urls[_i][1]),
                  "%s", error.message);
    ck_assert_ptr_null(strstr(error.message, "hush"));

    /* It is in nobody's way who needs no proxy. */
    thaw_network_options inbound = {.size = sizeof inbound,
                                    .publish = (const char *const[]){"80", NULL}};
    ck_assert_int_eq(thaw_network_check(&inbound, NULL), THAW_OK);
    ck_assert_int_eq(thaw_network_check(&(thaw_network_options){ALLOW, .proxy = ""}, NULL),
                     THAW_OK);
}

START_TEST(only_the_option_must_be_understood_whole)
{
    thaw_error error;
    thaw_network_options options = {ALLOW, .proxy = "proxy.test"};
    setenv("NO_PROXY", "a.test,10.*", true);
    ck_assert_int_eq(thaw_network_check(&options, NULL), THAW_OK);
    options.no_proxy = "a.test,10.*";
    ck_assert_int_eq(thaw_network_check(&options, &error), THAW_E_INVALID);
    ck_assert_ptr_nonnull(strstr(error.message, "'10.*'"));
}

START_TEST(a_tap_device_takes_no_proxy)
{
    thaw_network_options options = {.size = sizeof options, .tap = "tap0"};
    setenv("HTTPS_PROXY", WITH_PASSWORD, true);
    ck_assert_int_eq(thaw_network_check(&options, NULL), THAW_OK);
    options.proxy = WITH_PASSWORD;
    ck_assert_int_eq(thaw_network_check(&options, NULL), THAW_E_INVALID);
}

START_TEST(lower_case_wins_unless_it_is_empty)
{
    AUTO_PLAN struct plan plan = {0};
    setenv("https_proxy", "lower.test", true);
    setenv("HTTPS_PROXY", "upper.test", true);
    setenv("http_proxy", "", true);
    setenv("HTTP_PROXY", "plain.test", true);
    setenv("NO_PROXY", "b.test", true);
    ck_assert_int_eq(plan_from_options(&plan, &(thaw_network_options){ALLOW}, NULL), THAW_OK);
    ck_assert_str_eq(plan_get(&plan, "https_proxy"), "lower.test");
    ck_assert_str_eq(plan_get(&plan, "http_proxy"), "plain.test");
    ck_assert_str_eq(plan_get(&plan, "direct"), "b.test");
}

static const struct {
    const char *option;
    const char *later_variable;
    const char *later_proxy;
} resumes[] = {
    {NULL, "other.test", "other.test"},
    {NULL, "", NULL},
    {"", "other.test", NULL},
    {WITH_PASSWORD, "bob:new@other.test", "proxy.test:3128"},
    {WITH_PASSWORD, "bob:new@PROXY.test:3128/", "bob:new@PROXY.test:3128/"},
};

START_TEST(a_resume_takes_credentials_from_the_environment_alone)
{
    AUTO_PLAN struct plan plan = {0};
    AUTO_PLAN struct plan resumed = {0};
    AUTO_PLAN struct plan forked = {0};
    AUTO_STRINGS char **stored = NULL;
    thaw_network_options options = {ALLOW, .proxy = resumes[_i].option};
    setenv("HTTPS_PROXY", WITH_PASSWORD, true);
    ck_assert_int_eq(plan_from_options(&plan, &options, NULL), THAW_OK);
    ck_assert(plan_store(&plan, &stored));
    for (char **entry = stored; *entry; entry++)
        ck_assert_ptr_null(strstr(*entry, "hush"));

    setenv("HTTPS_PROXY", resumes[_i].later_variable, true);
    ck_assert_int_eq(plan_from_rules(&resumed, CONST_STRINGS(stored), NULL), THAW_OK);
    ck_assert_pstr_eq(plan_get(&resumed, "https_proxy"), resumes[_i].later_proxy);
    ck_assert_int_eq(plan_for_fork(&forked, &plan, NULL), THAW_OK);
    ck_assert_pstr_eq(plan_get(&forked, "https_proxy"), plan_get(&plan, "https_proxy"));
}

Suite *test_suite(void)
{
    forget_proxy_variables();
    Suite *suite = suite_create("network_proxy");
    TCase *all = tcase_create("all");
    tcase_set_timeout(all, 60);
    tcase_add_loop_test(all, a_url_as_people_write_it, 0, COUNT_OF(urls));
    tcase_add_loop_test(all, a_bad_url_is_refused_and_never_repeated, 0, COUNT_OF(bad_urls));
    tcase_add_test(all, only_the_option_must_be_understood_whole);
    tcase_add_test(all, a_tap_device_takes_no_proxy);
    tcase_add_test(all, lower_case_wins_unless_it_is_empty);
    tcase_add_loop_test(all, a_resume_takes_credentials_from_the_environment_alone, 0,
                        COUNT_OF(resumes));
    suite_add_tcase(suite, all);
    return suite;
}
