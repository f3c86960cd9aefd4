/* Export files, and the stream of changes that they share with a monitor's saves. */
#include <string.h>

#include "base/io.h"
#include "base/string_list.h"
#include "snapshot/export.h"
#include "tests/support/suite.h"
#include "tests/support/volumes.h"

#define DISK_BLOCKS ((uint32_t)(TIB / VOLUME_BLOCK))
#define VERSION_OFFSET 8
#define GZIP_DATA_OFFSET 22

static struct manifest image;
static struct manifest imported;
static struct volume *const disk = &image.volumes[FIRST_DISK_VOLUME];

static void set_up(void)
{
    struct tape tape = blank_tape();
    image = (struct manifest){.volume_count = FIRST_DISK_VOLUME + 1};
    REQUIRE(strings_add(&image.metadata, "user=nobody"));
    REQUIRE_OK(volume_grow(disk, TIB, error));
    tape_put_blocks(&tape, 0, 8, 'a');
    commit_tape(disk, &tape);
    tape_put_blocks(&tape, 1, 1, 'b');
    tape_put_blocks(&tape, 2, 1, 0);
    tape_put_blocks(&tape, DISK_BLOCKS - 1, 1, 'z');
    commit_tape(disk, &tape);
}

static void tear_down(void)
{
    manifest_close(&image);
    manifest_close(&imported);
}

static uint8_t *export_image(size_t *length)
{
    AUTO_CLOSE int fd = file_holding("", 0);
    REQUIRE_OK(export_write(&image, fd, error));
    return contents_of(fd, length);
}

static int32_t import(int fd, thaw_error *error)
{
    struct test_layers layers = test_layers();
    manifest_close(&imported);
    int32_t status = export_read(&imported, fd, &layers.base, error);
    close(fd);
    return status;
}

START_TEST(a_huge_sparse_image_comes_back_as_one_small_layer)
{
    size_t length;
    AUTO_FREE uint8_t *file = export_image(&length);
    ck_assert_uint_lt(length, KIB);
    REQUIRE_OK(import(file_holding(file, length), error));
    const struct volume *volume = &imported.volumes[FIRST_DISK_VOLUME];
    require_sound_volume(volume, DISK_EXTENTS_MAX);
    ck_assert(volume->layer_count == 1 && volume->size == TIB);
    ck_assert(block_is(volume, 0, 'a') && block_is(volume, 1, 'b') && block_is(volume, 2, 0));
    ck_assert(block_is(volume, 8, 0) && block_is(volume, DISK_BLOCKS - 1, 'z'));
    ck_assert_str_eq(imported.metadata[0], "user=nobody");
}
END_TEST

START_TEST(a_truncated_damaged_or_lengthened_file_is_refused)
{
    size_t length;
    AUTO_FREE uint8_t *file = export_image(&length);
    uint32_t open_files = count_open_files();
    for (size_t kept = 0; kept < length; kept++)
        REQUIRE_FAILURE(import(file_holding(file, kept), error), THAW_E_CORRUPT,
                        kept < VERSION_OFFSET ? "not a thaw export" : "truncated");
    for (size_t i = GZIP_DATA_OFFSET; i < length; i++) {
        file[i] ^= UINT8_MAX;
        REQUIRE(import(file_holding(file, length), NULL) != THAW_OK);
        file[i] ^= UINT8_MAX;
    }
    file[length] = 0;
    REQUIRE_FAILURE(import(file_holding(file, length + 1), error), THAW_E_CORRUPT, "more follows");
    file[VERSION_OFFSET] = 3;
    REQUIRE_FAILURE(import(file_holding(file, length), error), THAW_E_INCOMPATIBLE, "version 3");
    ck_assert_uint_eq(count_open_files(), open_files);
}
END_TEST

/* An export of the image's manifest as it stands, and then of these runs. */
static int32_t import_crafted(const struct run_header *runs, size_t count, thaw_error *error)
{
    struct buffer state = {0}, contents = {0};
    TRY(manifest_encode(&image, &state, error));
    encode_bytes(&contents, state.data, state.length);
    buffer_add(&contents, runs, count * sizeof *runs);
    int fd = export_holding(contents.data, contents.length);
    buffer_free(&state);
    buffer_free(&contents);
    return import(fd, error);
}

static void blank_the_disk(void)
{
    volume_close(disk);
    REQUIRE_OK(volume_grow(disk, TIB, error));
}

START_TEST(an_export_cannot_name_anything_outside_itself)
{
    static const struct run_header ends[] = {{.kind = RUN_END}, {.kind = RUN_END}};
    REQUIRE_FAILURE(import_crafted(ends, 2, error), THAW_E_CORRUPT, "outside itself");
    blank_the_disk();
    REQUIRE_OK(import_crafted(ends, 2, error));
    disk->mode = THAW_DISK_WRITE_THROUGH;
    REQUIRE_FAILURE(import_crafted(ends, 2, error), THAW_E_CORRUPT, "outside itself");
}
END_TEST

START_TEST(a_state_over_the_limit_is_refused_unread)
{
    uint32_t length = MANIFEST_SIZE_MAX + 1;
    REQUIRE_FAILURE(import(export_holding(&length, sizeof length), error), THAW_E_LIMIT, "8 MiB");
}
END_TEST

static const struct {
    struct run_header run;
    const char *words;
} bad_runs[] = {
    {{RUN_ZEROS, 14, 1}, "out of order"},
    {{RUN_ZEROS, 20, 0}, "out of order"},
    {{RUN_ZEROS, DISK_BLOCKS, 1}, "out of range"},
    {{RUN_DATA, DISK_BLOCKS - 1, 2}, "out of range"},
    {{RUN_DATA, UINT32_MAX, 30}, "out of range"},
    {{0, 20, 1}, "out of order"},
    {{RUN_DATA, 20, DISK_BLOCKS - 20}, "end early"},
    {{RUN_END, 0, 0}, "more follows"},
};

START_TEST(a_bad_run_is_refused)
{
    struct run_header end = {.kind = RUN_END};
    struct run_header runs[] = {end, {RUN_ZEROS, 10, 5}, bad_runs[_i].run, end};
    blank_the_disk();
    REQUIRE_FAILURE(import_crafted(runs, COUNT_OF(runs), error), THAW_E_CORRUPT,
                    bad_runs[_i].words);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("export");
    TCase *tests = tcase_create("export");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_huge_sparse_image_comes_back_as_one_small_layer);
    tcase_add_test(tests, a_truncated_damaged_or_lengthened_file_is_refused);
    tcase_add_test(tests, an_export_cannot_name_anything_outside_itself);
    tcase_add_test(tests, a_state_over_the_limit_is_refused_unread);
    tcase_add_loop_test(tests, a_bad_run_is_refused, 0, COUNT_OF(bad_runs));
    suite_add_tcase(suite, tests);
    return suite;
}
