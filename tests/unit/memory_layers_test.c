/* Guest memory and its layers against a flat array, through long seeded runs. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "snapshot/memory.h"
#include "snapshot/private_pages.h"
#include "tests/support/layer_model.h"
#include "tests/support/suite.h"

#define SIZE (8 * MIB)
#define BLOCKS ((uint32_t)(SIZE / VOLUME_BLOCK))

static struct memory memory;
static struct volume bases[2], origin;
static uint8_t model[SIZE], origin_model[SIZE];
static bool touched[BLOCKS]; /* may be a private page */
static bool refuses_scan;

/* Takes the place of the C library's, to play a kernel from before PAGEMAP_SCAN. */
int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    errno = ENOTTY;
    return refuses_scan ? -1 : (int)syscall(SYS_ioctl, fd, request, argument);
}

/* The old base must outlast the rebase. */
static void rebase(struct volume next, enum rebase_way way)
{
    bool is_second = memory.base == &bases[0];
    bases[is_second] = next;
    REQUIRE_OK(memory_rebase(&memory, &bases[is_second], way, error));
    volume_close(&bases[!is_second]);
    if (way == REBASE_DROP)
        memset(touched, false, sizeof touched);
}

static void open_memory(void)
{
    struct memory_layout layout = {.low_size = SIZE / 2, .high_address = 4 * GIB};
    REQUIRE_OK(memory_open(&memory, SIZE, &layout, open("/proc/self/pagemap", O_RDONLY), error));
}

static void set_up(void)
{
    struct volume blank = {0};
    open_memory();
    REQUIRE_OK(volume_grow(&origin, SIZE, error));
    REQUIRE_OK(volume_copy(&blank, &origin, error));
    rebase(blank, REBASE_DROP);
}

static void tear_down(void)
{
    memory_close(&memory);
    volume_close(&bases[0]);
    volume_close(&bases[1]);
    volume_close(&origin);
}

static void note_touch(uint64_t offset, size_t length)
{
    uint64_t page = (uint64_t)getpagesize();
    for (uint64_t at = round_down(offset, page); at < round_up(offset + length, page);
         at += VOLUME_BLOCK)
        touched[at / VOLUME_BLOCK] = true;
}

/* As a new monitor does, which expects every page to be written. Says whether it patched any. */
static bool restore(struct volume next)
{
    memory_close(&memory);
    volume_close(&bases[0]);
    volume_close(&bases[1]);
    open_memory();
    bitmap_assign(&memory.guessed_blocks, 0, BLOCKS, true);
    rebase(next, REBASE_DROP);
    REQUIRE_OK(memory_find_private_blocks(&memory, error));
    for (uint32_t block = 0; block < BLOCKS; block++)
        touched[block] = bitmap_has(&memory.private_blocks, block);
    return memory.mapped.count < memory.base->map.count;
}

/* As a learned profile does, in any part of the memory. */
static void copy_ahead(uint64_t offset, size_t length)
{
    uint64_t page = (uint64_t)getpagesize();
    for (uint64_t at = round_down(offset, page); at < offset + length; at += page) {
        bitmap_assign(&memory.guessed_blocks, (uint32_t)(at / VOLUME_BLOCK),
                      (uint32_t)((at + page) / VOLUME_BLOCK), true);
        *(volatile uint8_t *)&memory.host[at] = model[at];
    }
}

static void change(void)
{
    uint32_t kind = random_below(24);
    size_t length = kind == 0 ? random_below(SIZE) : random_length(256 * KIB);
    uint64_t offset = random_below(SIZE - length + 1);
    if (kind == 0) {
        uint64_t first = round_up(offset, MEMORY_UNIT);
        uint64_t end = round_down(offset + length, MEMORY_UNIT);
        memory_release(&memory, memory.host + offset, length);
        memset(model + first, 0, MAX(first, end) - first);
        return;
    }
    if (kind == 22)
        copy_ahead(offset / 2, length);
    if (kind == 23) {
        /* What was released differs from the base wherever that is not zeros. */
        if (bitmap_has(&memory.released_units, (uint32_t)(offset / MEMORY_UNIT)))
            note_touch(round_down(offset, MEMORY_UNIT), MEMORY_UNIT);
        memory_copy_unit(&memory, (uint32_t)(offset / MEMORY_UNIT));
    }
    memset(model + offset, 0, length);
    if (kind > 3)
        fill_with_news(model + offset, length);
    note_touch(offset, length);
    if (kind % 2) {
        memcpy(memory.host + offset, model + offset, length);
    } else { /* by the kernel, as a device's read from a file or a socket does it */
        AUTO_CLOSE int fd = file_holding(model + offset, length);
        REQUIRE(pread(fd, memory.host + offset, length, 0) == (ssize_t)length);
    }
}

