/* Snapshots, forks, resets and exports of a running probe. */
#include "tests/support/probe_client.h"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/io.h"

/* The probe's 32 packet buffers, and its rings, variables and stacks. */
#define OWN_PAGES 40
#define DESCRIPTORS_PER_CLONE 2
#define TIMER_CYCLES 1000000

static thaw_sandbox *next_generation(thaw_sandbox *sandbox)
{
    assert_ok(thaw_sandbox_snapshot(sandbox, "generation", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    sandbox = probe_restore("generation");
    assert_ok(thaw_store_remove(store, "generation", 0, &error));
    return sandbox;
}

START_TEST(clones_share_a_past_and_nothing_else)
{
    probe_store_snapshot("base", 100);
    thaw_sandbox *one = probe_restore("base");
    thaw_sandbox *other = probe_restore("base");
    ck_assert_uint_eq(probe_ask(one, PROBE_WRITE, 0, 200).value, 100);
    ck_assert_uint_eq(probe_ask(one, PROBE_READ, 0, 200).value, 400);
    ck_assert_uint_eq(probe_ask(other, PROBE_READ, 0, 200).value, 100);
    thaw_sandbox_destroy(one);
    thaw_sandbox_destroy(other);
}
END_TEST

START_TEST(clones_share_descriptors_but_not_with_a_new_snapshot_of_the_same_name)
{
    probe_store_snapshot("base", 100);
    thaw_sandbox *first = probe_restore("base");
    size_t descriptors = count_entries("/proc/self/fd");
    thaw_sandbox *second = probe_restore("base");
    ck_assert_uint_le(count_entries("/proc/self/fd"), descriptors + DESCRIPTORS_PER_CLONE);
    thaw_sandbox_destroy(first);

    assert_ok(thaw_store_remove(store, "base", 0, &error));
    probe_store_snapshot("base", 7);
    thaw_sandbox *third = probe_restore("base");
    ck_assert_uint_eq(probe_ask(third, PROBE_READ, 0, 200).value, 7);
    assert_ok(thaw_sandbox_reset(second, NULL, PATIENCE_MS, &error));
    ck_assert_uint_eq(probe_ask(second, PROBE_READ, 0, 200).value, 100);
    thaw_sandbox_destroy(second);
    thaw_sandbox_destroy(third);
}
END_TEST

START_TEST(reading_a_restored_page_does_not_copy_it)
{
    probe_store_snapshot("base", 8192);
    thaw_sandbox *sandbox = probe_restore("base");
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, 0, 8192).value, 8192);
    ck_assert_uint_lt(usage_of(sandbox).private_memory_bytes, 4 * MIB);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(memory_above_4_gib_is_saved_in_its_place)
{
    uint64_t far = 5 * GIB / PROBE_PAGE_SIZE;
    uint64_t across_the_hole = (3 * GIB - 16 * MIB) / PROBE_PAGE_SIZE - 5;
    /* After a restore, so that KVM may not have been told of this memory yet. */
    thaw_sandbox *sandbox = next_generation(probe_boot(1, 6 * GIB));
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_WRITE, far, 3).value, 0);
    probe_ask(sandbox, PROBE_WRITE, across_the_hole, 10);
    for (int i = 0; i < 2; i++) {
        sandbox = next_generation(sandbox);
        ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, far - 1, 5).value, 3);
        ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, across_the_hole, 10).value, 20);
    }
    thaw_sandbox_destroy(sandbox);
}
END_TEST

/* The probe sets its timer again only once it has fired, so a single lost tick stops the count. */
START_TEST(timers_fire_in_every_generation)
{
    thaw_sandbox *sandbox = probe_boot(_i, 0);
    probe_ask(sandbox, PROBE_TICKS, 0, TIMER_CYCLES);
    for (int generation = 0; generation < count_for_host(8, 40, 500); generation++) {
        sandbox = next_generation(sandbox);
        if (generation % 2)
            assert_ok(thaw_sandbox_reset(sandbox, NULL, PATIENCE_MS, &error));
        uint64_t ticks = probe_ask(sandbox, PROBE_TICKS, 0, 0).value;
        deadline_t deadline = deadline_after_ms(PATIENCE_MS);
        while (probe_ask(sandbox, PROBE_TICKS, 0, 0).value < ticks + 3)
            ck_assert_msg(deadline_left_ms(deadline) > 0, "generation %d has no timer", generation);
    }
    thaw_sandbox_destroy(sandbox);
}
END_TEST

/* Checks that the console goes on with the alphabet after `last`, and says where it ends. */
static char follow_letters(thaw_sandbox *sandbox, char last)
{
    AUTO_FREE char *text = NULL;
    uint64_t length = 0;
    assert_ok(thaw_sandbox_console(sandbox, &text, &length, &error));
    /* A console that has filled up has lost its start. */
    for (uint64_t i = 0; i < length; last = text[i++]) {
        if (text[i] != (last == 'z' ? 'a' : last + 1) && (i > 0 || length < 64 * KIB))
            ck_abort_msg("'%c' follows '%c' at %llu", text[i], last, (unsigned long long)i);
    }
    return last;
}

