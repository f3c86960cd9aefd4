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

/* Records what has been done, and starts over with that as the profile. */
static void learn_and_start_again(struct learned_profile *profile)
{
    AUTO_BUFFER struct buffer file = {0};
    learned_profile_record(profile, &vm, (struct decoder[WORKING_SET_COUNT]){0}, false, &file);
    AUTO_CLOSE int fd = file_holding(file.data, file.length);
    REQUIRE_OK(memory_rebase(&vm.memory, &base, REBASE_DROP, error));
    learned_profile_load(profile, &vm.memory, fd);
    learned_profile_start(profile, &vm);
}

START_TEST(learned_units_are_copied_once_the_guest_has_come_to_two_of_them)
{
    struct learned_profile profile = {0};
    huge_pages_copy_units(&vm, (uint32_t[]){2, 4, 6, 20}, 4);
    learn_and_start_again(&profile);
    huge_pages_copy_units(&vm, (uint32_t[]){1, 2}, 2);
    learned_profile_follow(&profile, &vm, 1);
    assert_copied(".xx.....................");
    huge_pages_copy_units(&vm, (uint32_t[]){6}, 1);
    learned_profile_follow(&profile, &vm, 2);
    assert_copied(".xx.x.x.............x...");
    learned_profile_close(&profile);
}
END_TEST

static bool is_private(uint32_t unit)
{
    REQUIRE_OK(memory_find_private_blocks(&vm.memory, error));
    return bitmap_has(&vm.memory.private_blocks, unit * UNIT_BLOCKS);
}

START_TEST(a_large_profile_waits_until_the_guest_writes_to_its_pages)
{
    struct learned_profile profile = {0};
    for (uint32_t unit = 0; unit < 16; unit++)
        write_pages(unit, 64);
    learn_and_start_again(&profile);
    write_pages(20, 90);
    learned_profile_follow(&profile, &vm, 90);
    ck_assert(!is_private(15));
    write_pages(0, 64);
    learned_profile_follow(&profile, &vm, 154);
    ck_assert(is_private(15) && vm.is_running);
    learned_profile_close(&profile);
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
    tcase_add_test(tests, learned_units_are_copied_once_the_guest_has_come_to_two_of_them);
    tcase_add_test(tests, a_large_profile_waits_until_the_guest_writes_to_its_pages);
    suite_add_tcase(suite, tests);
    return suite;
}
