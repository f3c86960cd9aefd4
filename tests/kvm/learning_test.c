/* What a snapshot learns from one clone for the next. It may change their speed, and no more. */
#include "tests/support/probe_client.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "snapshot/codec.h"
#include "snapshot/volume.h"
#include "tests/support/refused_call.h"

#define STORED_PAGES 4096
#define FIRST_BLOCK ((uint32_t)(16 * MIB / VOLUME_BLOCK))
#define FEW 128
/* The probe's 32 packet buffers, and its rings, variables and stacks. */
#define OWN_PAGES 40
#define PROFILE "names/base/profile"

static uint64_t private_pages(thaw_sandbox *sandbox)
{
    return usage_of(sandbox).private_memory_bytes / PROBE_PAGE_SIZE;
}

static uint64_t private_pages_at_start(const char *name)
{
    thaw_sandbox *clone = probe_restore(name);
    uint64_t pages = private_pages(clone);
    thaw_sandbox_destroy(clone);
    return pages;
}

static void write_in_clone(uint64_t start, uint64_t pages)
{
    thaw_sandbox *clone = probe_restore("base");
    probe_ask(clone, PROBE_WRITE, start, pages);
    thaw_sandbox_destroy(clone);
}

static ino_t profile_file(void)
{
    struct stat status;
    return lstat(in_store(PROFILE), &status) == 0 ? status.st_ino : 0;
}

/* How many of the probe's pages from `start` the profile lists in that way. */
static uint32_t listed_pages(const char *name, uint32_t start, uint32_t pages, bool is_written)
{
    static uint8_t file[64 * KIB];
    AUTO_CLOSE int fd = open(in_store("names/%s/profile", name), O_RDONLY | O_CLOEXEC);
    ck_assert(io_read_at(fd, file, sizeof file, 0));
    struct decoder rest = {.data = file + strlen("THAWHINT"), .length = sizeof file / 2};
    ck_assert_uint_eq(decode_u32(&rest), 1);
    uint32_t listed = 0;
    for (struct decoder runs = decode_bytes(&rest); runs.length > 0;) {
        uint32_t first = decode_u32(&runs), end = first + decode_u32(&runs);
        first = MAX(first, FIRST_BLOCK + start);
        end = MIN(end, FIRST_BLOCK + start + pages);
        listed += decode_u32(&runs) == is_written && first < end ? end - first : 0;
    }
    return listed;
}

START_TEST(the_second_clone_has_the_first_ones_pages_and_saves_only_its_own_changes)
{
    if (_i)
        make_call_fail(SYS_userfaultfd);
    probe_store_snapshot("base", STORED_PAGES);
    thaw_sandbox *clone = probe_restore("base");
    uint64_t unlearned = private_pages(clone);
    probe_ask(clone, PROBE_WRITE, 1024, FEW);
    probe_ask(clone, PROBE_READ, 2048, 16);
    thaw_sandbox_destroy(clone);
    ck_assert_uint_eq(listed_pages("base", 0, STORED_PAGES, true), FEW);
    /* Reads are seen exactly or not at all. */
    ck_assert_uint_eq(listed_pages("base", 0, STORED_PAGES, false),
                      _i ? 0 : listed_pages("base", 2048, 16, false));

    clone = probe_restore("base");
    ck_assert_uint_ge(private_pages(clone), unlearned + FEW * 3 / 4);
    ck_assert_uint_eq(probe_ask(clone, PROBE_WRITE, 1024, 1).value, 1);
    ck_assert_uint_eq(probe_ask(clone, PROBE_WRITE, 1024 + FEW - 1, 1).value, 1);
    assert_ok(thaw_sandbox_snapshot(clone, "next", PATIENCE_MS, &error));
    ck_assert_uint_le(usage_of(clone).last_save_bytes,
                      OWN_PAGES * PROBE_PAGE_SIZE + 2 * (uint64_t)getpagesize());
    thaw_sandbox_destroy(clone);
    clone = probe_restore("next");
    ck_assert_uint_eq(probe_ask(clone, PROBE_READ, 0, STORED_PAGES).value, STORED_PAGES + 1 + 2);
    thaw_sandbox_destroy(clone);
}
END_TEST

