/* The utilities that every program shares. */
#include "tests/support/suite.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/spawn.h"
#include "base/utf8.h"
#include "base/util.h"

START_TEST(a_buffer_is_a_queue_whose_memory_stays_bounded)
{
    AUTO_BUFFER struct buffer queue = {0};
    ck_assert_str_eq(buffer_text(&queue), "");
    buffer_add_text(&queue, "00000");
    for (int i = 1; i < 10000; i++) {
        buffer_print(&queue, "%05d", i);
        buffer_consume(&queue, 5);
        ck_assert_int_eq(strtol(buffer_text(&queue), NULL, DECIMAL), i);
    }
    ck_assert_uint_lt(queue.capacity, KIB);
    AUTO_FREE char *text = buffer_take_text(&queue);
    ck_assert_str_eq(text, "09999");
    ck_assert_uint_eq(queue.length, 0);
}
END_TEST

START_TEST(a_failure_of_a_buffer_sticks)
{
    struct buffer failed = {.failed = true};
    buffer_add_text(&failed, "lost");
    ck_assert_uint_eq(failed.length, 0);
    ck_assert_ptr_null(buffer_take_text(&failed));
}
END_TEST

START_TEST(utf8_is_read_strictly)
{
    static const struct {
        const char *text;
        uint32_t code;
    } valid[] = {
        {"a", 'a'}, {"\xc3\xa9", 0xe9}, {UTF8_REPLACEMENT, 0xfffd}, {"\xf4\x8f\xbf\xbf", 0x10ffff}};
    static const char *const invalid[] = {
        "\x80",         "\xc0\xaf",         "\xe2\x82",        "\xe2(\xa1",
        "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xf8\x88\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(valid); i++) {
        size_t length = strlen(valid[i].text);
        struct utf8_character character = utf8_decode(valid[i].text, length);
        ck_assert(character.is_valid && character.length == length);
        ck_assert_uint_eq(character.code, valid[i].code);
        ck_assert_uint_eq(utf8_whole_length(valid[i].text, length), length);
        ck_assert_uint_eq(utf8_whole_length(valid[i].text, length - 1), 0);
    }
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        struct utf8_character character = utf8_decode(invalid[i], strlen(invalid[i]));
        ck_assert(!character.is_valid && character.length == 1);
    }
}
END_TEST

START_TEST(an_argument_cannot_add_a_line_to_an_error)
{
    thaw_error error;
    errno = ENOENT;
    ck_assert_int_eq(fail_errno(&error, "cannot read %s", "a\nb"), THAW_E_NOT_FOUND);
    ck_assert_int_eq(fail_system(&error, "cannot read %s", "a\nb"), THAW_E_SYSTEM);
    error_append(&error, "\nmore");
    error_prefix(&error, error.code, "first");
    ck_assert_str_eq(error.message, "first: cannot read a b: No such file or directory\nmore");
    ck_assert_int_eq(error_kept_errno(&error), ENOENT);
}
END_TEST

START_TEST(the_longest_message_leaves_its_errno_whole_and_the_next_one_clears_it)
{
    thaw_error error;
    errno = EISDIR;
    fail_errno(&error, "%*s", THAW_MESSAGE_MAX, "");
    error_append(&error, "more");
    ck_assert_int_eq(error_kept_errno(&error), EISDIR);
    fail_invalid(&error, "no system call");
    ck_assert_int_eq(error_kept_errno(&error), 0);
}
END_TEST

START_TEST(a_program_gets_its_descriptors_even_where_they_swap_places)
{
    AUTO_FREE char *shell = find_program("sh");
    int files[] = {memfd_create("three", MFD_CLOEXEC), memfd_create("four", MFD_CLOEXEC)};
    int kept[] = {dup(3), dup(4)};
    int high[] = {dup2(files[0], 100), dup2(files[1], 101)};
    dup2(high[0], 4);
    dup2(high[1], 3);
    struct spawn program = {
        .path = shell,
        .argv =
            (const char *[]){"sh", "-c", "printf 3 >&3; printf 4 >&4; ! test -e /dev/fd/100", NULL},
        .fds = {SPAWN_DEV_NULL, SPAWN_INHERIT, SPAWN_DEV_NULL, 4, 3},
        .fd_count = 5,
        .closes_other_fds = true,
    };
    pid_t pid = 0;
    int status;
    char written[2];
    int32_t code = spawn(&program, &pid, NULL, NULL);
    /* The test's framework may have had these numbers. */
    dup2(kept[0], 3);
    dup2(kept[1], 4);
    ck_assert(code == THAW_OK && waitpid(pid, &status, 0) == pid && status == 0);
    ck_assert(io_read_at(high[0], written, 1, 0) && io_read_at(high[1], written + 1, 1, 0));
    ck_assert_mem_eq(written, "34", 2);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("base");
    TCase *tests = tcase_create("base");
    tcase_add_test(tests, a_buffer_is_a_queue_whose_memory_stays_bounded);
    tcase_add_test(tests, a_failure_of_a_buffer_sticks);
    tcase_add_test(tests, utf8_is_read_strictly);
    tcase_add_test(tests, an_argument_cannot_add_a_line_to_an_error);
    tcase_add_test(tests, the_longest_message_leaves_its_errno_whole_and_the_next_one_clears_it);
    tcase_add_test(tests, a_program_gets_its_descriptors_even_where_they_swap_places);
    suite_add_tcase(suite, tests);
    return suite;
}
