/* The layered disk against a flat array, through long seeded runs. */
#include <string.h>
#include <sys/stat.h>

#include "snapshot/disk.h"
#include "tests/support/layer_model.h"
#include "tests/support/suite.h"

#define SIZE (5 * MIB + 3 * SECTOR_SIZE)
#define SECTORS (SIZE / SECTOR_SIZE)
#define BLOCKS (SIZE / VOLUME_BLOCK + 1)

static struct volume base, origin;
static struct disk disk;
static uint8_t model[SIZE], origin_model[SIZE], buffer[SIZE];
static bool changed[BLOCKS];

static void open_disk(uint64_t size)
{
    REQUIRE_OK(volume_grow(&base, size, error));
    REQUIRE_OK(disk_open(&disk, &base, file_holding("", 0), error));
}

static void tear_down(void)
{
    disk_close(&disk);
    volume_close(&base);
    volume_close(&origin);
}

static bool transfer(bool (*call)(struct disk *, struct spans *, uint64_t), uint8_t *data,
                     size_t length, uint64_t offset)
{
    size_t cut = random_below(length + 1);
    struct iovec parts[] = {{data, cut}, {data, 0}, {data + cut, length - cut}};
    return call(&disk, &(struct spans){parts, COUNT_OF(parts), length}, offset);
}

static void change_and_read(uint64_t sectors_max)
{
    uint64_t sectors = random_length(sectors_max);
    uint64_t offset = random_below(SECTORS - sectors + 1) * SECTOR_SIZE;
    size_t length = sectors * SECTOR_SIZE;
    uint32_t kind = random_below(8);
    memset(model + offset, 0, length);
    if (kind > 2)
        fill_with_news(model + offset, length);
    REQUIRE(kind < 2 ? disk_zero(&disk, offset, length)
                     : transfer(disk_write, model + offset, length, offset));
    for (uint64_t at = offset; at < offset + length; at += SECTOR_SIZE)
        changed[at / VOLUME_BLOCK] = true;

    offset -= MIN(offset, random_below(32) * SECTOR_SIZE);
    length = MIN(SIZE - offset, length + 64 * SECTOR_SIZE);
    REQUIRE(transfer(disk_read, buffer, length, offset));
    REQUIRE(memcmp(buffer, model + offset, length) == 0);
}

static void rebase(struct volume next)
{
    struct stat scratch;
    volume_close(&base);
    base = next;
    disk_rebase(&disk, &base);
    memset(changed, 0, sizeof changed);
    REQUIRE(fstat(disk.scratch, &scratch) == 0 && scratch.st_blocks == 0);
}

static struct volume commit(struct history *history)
{
    struct tape changes = blank_tape();
    uint64_t changed_blocks = 0;
    for (uint32_t i = 0; i < BLOCKS; i++)
        changed_blocks += changed[i];
    REQUIRE(disk.written_blocks <= changed_blocks);
    REQUIRE_OK(disk_put_changes(&disk, &changes.sink, error));
    return commit_and_check(&base, &changes, model, changed_blocks, history);
}

static const struct {
    uint32_t extents_max;
    uint64_t sectors_max;
} workloads[] = {{DISK_EXTENTS_MAX, 256}, {DISK_EXTENTS_MAX, SECTORS}, {24, 256}, {1, 2048}};

START_TEST(the_disk_equals_its_model)
{
    struct history history = {.extents_max = workloads[_i % COUNT_OF(workloads)].extents_max};
    srandom((unsigned)_i + 1);
    fill_with_news(model, SIZE / 2);
    memcpy(origin_model, model, SIZE);
    REQUIRE_OK(volume_from_file(&base, file_holding(model, SIZE / 2), error));
    open_disk(SIZE);
    REQUIRE_OK(volume_copy(&origin, &base, error));

    for (int round = soaking() ? 2000 : 120; round > 0; round--) {
        for (uint32_t left = random_below(12); left > 0; left--)
            change_and_read(workloads[_i % COUNT_OF(workloads)].sectors_max);
        uint32_t action = random_below(40);
        struct volume next = {0};
        if (action == 0) {
            REQUIRE_OK(volume_copy(&next, &origin, error));
            memcpy(model, origin_model, SIZE);
            rebase(next);
        } else if (action < 5) { /* a snapshot that the disk is not moved to */
            volume_close(&origin);
            origin = commit(&history);
            memcpy(origin_model, model, SIZE);
        } else {
            rebase(commit(&history));
        }
    }
    ck_assert(transfer(disk_read, buffer, SIZE, 0) && memcmp(buffer, model, SIZE) == 0);
    ck_assert_uint_gt(history.merges, 0);
    if (history.extents_max == DISK_EXTENTS_MAX)
        ck_assert_uint_lt(history.merges, history.commits);
}
END_TEST

START_TEST(merging_rewrites_a_block_only_a_few_times)
{
    uint64_t written_blocks = 0;
    open_disk(SIZE);
    for (uint32_t block = 0; block < 1000; block++) {
        struct tape changes = blank_tape();
        struct test_layers layers = test_layers();
        struct volume next = {0};
        tape_put_blocks(&changes, block, 1, 'a');
        REQUIRE_OK(changes_put_end(&changes.sink, error));
        REQUIRE_OK(
            volume_commit(&next, &base, &changes.source, DISK_EXTENTS_MAX, &layers.base, error));
        written_blocks += layers.base.written_bytes / VOLUME_BLOCK;
        buffer_free(&changes.bytes);
        rebase(next);
    }
    ck_assert_uint_le(written_blocks, 1000 * 10); /* log2 of the count */
}
END_TEST

START_TEST(a_disk_that_is_emptied_keeps_no_layer)
{
    struct history history = {.extents_max = DISK_EXTENTS_MAX};
    open_disk(4 * MIB);
    fill_with_news(model, MIB);
    ck_assert(transfer(disk_write, model, MIB, 0));
    memset(changed, true, sizeof changed);
    rebase(commit(&history));
    memset(model, 0, MIB);
    ck_assert(disk_zero(&disk, 0, MIB));
    rebase(commit(&history));
    ck_assert_uint_eq(base.layer_count, 0);
}
END_TEST

/* Searching afresh for the one written block after each discard would outlast the watchdog. */
START_TEST(scattered_discards_are_saved_in_one_pass)
{
    struct tape changes = blank_tape();
    uint32_t discards = 200000;
    open_disk(TIB);
    ck_assert(transfer(disk_write, model, VOLUME_BLOCK, TIB - VOLUME_BLOCK));
    for (uint32_t i = 0; i < discards; i++)
        REQUIRE(disk_zero(&disk, 2 * i * VOLUME_BLOCK, VOLUME_BLOCK));
    REQUIRE_OK(disk_put_changes(&disk, &changes.sink, error));
    ck_assert_uint_eq(changes.bytes.length,
                      (discards + 2) * sizeof(struct run_header) + VOLUME_BLOCK);
    buffer_free(&changes.bytes);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("disk layers");
    TCase *tests = tcase_create("disk layers");
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, the_disk_equals_its_model, 0,
                        (soaking() ? 4 : 1) * COUNT_OF(workloads));
    tcase_add_test(tests, merging_rewrites_a_block_only_a_few_times);
    tcase_add_test(tests, a_disk_that_is_emptied_keeps_no_layer);
    tcase_add_test(tests, scattered_discards_are_saved_in_one_pass);
    suite_add_tcase(suite, tests);
    return suite;
}
