#include <string.h>

#include "base/util.h"
#include "tests/support/suite.h"
#include "thaw.h"

typedef int32_t (*parser)(const char *, uint64_t *, thaw_error *);

static const struct {
    parser parse;
    const char *text;
    uint64_t value;
} accepted[] = {
    {thaw_parse_size, "0", 0},
    {thaw_parse_size, "4096", 4096},
    {thaw_parse_size, "010B", 10},
    {thaw_parse_size, "512M", 512 * MIB},
    {thaw_parse_size, "512MiB", 512 * MIB},
    {thaw_parse_size, "512Mi", 512 * MIB},
    {thaw_parse_size, " 512 mb\r\n", 512 * MIB},
    {thaw_parse_size, "1g", GIB},
    {thaw_parse_size, "1.5G", 1536 * MIB},
    {thaw_parse_size, ".5T", 512 * GIB},
    {thaw_parse_size, "1.1k", 1127},
    {thaw_parse_size, "2.000000000000000000000000000000K", 2048},
    {thaw_parse_size, "18446744073709551615", UINT64_MAX},
    {thaw_parse_duration, "0", 0},
    {thaw_parse_duration, "30", 30000},
    {thaw_parse_duration, "30s", 30000},
    {thaw_parse_duration, "30 Seconds", 30000},
    {thaw_parse_duration, "0.25", 250},
    {thaw_parse_duration, "250ms", 250},
    {thaw_parse_duration, "2m", 120000},
    {thaw_parse_duration, "2min", 120000},
    {thaw_parse_duration, "1.5h", 5400000},
    {thaw_parse_duration, "1h30m", 5400000},
    {thaw_parse_duration, "1d 1s", 86401000},
    {thaw_parse_duration, "0.0001", 1},
    {thaw_parse_duration, "0.000000000000000000000001", 1},
    {thaw_parse_duration, "9223372036854775807ms", INT64_MAX},
};

static const struct {
    parser parse;
    const char *text;
    const char *reason;
} refused[] = {
    {thaw_parse_size, NULL, "needs a text"},
    {thaw_parse_size, "", "not a size"},
    {thaw_parse_size, "M", "not a size"},
    {thaw_parse_size, ".", "not a size"},
    {thaw_parse_size, "-1G", "not a size"},
    {thaw_parse_size, "1e9", "not a size"},
    {thaw_parse_size, "0x10", "not a size"},
    {thaw_parse_size, "1.2.3G", "not a size"},
    {thaw_parse_size, "1G512M", "not a size"},
    {thaw_parse_size, "1 024M", "not a size"},
    {thaw_parse_size, "5Q\nsecond line", "'5Q' is not a size"},
    {thaw_parse_size, "1,5G", "use '.' for decimals"},
    {thaw_parse_size, "1.5", "whole number of bytes"},
    {thaw_parse_size, "18446744073709551616", "too large"},
    {thaw_parse_size, "16777216T", "too large"},
    {thaw_parse_size, "340282366920938463463374607431768211457T", "too large"},
    {thaw_parse_duration, NULL, "needs a text"},
    {thaw_parse_duration, " ", "not a time"},
    {thaw_parse_duration, "-5", "not a time"},
    {thaw_parse_duration, "inf", "not a time"},
    {thaw_parse_duration, "1:30", "not a time"},
    {thaw_parse_duration, "1h30", "not a time"},
    {thaw_parse_duration, "1 500ms", "not a time"},
    {thaw_parse_duration, "1s1s", "not a time"},
    {thaw_parse_duration, "1,5s", "use '.' for decimals"},
    {thaw_parse_duration, "9223372036854775808ms", "too long"},
    {thaw_parse_duration, "99999999999999999999999d", "too long"},
};

START_TEST(reads_what_people_type)
{
    uint64_t value = 7;
    ck_assert_int_eq(accepted[_i].parse(accepted[_i].text, &value, NULL), THAW_OK);
    ck_assert_uint_eq(value, accepted[_i].value);
}
END_TEST

START_TEST(refuses_the_rest_with_the_reason)
{
    uint64_t value = 7;
    thaw_error error;
    ck_assert_int_eq(refused[_i].parse(refused[_i].text, &value, &error), THAW_E_INVALID);
    ck_assert_msg(strstr(error.message, refused[_i].reason), "%s", error.message);
    ck_assert_ptr_null(strchr(error.message, '\n'));
    ck_assert_uint_eq(value, 7);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("units");
    TCase *cases = tcase_create("parse");
    tcase_add_loop_test(cases, reads_what_people_type, 0, COUNT_OF(accepted));
    tcase_add_loop_test(cases, refuses_the_rest_with_the_reason, 0, COUNT_OF(refused));
    suite_add_tcase(suite, cases);
    return suite;
}
