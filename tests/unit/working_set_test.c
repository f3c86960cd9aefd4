/* The records of what a clone touches first, and when they are faulted in. */
#include <fcntl.h>

#include "snapshot/private_pages.h"
#include "tests/support/fake_kvm.h"
#include "tests/support/suite.h"
#include "vmm/working_set.h"

#define LAST_BLOCK ((uint32_t)(MEMORY_MIN / VOLUME_BLOCK) - 1)
#define FAR 1024 /* blocks: beyond the neighbours that a fault maps */

static struct machine machine;
static uint64_t mapped_bytes;

static void note_mapping(unsigned long request, const void *argument)
{
    if (_IOC_NR(request) == KVM_PRE_FAULT_NUMBER) {
        ck_assert(!machine.vm.is_running);
        mapped_bytes += ((const uint64_t *)argument)[1];
    }
}

static void set_up(void)
{
    REQUIRE_OK(memory_open(&machine.vm.memory, MEMORY_MIN, &platform.memory, -1, error));
    watch_kvm = note_mapping;
}

static void tear_down(void)
{
    memory_close(&machine.vm.memory);
}

/* Each run is its first block, its count, and whether it was written. */
#define RUNS(...)                                                                                  \
    ((struct decoder){.data = (const uint8_t *)(uint32_t[]){__VA_ARGS__},                          \
                      .length = sizeof((uint32_t[]){__VA_ARGS__})})

#define NO_RUNS ((struct decoder){0})

START_TEST(any_record_may_be_missing)
{
    struct buffer state = {0};
    working_set_save_inherited(WORKING_SET_CELL, RUNS(7, 2, true), &state);
    struct decoder rest = {.data = state.data, .length = state.length};
    ck_assert_uint_eq(working_set_load(WORKING_SET_START, &rest).length, 0);
    struct decoder loaded = working_set_load(WORKING_SET_CELL, &rest);
    struct decoder expected = RUNS(7, 2, true);
    ck_assert_uint_eq(loaded.length, expected.length);
    ck_assert_mem_eq(loaded.data, expected.data, expected.length);
    ck_assert(rest.length == 0 && !rest.failed);
    buffer_free(&state);
}
END_TEST

START_TEST(a_run_outside_the_memory_ends_the_set)
{
    working_set_fault_in(&machine.vm, RUNS(LAST_BLOCK, 1, true, LAST_BLOCK, 2, true, 0, 1, true),
                         NO_RUNS);
    ck_assert_uint_eq(mapped_bytes, VOLUME_BLOCK);
}
END_TEST

START_TEST(what_an_earlier_set_has_dealt_with_is_left_out)
{
    /* 10 and 11 were only read, and 14 to 16 and 30 were written. */
    struct decoder earlier = RUNS(10, 2, false, 14, 3, true, 30, 1, true);
    working_set_fault_in(&machine.vm, RUNS(9, 7, false, 16, 2, true), earlier);
    ck_assert_uint_eq(mapped_bytes, 4 * VOLUME_BLOCK);
    mapped_bytes = 0;
    working_set_fault_in(&machine.vm, RUNS(10, 2, true, 30, 1, false, 40, 1, false), earlier);
    ck_assert_uint_eq(mapped_bytes, 3 * VOLUME_BLOCK);
}
END_TEST

START_TEST(only_the_first_cell_faults_in_and_a_paused_guest_stays_paused)
{
    machine.loaded_sets[WORKING_SET_CELL] = RUNS(0, 3, true);
    machine_expect_stream(&machine, STREAM_CELL);
    ck_assert(mapped_bytes == 0 && !machine.vm.is_running);
    machine.vm.is_running = true;
    machine_expect_stream(&machine, STREAM_PYTHON);
    ck_assert_uint_eq(mapped_bytes, 0);
    machine_expect_stream(&machine, STREAM_CELL);
    machine_expect_stream(&machine, STREAM_CELL);
    ck_assert(mapped_bytes == 3 * VOLUME_BLOCK && machine.vm.is_running);
}
END_TEST

START_TEST(where_kvm_cannot_map_ahead_the_host_does_and_copies_only_what_is_written)
{
    struct memory *memory = &machine.vm.memory;
    struct volume base = {0};
    struct tape changes = blank_tape();
    struct bitmap mapped, copied;
    REQUIRE_OK(volume_grow(&base, MEMORY_MIN, error));
    tape_put_blocks(&changes, 0, 4 * FAR, 'a');
    commit_tape(&base, &changes);
    REQUIRE_OK(memory_rebase(memory, &base, REBASE_DROP, error));

    fake_kvm_is_old = true;
    working_set_fault_in(&machine.vm, RUNS(FAR, 1, false, 2 * FAR, 1, true), NO_RUNS);
    AUTO_CLOSE int pagemap = open("/proc/self/pagemap", O_RDONLY);
    ck_assert(bitmap_open(&mapped, LAST_BLOCK + 1) && bitmap_open(&copied, LAST_BLOCK + 1));
    ck_assert(mapped_pages_find(pagemap, memory->host, memory->size, &mapped));
    ck_assert(private_pages_find(pagemap, memory->host, memory->size, &copied));
    ck_assert(bitmap_has(&mapped, FAR) && !bitmap_has(&copied, FAR));
    ck_assert(bitmap_has(&copied, 2 * FAR) && !bitmap_has(&mapped, 3 * FAR));
    bitmap_close(&mapped);
    bitmap_close(&copied);
    volume_close(&base);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("working set");
    TCase *tests = tcase_create("working set");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, any_record_may_be_missing);
    tcase_add_test(tests, a_run_outside_the_memory_ends_the_set);
    tcase_add_test(tests, what_an_earlier_set_has_dealt_with_is_left_out);
    tcase_add_test(tests, only_the_first_cell_faults_in_and_a_paused_guest_stays_paused);
    tcase_add_test(tests, where_kvm_cannot_map_ahead_the_host_does_and_copies_only_what_is_written);
    suite_add_tcase(suite, tests);
    return suite;
}
