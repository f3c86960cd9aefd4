/* Rules, options and records: the parts of the network that need no socket. */
#include <jansson.h>
#include <string.h>

#include "base/string_list.h"
#include "base/util.h"
#include "gateway/mask.h"
#include "gateway/names.h"
#include "guest-init/network.h"
#include "lib/network/plan.h"
#include "tests/support/proxy_variables.h"
#include "tests/support/suite.h"
#include "wire/audit_record.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static const struct {
    const char *rule;
    const char *name; /* or NULL */
    const char *address;
    uint16_t port;
    bool allowed;
} decisions[] = {
    {"Example.COM.", "example.com", "192.0.2.1", 22, true},
    {" example.com\r\n", "example.com", "192.0.2.1", 22, true},
    {"example.com", "www.example.com", "192.0.2.1", 80, false},
    {"*.example.com", "a.b.example.com", "192.0.2.1", 80, true},
    {"*.example.com", "example.com", "192.0.2.1", 80, false},
    {"*.example.com", "badexample.com", "192.0.2.1", 80, false},
    {"HTTPS://me:pw@example.com/a@b?c#d", "example.com", "192.0.2.1", 443, true},
    {"https://example.com", "example.com", "192.0.2.1", 80, false},
    {"git+https://example.com:8443", "example.com", "192.0.2.1", 8443, true},
    {"https://example.com#@evil.test", "evil.test", "192.0.2.1", 443, false},
    {"http://[2001:db8::1]:81/", NULL, "2001:db8::1", 81, true},
    {"example.com:80-90", "example.com", "192.0.2.1", 90, true},
    {"example.com:80-90", "example.com", "192.0.2.1", 91, false},
    {"192.0.2.0/25:80", NULL, "192.0.2.127", 80, true},
    {"192.0.2.0/25:80", NULL, "192.0.2.128", 80, false},
    {"192.0.2.0/24", "example.com", "192.0.2.1", 80, false},
    {"*:443", "example.com", "2001:db8::1", 443, true},
    {"*", NULL, "192.0.2.1", 53, false},
    {"192.0.2.1:53", NULL, "192.0.2.1", 53, true},
    {"*", NULL, "100.100.100.200", 80, false},
    {"*", NULL, "168.63.129.16", 80, false},
    {"*", NULL, "172.31.255.255", 80, false},
    {"*", NULL, "172.32.0.0", 80, true},
    {"*", "example.com", "fd00:ec2::254", 80, false},
    {"*", "example.com", "2002:7f00:1::", 80, false},
    {"*", "example.com", "::127.0.0.1", 80, false},
    {"*", "example.com", "::", 80, false},
    {"*", "example.com", "64:ff9b::192.0.2.1", 80, true},
    {"*", "example.com", "64:ff9b:1::10.0.0.1", 80, false},
    {"10.0.0.0/7", NULL, "10.0.0.1", 80, false},
    {"10.0.0.0/8", NULL, "10.0.0.1", 80, true},
    {"::ffff:10.0.0.1", NULL, "10.0.0.1", 80, true},
    {"::1", NULL, "::1", 80, true},
    {"::/1", NULL, "192.0.2.1", 80, false},
};

START_TEST(rules_decide)
{
    char entry[KIB];
    snprintf(entry, sizeof entry, "allow=%s", decisions[_i].rule);
    ck_assert_int_eq(net_policy_parse(LIST(entry), &policy, NULL), THAW_OK);
    struct destination to = {.port = decisions[_i].port};
    snprintf(to.name, sizeof to.name, "%s", decisions[_i].name ?: "");
    ck_assert(net_address_parse(decisions[_i].address, &to.address));
    struct reason reason;
    ck_assert_msg(policy_allows_dial(&to, &reason) == decisions[_i].allowed, "%s for %s", entry,
                  decisions[_i].address);
    net_policy_clear(&policy);
}

static const char *const bad_rules[][2] = {
    {"", "empty"},
    {"*example.com", "wildcard"},
    {"www.*.com", "wildcard"},
    {".example.com", "wildcard"},
    {"example.com/path", "no path"},
    {"a.com b.com", "one host"},
    {"a.com\r\nb.com\r\n", "'a.com': a line break"},
    {"a..com", "neither"},
    {"b\303\274cher.de", "ASCII"},
    {"127.1", "neither"},
    {"0x7f000001", "neither"},
    {"010.0.0.1", "neither"},
    {"1.2.3.256", "neither"},
    {"443", "neither"},
    {"example.com:", "port"},
    {"example.com:0", "port"},
    {"example.com:65536", "port"},
    {"example.com:90-80", "port"},
    {"example.com:https", "port"},
    {"10.0.0.0/33", "at most 32"},
    {"[::1", "IPv6"},
    {"[example.com]:80", "IPv6"},
    {"gopher://example.com", "needs a port"},
    {"https://good.test\\@evil.test", "backslash"},
};