static struct volume commit(struct history *history)
{
    struct tape changes = blank_tape();
    uint64_t touched_blocks = 0;
    for (uint32_t i = 0; i < BLOCKS; i++)
        touched_blocks += touched[i];
    REQUIRE_OK(memory_put_changes(&memory, &changes.sink, error));
    return commit_and_check(memory.base, &changes, model, touched_blocks, history);
}

START_TEST(memory_equals_its_model)
{
    struct history history = {.extents_max = _i / 2 % 2 ? 16 : MEMORY_EXTENTS_MAX};
    refuses_scan = _i % 2;
    srandom((unsigned)_i + 1);
    for (int round = soaking() ? 1500 : 70; round > 0; round--) {
        for (uint32_t left = random_below(12); left > 0; left--)
            change();
        uint32_t action = random_below(16);
        struct volume next = {0};
        if (action < 2) {
            REQUIRE_OK(volume_copy(&next, &origin, error));
            memcpy(model, origin_model, SIZE);
            rebase(next, action ? REBASE_OVERWRITE : REBASE_DROP);
        } else if (action < 6) { /* a snapshot that the memory is not moved to */
            volume_close(&origin);
            origin = commit(&history);
            memcpy(origin_model, model, SIZE);
        } else if (action < 9) {
            restore(commit(&history));
        } else {
            rebase(commit(&history), REBASE_DROP);
        }
        /* Reading maps pages too, and must not make them count as written. */
        if (action % 3 == 0)
            REQUIRE(memcmp(memory.host, model, SIZE) == 0);
    }
    ck_assert(memcmp(memory.host, model, SIZE) == 0);
    ck_assert_uint_gt(history.merges, 0);
}
END_TEST

static void rebase_on_letters(void)
{
    struct tape changes = blank_tape();
    struct volume full = {0};
    REQUIRE_OK(volume_copy(&full, &origin, error));
    tape_put_blocks(&changes, 0, BLOCKS, 'a');
    commit_tape(&full, &changes);
    rebase(full, REBASE_DROP);
}

/* The first way back has the page in the layer beneath, and the second in the patch's own. */
START_TEST(a_patched_page_is_saved_and_rolled_back_as_any_other)
{
    struct history history = {.extents_max = MEMORY_EXTENTS_MAX};
    size_t page = (size_t)getpagesize();
    struct volume ways_back[2] = {0}, next = {0};
    rebase_on_letters();
    REQUIRE_OK(volume_copy(&ways_back[0], memory.base, error));
    memset(model, 'a', SIZE);
    model[page] = model[3 * page] = memory.host[page] = memory.host[3 * page] = 'b';
    note_touch(0, 4 * page);
    ways_back[1] = commit(&history);
    REQUIRE_OK(volume_copy(&next, &ways_back[1], error));
    ck_assert(restore(next) || page > 8 * VOLUME_BLOCK);
    ck_assert(memcmp(memory.host, model, SIZE) == 0);

    model[page] = memory.host[page] = 'c';
    note_touch(page, page);
    next = commit(&history);
    volume_close(&next);
    rebase(ways_back[_i % 2], _i / 2 ? REBASE_OVERWRITE : REBASE_DROP);
    volume_close(&ways_back[!(_i % 2)]);
    model[page] = model[3 * page] = _i % 2 ? 'b' : 'a';
    ck_assert(memcmp(memory.host, model, SIZE) == 0);
}
END_TEST

START_TEST(a_guessed_page_that_comes_back_after_a_release_is_saved)
{
    struct history history = {.extents_max = MEMORY_EXTENTS_MAX};
    size_t page = (size_t)getpagesize();
    rebase_on_letters();
    memset(model, 'a', SIZE);
    copy_ahead(0, page);
    memory_release(&memory, memory.host, MEMORY_UNIT);
    memset(model + page, 0, MEMORY_UNIT - page);
    memset(memory.host, 'a', page);
    note_touch(0, MEMORY_UNIT);
    rebase(commit(&history), REBASE_DROP);
    ck_assert(memcmp(memory.host, model, SIZE) == 0);
}
END_TEST

