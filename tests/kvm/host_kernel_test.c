/* What depends on the host's kernel: the guest's cycle counter, and recording a working set. */
#include "tests/support/probe_client.h"

#include <poll.h>
#include <sys/syscall.h>

#include "lib/sandbox/sandbox.h"
#include "tests/support/refused_call.h"
#include "vmm/working_set.h"

/* Long enough to be missed, and short of the second within which KVM ignores a new TSC. */
#define AGE_MS 400
#define STORED_PAGES 1024
#define READ_PAGE 500
#define WRITTEN_PAGE 700
#define PROBE_FIRST_BLOCK ((uint32_t)(16 * MIB / VOLUME_BLOCK))

/* Returns its cycle counter from just before. */
static uint64_t age_and_snapshot(thaw_sandbox *sandbox, const char *name)
{
    poll(NULL, 0, AGE_MS);
    uint64_t cycles = probe_ask(sandbox, PROBE_CYCLES, 0, 0).value;
    assert_ok(thaw_sandbox_snapshot(sandbox, name, PATIENCE_MS, &error));
    return cycles;
}

START_TEST(the_cycle_counter_of_a_young_guest_goes_on_after_a_restore)
{
    thaw_sandbox *sandbox = probe_boot(_i, 64 * MIB);
    uint64_t cycles = age_and_snapshot(sandbox, "young");
    thaw_sandbox_destroy(sandbox);
    sandbox = probe_restore("young");
    ck_assert_uint_gt(probe_ask(sandbox, PROBE_CYCLES, 0, 0).value, cycles);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(the_cycle_counter_follows_a_reset_to_a_moment_later)
{
    thaw_sandbox *sandbox = probe_boot(_i, 64 * MIB);
    assert_ok(thaw_sandbox_snapshot(sandbox, "early", PATIENCE_MS, &error));
    uint64_t cycles = age_and_snapshot(sandbox, "late");
    thaw_sandbox_destroy(sandbox);
    sandbox = probe_restore("early");
    assert_ok(thaw_sandbox_reset(sandbox, "late", PATIENCE_MS, &error));
    ck_assert_uint_gt(probe_ask(sandbox, PROBE_CYCLES, 0, 0).value, cycles);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

/* Adds the set to the snapshot's state, as the making of a template does. */
static void record_two_pages(struct snapshot *snapshot)
{
    thaw_sandbox *clone;
    deadline_t deadline = deadline_after_ms(PATIENCE_MS);
    assert_ok(
        sandbox_new(store, snapshot, &(struct settings){0}, WORKING_SET_START, &clone, &error));
    assert_ok(monitor_call(&clone->monitor, REQUEST_RESUME, deadline, &error));
    probe_ask(clone, PROBE_READ, READ_PAGE, 1);
    probe_ask(clone, PROBE_WRITE, WRITTEN_PAGE, 1);
    assert_ok(
        sandbox_receive(clone, REQUEST_WORKING_SET, &snapshot->manifest, NULL, deadline, &error));
    thaw_sandbox_destroy(clone);
    close_fd(&snapshot->state);
    assert_ok(snapshot_seal(snapshot, &error));
}

static void expect_run(struct decoder *runs, uint32_t page, bool is_written)
{
    uint32_t page_blocks = (uint32_t)((uint64_t)getpagesize() / VOLUME_BLOCK);
    uint32_t first, count, was_written;
    do { /* past the probe's own pages */
        first = decode_u32(runs);
        count = decode_u32(runs);
        was_written = decode_u32(runs);
    } while (!runs->failed && first < PROBE_FIRST_BLOCK);
    ck_assert_uint_eq(first, PROBE_FIRST_BLOCK + page);
    ck_assert_uint_eq(count, page_blocks);
    ck_assert_uint_eq(was_written, is_written);
}

START_TEST(exactly_the_touched_pages_are_recorded_and_a_clone_runs_with_them)
{
    AUTO_RELEASE struct snapshot *snapshot = NULL;
    deadline_t deadline = deadline_after_ms(PATIENCE_MS);
    if (_i)
        make_call_fail(SYS_userfaultfd);
    probe_store_snapshot("base", STORED_PAGES);
    assert_ok(store_load(store, "base", deadline, &snapshot, &error));
    size_t state_length = snapshot->manifest.machine_length;
    record_two_pages(snapshot);

    struct decoder record = {.data = snapshot->manifest.machine + state_length,
                             .length = snapshot->manifest.machine_length - state_length};
    struct decoder runs = working_set_load(WORKING_SET_START, &record);
    expect_run(&runs, READ_PAGE, false);
    expect_run(&runs, WRITTEN_PAGE, true);
    ck_assert_uint_eq(runs.length, 0);

    thaw_sandbox *clone;
    assert_ok(sandbox_restore(store, snapshot, &(struct settings){0}, deadline, &clone, &error));
    ck_assert_uint_eq(probe_ask(clone, PROBE_READ, 0, STORED_PAGES).value, STORED_PAGES);
    thaw_sandbox_destroy(clone);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("host kernel", &tests);
    /* Their loops count vCPUs. */
    tcase_add_loop_test(tests, the_cycle_counter_of_a_young_guest_goes_on_after_a_restore, 1, 3);
    tcase_add_loop_test(tests, the_cycle_counter_follows_a_reset_to_a_moment_later, 1, 3);
    /* With userfaultfd, where the host has it, and then with that refused. */
    tcase_add_loop_test(tests, exactly_the_touched_pages_are_recorded_and_a_clone_runs_with_them, 0,
                        2);
    suite_add_tcase(suite, tests);
    return suite;
}