START_TEST(a_rule_that_is_not_understood_is_an_error)
{
    thaw_error error;
    thaw_network_options options = {.size = sizeof options,
                                    .allow = LIST("a.test", bad_rules[_i][0])};
    ck_assert_int_eq(thaw_network_check(&options, &error), THAW_E_INVALID);
    ck_assert_msg(strstr(error.message, bad_rules[_i][1]), "%s", error.message);
}

static void refuses(thaw_network_options options, const char *reason)
{
    thaw_error error = {0};
    options.size = sizeof options;
    ck_assert_int_ne(thaw_network_check(&options, &error), THAW_OK);
    ck_assert_msg(strstr(error.message, reason), "%s", error.message);
    ck_assert_ptr_null(strstr(error.message, "hush"));
}

#define REFUSES(reason, ...) refuses((thaw_network_options){__VA_ARGS__}, reason)
#define SECRETS(...)                                                                               \
    ((const thaw_secret *const[]){&(thaw_secret){sizeof(thaw_secret), __VA_ARGS__}, NULL})

START_TEST(bad_options_are_refused)
{
    REFUSES("cannot publish", .publish = LIST("80:0"));
    REFUSES("published twice", .publish = LIST("80", "80:81"));
    REFUSES("resolver", .resolver = "dns.test");
    REFUSES("no certificate", .ca_file = "/dev/null");
    REFUSES("cannot be enforced", .tap = "tap0", .allow = LIST("a.test"));
    REFUSES("no other", .flags = THAW_NETWORK_OPTIONAL, .allow = LIST("a.test"));
    REFUSES("needs a TAP", .address = "192.0.2.2/24");
    REFUSES("not like", .tap = "tap0", .address = "192.0.2.2");
    REFUSES("router", .tap = "tap0", .address = "192.0.2.2/24", .router = "192.0.3.1");
    REFUSES("named like", .secrets = SECRETS(.name = "hush-1", .host = "a.test", .value = "v"));
    REFUSES("needs a host", .secrets = SECRETS(.name = "K", .host = "*", .value = "hush"));
    REFUSES("needs a host", .secrets = SECRETS(.name = "K", .value = "hush"));
    REFUSES("no value", .secrets = SECRETS(.name = "THAW_UNSET", .host = "a.test"));
    REFUSES("line break",
            .secrets = SECRETS(.name = "K", .host = "a.test", .value = "hush\r\nX: 1"));
    REFUSES("that header",
            .secrets = SECRETS(.name = "K", .host = "a.test", .header = "host", .value = "hush"));
}

START_TEST(settings_keep_names_and_never_values)
{
    thaw_network_options options = {
        .size = sizeof options,
        .allow = LIST("b.test", "c.test"),
        .secrets = SECRETS(.name = "THAW_KEY", .host = "a.test", .value = "hush")};
    struct plan plan = {0}, loaded = {0};
    char **settings = NULL;
    ck_assert_int_eq(plan_from_options(&plan, &options, NULL), THAW_OK);
    ck_assert(plan_store(&plan, &settings));
    for (char **entry = settings; *entry; entry++)
        ck_assert_ptr_null(strstr(*entry, "hush"));

    setenv("THAW_KEY", "again", true);
    ck_assert_int_eq(plan_from_rules(&loaded, CONST_STRINGS(settings), NULL), THAW_OK);
    ck_assert_str_eq(plan_get(&loaded, "value"), "again");
    ck_assert_int_eq(loaded.backend, BACKEND_GATEWAY);
    plan_clear(&loaded);
    char **none = NULL;
    ck_assert(plan_store(&loaded, &none));
    ck_assert_ptr_null(none);
    plan_clear(&plan);
    strings_free(settings);
}

START_TEST(what_new_options_drop_is_listed_as_far_as_it_fits)
{
    struct plan kept = {
        .entries = (char *[]){"allow=a.test", "allow=b.test", "secret=K", "value=hush", NULL}};
    struct plan next = {.entries = (char *[]){"allow=c.test", "allow=a.test", NULL}};
    char **settings = NULL;
    char text[KIB];
    ck_assert(plan_store(&kept, &settings));
    ck_assert(!plan_list_dropped(&kept, CONST_STRINGS(settings), text, sizeof text));
    ck_assert(plan_list_dropped(&next, CONST_STRINGS(settings), text, sizeof text));
    ck_assert_str_eq(text, "allow=b.test, secret=K");
    ck_assert(plan_list_dropped(&next, CONST_STRINGS(settings), text, 50));
    ck_assert_str_eq(text, "allow=b.test (and 1 more)");
    strings_free(settings);
}