START_TEST(no_port_access_is_lost_or_repeated_across_a_snapshot)
{
    thaw_sandbox *sandbox = probe_boot(_i, 0);
    char last = 'z';
    probe_ask(sandbox, PROBE_CHATTER, 0, 0);
    for (int cycle = 0; cycle < count_for_host(8, 40, 1000); cycle++) {
        probe_await_console(sandbox, 1);
        assert_ok(thaw_sandbox_pause(sandbox, PATIENCE_MS, &error));
        last = follow_letters(sandbox, last);
        sandbox = next_generation(sandbox);
    }
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(a_later_snapshot_writes_only_what_changed)
{
    probe_store_snapshot("base", 4096);
    thaw_sandbox *sandbox = probe_restore("base");
    probe_ask(sandbox, PROBE_READ, 0, 4096);
    probe_ask(sandbox, PROBE_WRITE, 1000, 500);
    assert_ok(thaw_sandbox_snapshot(sandbox, "second", PATIENCE_MS, &error));
    ck_assert_uint_le(usage_of(sandbox).last_save_bytes, (500 + OWN_PAGES) * PROBE_PAGE_SIZE);
    probe_ask(sandbox, PROBE_WRITE, 3000, 10);
    assert_ok(thaw_sandbox_snapshot(sandbox, "third", PATIENCE_MS, &error));
    ck_assert_uint_le(usage_of(sandbox).last_save_bytes, (10 + OWN_PAGES) * PROBE_PAGE_SIZE);
    thaw_sandbox_destroy(sandbox);

    assert_ok(thaw_store_remove(store, "base", 0, &error));
    assert_ok(thaw_store_remove(store, "second", 0, &error));
    sandbox = probe_restore("third");
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, 0, 4096).value, 4096 + 500 + 2 * 10);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(forks_go_their_own_ways_and_can_be_stored)
{
    thaw_sandbox *copies[4];
    thaw_sandbox *parent = probe_boot(_i, 0);
    /* So much that the parent shares it with its forks, and need not write it for the next. */
    probe_ask(parent, PROBE_WRITE, 0, 3000);
    AUTO_CLOSE int stream = probe_connect(parent, PROBE_PORT);
    assert_ok(thaw_sandbox_fork(parent, 3, copies, PATIENCE_MS, &error));
    struct probe_reply reply;
    ck_assert(probe_exchange(stream, (struct probe_request){PROBE_WRITE, 0, 10}, &reply));
    assert_ok(thaw_sandbox_fork(parent, 1, &copies[3], PATIENCE_MS, &error));
    ck_assert_uint_le(usage_of(parent).last_save_bytes, (10 + OWN_PAGES) * PROBE_PAGE_SIZE);
    /* Those few pages stay the parent's own, and must reach its later forks too. */
    thaw_sandbox *later;
    assert_ok(thaw_sandbox_fork(parent, 1, &later, PATIENCE_MS, &error));
    ck_assert_uint_eq(probe_ask(later, PROBE_READ, 0, 1000).value, 1010);
    thaw_sandbox_destroy(later);
    thaw_sandbox_destroy(parent);

    for (uint64_t i = 0; i < 3; i++)
        ck_assert_uint_eq(probe_ask(copies[i], PROBE_WRITE, 0, 1000).value, 1000);
    copies[3] = next_generation(copies[3]);
    ck_assert_uint_eq(probe_ask(copies[3], PROBE_READ, 0, 1000).value, 1010);
    for (size_t i = 0; i < COUNT_OF(copies); i++)
        thaw_sandbox_destroy(copies[i]);
}
END_TEST

START_TEST(a_reset_goes_back_in_the_same_monitor)
{
    probe_store_snapshot("base", 100);
    thaw_sandbox *sandbox = probe_restore("base");
    pid_t monitor = usage_of(sandbox).monitor_pid;
    probe_ask(sandbox, PROBE_WRITE, 50, 100);
    assert_ok(thaw_sandbox_snapshot(sandbox, "later", PATIENCE_MS, &error));
    /* Few pages are overwritten in place, and many are dropped. */
    static const uint64_t changes[] = {10, 12000, 300};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        struct probe_reply reply;
        AUTO_CLOSE int stream = probe_connect(sandbox, PROBE_PORT);
        probe_ask(sandbox, PROBE_WRITE, 0, changes[i]);
        assert_ok(thaw_sandbox_reset(sandbox, NULL, PATIENCE_MS, &error));
        ck_assert(!probe_exchange(stream, (struct probe_request){.operation = PROBE_READ}, &reply));
        reply = probe_ask(sandbox, PROBE_READ, 0, 12000);
        ck_assert_uint_eq(reply.counter, 1);
        ck_assert_uint_eq(reply.value, 100);
    }
    assert_ok(thaw_sandbox_reset(sandbox, "later", PATIENCE_MS, &error));
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, 0, 1000).value, 50 + 2 * 100);
    ck_assert_int_eq(usage_of(sandbox).monitor_pid, monitor);

    thaw_sandbox *larger = probe_boot(1, 256 * MIB);
    assert_fails(thaw_sandbox_reset(larger, "base", PATIENCE_MS, &error), THAW_E_INVALID, "memory");
    assert_fails(thaw_sandbox_reset(larger, NULL, PATIENCE_MS, &error), THAW_E_INVALID, "booted");
    ck_assert_uint_eq(probe_counter(larger), 0);
    thaw_sandbox_destroy(larger);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

