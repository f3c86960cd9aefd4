/* Which guests get huge pages, and where. The test's own writes stand in for the guest's. */
#include <fcntl.h>

#include "base/files.h"
#include "tests/support/fake_kvm.h"
#include "tests/support/suite.h"

#define STORED_UNITS 24

static struct vm vm;
static struct volume base;
static struct huge_pages pages;

static void set_up(void)
{
    struct tape changes = blank_tape();
    REQUIRE_OK(memory_open(&vm.memory, MEMORY_MIN, &platform.memory,
                           open("/proc/self/pagemap", O_RDONLY), error));
    REQUIRE_OK(volume_grow(&base, MEMORY_MIN, error));
    tape_put_blocks(&changes, 0, STORED_UNITS * UNIT_BLOCKS, 'a');
    commit_tape(&base, &changes);
    REQUIRE_OK(memory_rebase(&vm.memory, &base, REBASE_DROP, error));
    vm.is_running = true;
    huge_pages_restart(&pages);
}

static void tear_down(void)
{
    memory_close(&vm.memory);
    volume_close(&base);
}

static void write_pages(uint32_t unit, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        vm.memory.host[unit * MEMORY_UNIT + i * VOLUME_BLOCK] = 'b';
}

static void look(void)
{
    pages.next_look = 0;
    ck_assert(huge_pages_look(&pages, &vm) != DEADLINE_NEVER && vm.is_running);
}

static bool host_has_huge_pages(void)
{
    AUTO_FREE char *modes = read_field("/sys/kernel/mm/transparent_hugepage/enabled", "");
    return modes && !strstr(modes, "[never]") && getpagesize() == VOLUME_BLOCK;
}

static void assert_copied(const char *expected)
{
    for (uint32_t unit = 0; expected[unit]; unit++)
        ck_assert_msg(bitmap_has(&vm.memory.copied_units, unit) ==
                          (expected[unit] == 'x' && host_has_huge_pages()),
                      "unit %u of %s", unit, expected);
}

static void write_thinly(void)
{
    for (uint32_t unit = 0; unit < STORED_UNITS; unit++)
        write_pages(unit, 50);
}

START_TEST(a_small_guest_keeps_small_pages)
{
    write_pages(1, 200);
    look();
    ck_assert(!vm.memory.has_huge_pages);
    assert_copied("....");
}
END_TEST

START_TEST(scattered_writes_copy_nothing)
{
    write_thinly();
    look();
    ck_assert(vm.memory.has_huge_pages || getpagesize() > (int)VOLUME_BLOCK);
    assert_copied("........................");
}
END_TEST

START_TEST(a_pass_is_followed_ever_further_ahead_but_not_into_new_memory)
{
    const struct {
        uint32_t unit;
        const char *copied;
    } steps[] = {{12, "............x................"},
                 {13, "............xxx.............."},
                 {15, "............xxxxxxx.........."},
                 {19, "............xxxxxxxxxxxx....."},
                 {11, "...xxxxxxxxxxxxxxxxxxxxx....."}};
    write_thinly();
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        write_pages(steps[i].unit, 200);
        look();
        assert_copied(steps[i].copied);
    }
    const uint8_t *unit = vm.memory.host + 12 * MEMORY_UNIT;
    ck_assert(unit[0] == 'b' && unit[1] == 'a' && unit[MEMORY_UNIT - VOLUME_BLOCK] == 'a');
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("huge pages");
    TCase *tests = tcase_create("huge pages");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_small_guest_keeps_small_pages);
    tcase_add_test(tests, scattered_writes_copy_nothing);
    tcase_add_test(tests, a_pass_is_followed_ever_further_ahead_but_not_into_new_memory);
    suite_add_tcase(suite, tests);
    return suite;
}