/* Counts the mappings of the guest's memory, and those among them that have the flag. */
static size_t count_mappings(const char *flag, size_t *flagged)
{
    char line[LINE_MAX];
    size_t count = 0;
    bool is_guests = false;
    FILE *file = fopen("/proc/self/smaps", "re");
    for (*flagged = 0; fgets(line, sizeof line, file);) {
        char *end;
        uintptr_t start = strtoull(line, &end, 16);
        if (*end == '-')
            is_guests = start - (uintptr_t)memory.host < SIZE;
        if (is_guests && strstr(line, "VmFlags:")) {
            count++;
            *flagged += strstr(line, flag) != NULL;
        }
    }
    fclose(file);
    return count;
}

START_TEST(the_choice_of_huge_pages_outlasts_a_release_and_a_rebase)
{
    const char *flag = _i ? " hg" : " nh";
    size_t flagged;
    memory_use_huge_pages(&memory, _i);
    rebase_on_letters();
    ck_assert(count_mappings(flag, &flagged) == 1 && flagged == 1);
    memory_release(&memory, memory.host + MEMORY_UNIT, MEMORY_UNIT);
    ck_assert(count_mappings(flag, &flagged) == 3 && flagged == 3);
}
END_TEST

START_TEST(a_page_that_was_copied_but_not_changed_is_not_saved)
{
    struct tape changes = blank_tape();
    struct run_header run;
    size_t page = (size_t)getpagesize();
    rebase_on_letters();
    memset(memory.host, 'a', 5 * page);
    memory.host[3 * page - 1] = 'b';
    memset(memory.host + 9 * page, 'a', page);
    REQUIRE_OK(memory_put_changes(&memory, &changes.sink, error));
    REQUIRE_OK(changes.source.get(&changes.source, &run, sizeof run, error));
    ck_assert(run.first * VOLUME_BLOCK == 2 * page && run.count * VOLUME_BLOCK == page);
    ck_assert_uint_eq(changes.bytes.length, 2 * sizeof run + page);
    buffer_free(&changes.bytes);
}
END_TEST

/* More runs than one call of either kind returns. */
START_TEST(exactly_the_written_pages_are_found)
{
    struct tape changes = blank_tape();
    size_t page = (size_t)getpagesize();
    rebase_on_letters();
    for (size_t at = 0; at < SIZE; at += 2 * page)
        memory.host[at] = memory.host[at + page];

    refuses_scan = _i;
    REQUIRE_OK(memory_put_changes(&memory, &changes.sink, error));
    buffer_free(&changes.bytes);
    for (uint32_t block = 0; block < BLOCKS; block++)
        REQUIRE(bitmap_has(&memory.private_blocks, block) ==
                (block * VOLUME_BLOCK / page % 2 == 0));
    ck_assert(block_is(memory.base, 0, 'a'));
}
END_TEST

START_TEST(an_address_range_must_lie_whole_in_one_part_of_memory)
{
    ck_assert_ptr_eq(memory_at(&memory, 0, SIZE / 2), memory.host);
    ck_assert_ptr_eq(memory_at(&memory, 4 * GIB, SIZE / 2), memory.host + SIZE / 2);
    ck_assert_ptr_null(memory_at(&memory, 1, SIZE / 2));
    ck_assert_ptr_null(memory_at(&memory, 4 * GIB + 1, SIZE / 2));
    ck_assert_ptr_null(memory_at(&memory, 4 * GIB - 1, 1));
    ck_assert_ptr_null(memory_at(&memory, 1, UINT64_MAX));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("memory layers");
    TCase *tests = tcase_create("memory layers");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, memory_equals_its_model, 0, soaking() ? 16 : 4);
    tcase_add_loop_test(tests, exactly_the_written_pages_are_found, 0, 2);
    tcase_add_loop_test(tests, the_choice_of_huge_pages_outlasts_a_release_and_a_rebase, 0, 2);
    tcase_add_loop_test(tests, a_patched_page_is_saved_and_rolled_back_as_any_other, 0, 4);
    tcase_add_test(tests, a_guessed_page_that_comes_back_after_a_release_is_saved);
    tcase_add_test(tests, a_page_that_was_copied_but_not_changed_is_not_saved);
    tcase_add_test(tests, an_address_range_must_lie_whole_in_one_part_of_memory);
    suite_add_tcase(suite, tests);
    return suite;
}