START_TEST(large_work_is_not_prefetched_for_a_small_clone_and_stays_exact)
{
    probe_store_snapshot("base", STORED_PAGES);
    thaw_sandbox *clone = probe_restore("base");
    uint64_t unlearned = private_pages(clone);
    probe_ask(clone, PROBE_WRITE, 0, STORED_PAGES);
    thaw_sandbox_destroy(clone);

    clone = probe_restore("base");
    probe_ask(clone, PROBE_WRITE, 0, 1);
    ck_assert_uint_le(private_pages(clone), unlearned + FEW);
    ck_assert_uint_eq(probe_ask(clone, PROBE_WRITE, 0, STORED_PAGES / 2).value,
                      STORED_PAGES / 2 + 1);
    assert_ok(thaw_sandbox_snapshot(clone, "half", PATIENCE_MS, &error));
    ck_assert_uint_le(usage_of(clone).last_save_bytes,
                      (STORED_PAGES / 2 + OWN_PAGES) * PROBE_PAGE_SIZE);
    assert_ok(thaw_sandbox_reset(clone, NULL, PATIENCE_MS, &error));
    ck_assert_uint_eq(probe_ask(clone, PROBE_READ, 0, STORED_PAGES).value, STORED_PAGES);
    assert_ok(thaw_sandbox_reset(clone, "half", PATIENCE_MS, &error));
    ck_assert_uint_eq(probe_ask(clone, PROBE_READ, 0, STORED_PAGES).value, 2 * STORED_PAGES);
    thaw_sandbox_destroy(clone);
}
END_TEST

START_TEST(a_profile_is_renewed_only_once_it_is_old)
{
    probe_store_snapshot("base", STORED_PAGES);
    thaw_sandbox *early = probe_restore("base");
    write_in_clone(0, FEW);
    ino_t first = profile_file();
    probe_ask(early, PROBE_WRITE, 1024, FEW);
    thaw_sandbox_destroy(early);
    ck_assert(first != 0 && profile_file() == first);

    ck_assert_int_eq(utimensat(AT_FDCWD, in_store(PROFILE), (struct timespec[2]){{0}}, 0), 0);
    write_in_clone(2048, FEW);
    ck_assert_uint_eq(listed_pages("base", 2048, FEW, true), FEW);
}
END_TEST

START_TEST(a_named_sandbox_learns_from_each_turn)
{
    probe_store_snapshot("base", STORED_PAGES);
    thaw_sandbox *sandbox = probe_restore("base");
    for (uint32_t turn = 0; turn < 3; turn++) {
        probe_ask(sandbox, PROBE_WRITE, turn * 1024ULL, 32);
        assert_ok(thaw_sandbox_suspend(sandbox, "named", PATIENCE_MS, &error));
        thaw_sandbox_destroy(sandbox);
        /* The first turn was a clone's. */
        ck_assert_uint_eq(listed_pages(turn ? "named" : "base", turn * 1024, 32, true), 32);
        assert_ok(thaw_sandbox_open(store, "named", NULL, &sandbox, &error));
    }
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, 0, STORED_PAGES).value,
                      STORED_PAGES + 32 * (1 + 2 + 3));
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(nothing_is_written_for_a_removed_snapshot_or_by_an_unused_clone)
{
    thaw_pool *pool;
    probe_store_snapshot("base", FEW);
    thaw_sandbox *clones[] = {probe_restore("base"), probe_restore("base")};
    assert_ok(thaw_store_remove(store, "base", 0, &error));
    thaw_sandbox_destroy(clones[0]);
    ck_assert_uint_eq(count_entries(in_store("names")), 0);
    probe_store_snapshot("base", FEW);
    thaw_sandbox_destroy(clones[1]);

    thaw_sandbox_options options = {.size = sizeof options, .from = "base"};
    assert_ok(thaw_pool_create(store, &options, 1, &pool, &error));
    thaw_pool_destroy(pool);
    ck_assert_uint_eq(profile_file(), 0);
}
END_TEST