START_TEST(masking_does_not_depend_on_how_a_stream_is_cut)
{
    const char *text = "aab aabaabc-xyz aabaa";
    struct mask mask = {0};
    struct buffer out = {0};
    mask_add(&mask, "aabc");
    mask_add(&mask, "c-xyz");
    for (size_t at = 0; at < strlen(text); at += _i)
        mask_stream(&mask, text + at, MIN((size_t)_i, strlen(text) - at), false, &out);
    mask_stream(&mask, "", 1, true, &out);
    ck_assert_str_eq((char *)out.data, "aab aab******** aabaa");
    mask_free(&mask);
    buffer_free(&out);
}

START_TEST(a_name_in_use_outlasts_a_flood_of_others)
{
    uint32_t kept = names_address_of("kept.test"), first = names_address_of("first.test");
    struct destination to;
    struct reason reason;
    for (int i = 0; i < 3000; i++) {
        char name[NET_NAME_SIZE];
        snprintf(name, sizeof name, "n%d.test", i);
        ck_assert_uint_ne(names_address_of(name), first);
        ck_assert(names_destination((struct endpoint){kept, 80}, false, &to, &reason));
    }
    ck_assert_str_eq(to.name, "kept.test");
    ck_assert(!names_destination((struct endpoint){first, 80}, false, &to, &reason));
}

START_TEST(an_address_from_a_dead_gateway_never_means_another_name)
{
    uint32_t lost[4];
    for (unsigned deaths = 0; deaths < COUNT_OF(lost); deaths++) {
        names_load("1:saved.test");
        names_skip_lost(deaths);
        ck_assert_uint_eq(names_address_of("saved.test"), ADDRESS_NAMES | 1);
        lost[deaths] = names_address_of("unsaved.test");
        for (unsigned earlier = 0; earlier < deaths; earlier++) {
            struct endpoint cached = {lost[earlier], 80};
            ck_assert(
                !names_destination(cached, false, &(struct destination){0}, &(struct reason){0}));
        }
    }
}

START_TEST(records_stay_json_whatever_goes_in)
{
    static char flood[2 * RECORD_MAX], line[RECORD_MAX + 2];
    memset(flood, '\1', sizeof flood - 1);
    struct record record;
    record_start(&record, "t");
    record_text(&record, "odd", "\"\\\n\x1b\xc3\xa9\xf0\x9f\x98\x80\xff\xc0\xaf\xed\xa0");
    record_list(&record, "argv", LIST(flood, flood));
    record_number(&record, "after", -1);
    snprintf(line, sizeof line, "{%s}", record_finish(&record));
    ck_assert_ptr_nonnull(strstr(
        line, "\"\\\"\\\\\\n\\u001b\\u00e9\\ud83d\\ude00\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\""));
    json_t *parsed = json_loads(line, 0, NULL);
    ck_assert(json_is_true(json_object_get(parsed, "truncated")));
    ck_assert_int_eq(json_integer_value(json_object_get(parsed, "after")), -1);
    json_decref(parsed);
}

START_TEST(the_guests_bundle_gets_one_ca_and_loses_nothing)
{
    FILE *file = tmpfile();
    char path[KIB], text[KIB] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    dprintf(fileno(file), "system\n");
    ck_assert(bundle_set_certificate(path, "old\n-----END CERTIFICATE-----\n"
                                           "older\n-----END CERTIFICATE-----\n"));
    ck_assert(bundle_set_certificate(path, "new\n-----END CERTIFICATE-----\n"));
    ck_assert_int_gt(pread(fileno(file), text, sizeof text - 1, 0), 0);
    ck_assert(strstr(text, "new") && !strstr(text, "old"));
    lseek(fileno(file), 0, SEEK_END);
    dprintf(fileno(file), "user\n");
    ck_assert(bundle_set_certificate(path, NULL));
    text[pread(fileno(file), text, sizeof text - 1, 0)] = '\0';
    ck_assert_str_eq(text, "system\nuser\n");
    fclose(file);
}

Suite *test_suite(void)
{
    forget_proxy_variables();
    Suite *suite = suite_create("network");
    TCase *all = tcase_create("all");
    tcase_set_timeout(all, 60);
    tcase_add_loop_test(all, rules_decide, 0, COUNT_OF(decisions));
    tcase_add_loop_test(all, a_rule_that_is_not_understood_is_an_error, 0, COUNT_OF(bad_rules));
    tcase_add_test(all, bad_options_are_refused);
    tcase_add_test(all, settings_keep_names_and_never_values);
    tcase_add_test(all, what_new_options_drop_is_listed_as_far_as_it_fits);
    tcase_add_loop_test(all, masking_does_not_depend_on_how_a_stream_is_cut, 1, 12);
    tcase_add_test(all, a_name_in_use_outlasts_a_flood_of_others);
    tcase_add_test(all, an_address_from_a_dead_gateway_never_means_another_name);
    tcase_add_test(all, records_stay_json_whatever_goes_in);
    tcase_add_test(all, the_guests_bundle_gets_one_ca_and_loses_nothing);
    suite_add_tcase(suite, all);
    return suite;
}