static int open_for_damage(const char *pattern, uint64_t *size)
{
    glob_t found;
    ck_assert_int_eq(glob(pattern, 0, NULL, &found), 0);
    ck_assert_int_eq(chmod(found.gl_pathv[0], S_IRUSR | S_IWUSR), 0);
    int fd = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);
    globfree(&found);
    ck_assert(io_size(fd, size));
    return fd;
}

static const struct {
    const char *file;
    int64_t offset; /* of a byte to change, or below 0 how many to cut off */
    int32_t code;
    const char *words;
} damages[] = {
    {"state", -1, THAW_E_CORRUPT, "truncated"},
    {"state", 1000, THAW_E_CORRUPT, "checksum"},
    {"state", 8, THAW_E_INCOMPATIBLE, "format version"},
    {"state", 12, THAW_E_INCOMPATIBLE, "architecture"},
    {"*.layer", -4096, THAW_E_CORRUPT, "truncated"},
};

START_TEST(a_damaged_snapshot_is_refused_with_the_reason)
{
    uint64_t size;
    probe_store_snapshot("base", 10);
    AUTO_CLOSE int fd = open_for_damage(in_store("names/base/%s", damages[_i].file), &size);
    if (damages[_i].offset < 0)
        ck_assert_int_eq(ftruncate(fd, (off_t)size + damages[_i].offset), 0);
    else
        ck_assert(io_write_at(fd, "\xa5\x5a", 2, (uint64_t)damages[_i].offset));
    thaw_sandbox *sandbox;
    thaw_sandbox_options options = {.size = sizeof options, .from = "base"};
    assert_fails(thaw_sandbox_create(store, &options, &sandbox, &error), damages[_i].code,
                 damages[_i].words);
    assert_ok(thaw_store_remove(store, "base", 0, &error));
}
END_TEST

START_TEST(an_export_stands_alone_and_a_damaged_one_leaves_nothing)
{
    path_t file;
    path_format(file, "%s", in_store("probe.thaw"));
    probe_store_snapshot("base", 300);
    thaw_sandbox *sandbox = probe_restore("base");
    probe_ask(sandbox, PROBE_WRITE, 200, 200);
    assert_ok(thaw_sandbox_suspend(sandbox, "named", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    assert_ok(thaw_store_export(store, "named", file, 0, &error));
    assert_ok(thaw_store_remove(store, "base", 0, &error));
    assert_ok(thaw_store_remove(store, "named", 0, &error));

    assert_ok(thaw_store_import(store, file, "moved", &error));
    assert_fails(thaw_store_import(store, file, "moved", &error), THAW_E_EXISTS, "taken");
    sandbox = probe_restore("moved");
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, 0, 1000).value, 200 + 2 * 200);
    thaw_sandbox_destroy(sandbox);

    uint64_t size;
    AUTO_CLOSE int fd = open_for_damage(file, &size);
    ck_assert_int_eq(ftruncate(fd, (off_t)size - 1), 0);
    assert_fails(thaw_store_import(store, file, "cut", &error), THAW_E_CORRUPT, "truncated");
    ck_assert_uint_eq(count_entries(in_store("names")), 1);
    ck_assert_uint_eq(count_entries(in_store("staging")), 0);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("snapshot", &tests);
    tcase_add_test(tests, clones_share_a_past_and_nothing_else);
    tcase_add_test(tests, clones_share_descriptors_but_not_with_a_new_snapshot_of_the_same_name);
    tcase_add_test(tests, reading_a_restored_page_does_not_copy_it);
    tcase_add_test(tests, memory_above_4_gib_is_saved_in_its_place);
    /* Their loops count vCPUs. */
    tcase_add_loop_test(tests, timers_fire_in_every_generation, 1, 3);
    tcase_add_loop_test(tests, no_port_access_is_lost_or_repeated_across_a_snapshot, 1, 3);
    tcase_add_loop_test(tests, forks_go_their_own_ways_and_can_be_stored, 1, 3);
    tcase_add_test(tests, a_later_snapshot_writes_only_what_changed);
    tcase_add_test(tests, a_reset_goes_back_in_the_same_monitor);
    tcase_add_loop_test(tests, a_damaged_snapshot_is_refused_with_the_reason, 0, COUNT_OF(damages));
    tcase_add_test(tests, an_export_stands_alone_and_a_damaged_one_leaves_nothing);
    return suite;
}