START_TEST(a_stuck_monitor_can_be_destroyed_while_it_learns)
{
    probe_store_snapshot("base", FEW);
    thaw_sandbox *clone = probe_restore("base");
    pid_t monitor = usage_of(clone).monitor_pid;
    ck_assert_int_eq(kill(monitor, SIGSTOP), 0);
    ck_assert_int_eq(waitid(P_PID, monitor, &(siginfo_t){0}, WSTOPPED | WNOWAIT | __WALL), 0);
    thaw_sandbox_destroy(clone);
    ck_assert_uint_eq(profile_file(), 0);
}
END_TEST

#define WORDS(...)                                                                                 \
    {                                                                                              \
        (const uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__})                         \
    }
#define HEADER 0x57414854, 0x544e4948 /* "THAWHINT" */

static const struct {
    const uint32_t *words;
    size_t length;
} bad_profiles[] = {
    WORDS(0x6c6c6568),
    WORDS(HEADER, 2, 12, FIRST_BLOCK, FEW, 1, 0),                          /* a later version */
    WORDS(HEADER, 1, 4000, FIRST_BLOCK, FEW, 1),                           /* cut short */
    WORDS(HEADER, 1, 12, UINT32_MAX, 2, 1, 12, 1U << 30, 512, 1),          /* outside the memory */
    WORDS(HEADER, 1, 12, 0, 32768, 1, 0),                                  /* all of it */
    WORDS(HEADER, 1, 24, FIRST_BLOCK + FEW, 1, 1, FIRST_BLOCK, FEW, 1, 0), /* falling */
};

START_TEST(a_bad_profile_is_passed_over)
{
    probe_store_snapshot("base", STORED_PAGES);
    uint64_t unlearned = private_pages_at_start("base");
    for (size_t i = 0; i < COUNT_OF(bad_profiles) + 3; i++) {
        const char *path = in_store(PROFILE);
        ck_assert_int_eq(remove(path), 0);
        if (i < COUNT_OF(bad_profiles)) {
            AUTO_CLOSE int fd = creat(path, S_IRUSR | S_IWUSR);
            ck_assert(io_write_at(fd, bad_profiles[i].words, bad_profiles[i].length, 0));
        } else {
            size_t kind = i - COUNT_OF(bad_profiles);
            ck_assert(!(kind == 0   ? mkfifo(path, S_IRUSR)
                        : kind == 1 ? mkdir(path, S_IRWXU)
                                    : symlink("state", path)));
        }
        thaw_sandbox *clone = probe_restore("base");
        ck_assert_uint_le(private_pages(clone), unlearned + FEW / 2);
        ck_assert_uint_eq(probe_ask(clone, PROBE_READ, 0, FEW).value, FEW);
        thaw_sandbox_destroy(clone);
    }
}
END_TEST

/* Root could write in spite of any mode, so the call that publishes a file is refused instead. */
START_TEST(a_store_that_cannot_be_written_serves_clones_as_before)
{
    probe_store_snapshot("base", FEW);
    size_t files = count_entries(in_store("names/base"));
#ifdef SYS_rename
    make_call_fail(SYS_rename);
#endif
    make_call_fail(SYS_renameat);
    for (int i = 0; i < 2; i++)
        write_in_clone(0, FEW);
    ck_assert_uint_eq(count_entries(in_store("names/base")), files);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("learning", &tests);
    /* With userfaultfd, where the host has it, and then with that refused. */
    tcase_add_loop_test(
        tests, the_second_clone_has_the_first_ones_pages_and_saves_only_its_own_changes, 0, 2);
    tcase_add_test(tests, large_work_is_not_prefetched_for_a_small_clone_and_stays_exact);
    tcase_add_test(tests, a_profile_is_renewed_only_once_it_is_old);
    tcase_add_test(tests, a_named_sandbox_learns_from_each_turn);
    tcase_add_test(tests, nothing_is_written_for_a_removed_snapshot_or_by_an_unused_clone);
    tcase_add_test(tests, a_stuck_monitor_can_be_destroyed_while_it_learns);
    tcase_add_test(tests, a_bad_profile_is_passed_over);
    tcase_add_test(tests, a_store_that_cannot_be_written_serves_clones_as_before);
    return suite;
}
