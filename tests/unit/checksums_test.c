/* A changed byte in a layer is found, also after the layer was merged into another. */
#include "snapshot/checksums.h"

#include <fcntl.h>
#include <zlib.h>

#include "base/io.h"
#include "snapshot/crc.h"
#include "snapshot/export.h"
#include "tests/support/suite.h"
#include "tests/support/volumes.h"

#define FAR_BLOCK 200 /* beyond a hole that one read does not span */

static struct manifest image;
static struct volume *const disk = &image.volumes[FIRST_DISK_VOLUME];
static struct layer *const first_layer = &image.volumes[FIRST_DISK_VOLUME].layers[0];

/* One layer, in a file that can be changed. */
static void set_up(void)
{
    size_t length;
    struct tape tape = blank_tape();
    image = (struct manifest){.volume_count = FIRST_DISK_VOLUME + 1};
    REQUIRE_OK(volume_grow(disk, 8 * MIB, error));
    tape_put_blocks(&tape, 0, 2, 'a');
    tape_put_blocks(&tape, FAR_BLOCK, 1, 'z');
    commit_tape(disk, &tape);
    AUTO_FREE uint8_t *bytes = contents_of(first_layer->fd, &length);
    close(first_layer->fd);
    first_layer->fd = file_holding(bytes, length);
}

static void tear_down(void)
{
    manifest_close(&image);
}

static int32_t verify_first_layer(thaw_error *error)
{
    bool has_checksums;
    uint64_t checked_bytes;
    TRY(layer_verify(first_layer, &has_checksums, &checked_bytes, error));
    REQUIRE(has_checksums && checked_bytes >= 3 * VOLUME_BLOCK);
    return THAW_OK;
}

static void flip(uint64_t offset, uint8_t bits)
{
    uint8_t byte;
    REQUIRE(io_read_at(first_layer->fd, &byte, 1, offset));
    byte ^= bits;
    REQUIRE(io_write_at(first_layer->fd, &byte, 1, offset));
}

/* As on another file system, where the layer cannot be linked. */
static void merge_with_a_change(void)
{
    struct volume next = {0};
    struct tape tape = blank_tape();
    struct test_layers layers = test_layers();
    layers.refused_id = first_layer->id;
    tape_put_blocks(&tape, 2, 1, 'b');
    REQUIRE_OK(changes_put_end(&tape.sink, error));
    REQUIRE_OK(volume_commit(&next, disk, &tape.source, DISK_EXTENTS_MAX, &layers.base, error));
    REQUIRE(next.layer_count == 1 && next.layers[0].id != first_layer->id);
    volume_close(disk);
    *disk = next;
    buffer_free(&tape.bytes);
}

START_TEST(a_sound_layer_stays_sound_through_a_merge)
{
    REQUIRE_OK(verify_first_layer(error));
    merge_with_a_change();
    REQUIRE_OK(verify_first_layer(error));
}
END_TEST

START_TEST(every_flipped_bit_of_the_trailer_is_found)
{
    for (size_t bit = 0; bit < 8 * sizeof(struct layer_trailer); bit++) {
        uint64_t offset = first_layer->end * VOLUME_BLOCK + bit / 8;
        flip(offset, 1 << bit % 8);
        REQUIRE_FAILURE(verify_first_layer(error), THAW_E_CORRUPT, "layer");
        flip(offset, 1 << bit % 8);
    }
}
END_TEST

static const uint64_t places[] = {
    0,
    2 * VOLUME_BLOCK - 1,
    100 * VOLUME_BLOCK, /* in the hole */
    FAR_BLOCK *VOLUME_BLOCK + 7,
    (FAR_BLOCK + 1) * VOLUME_BLOCK,     /* in the table */
    (FAR_BLOCK + 2) * VOLUME_BLOCK - 1, /* in its padding */
};

static void require_lasting_damage(void)
{
    AUTO_CLOSE int fd = file_holding("", 0);
    REQUIRE_FAILURE(verify_first_layer(error), THAW_E_CORRUPT, "checksum");
    REQUIRE_FAILURE(export_write(&image, fd, error), THAW_E_CORRUPT, "checksum");
    merge_with_a_change();
    REQUIRE_FAILURE(verify_first_layer(error), THAW_E_CORRUPT, "checksum");
}

START_TEST(a_flipped_bit_is_found_and_no_copy_hides_it)
{
    flip(places[_i], 1);
    require_lasting_damage();
}
END_TEST

START_TEST(so_is_a_block_that_became_a_hole)
{
    REQUIRE(fallocate(first_layer->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                      FAR_BLOCK * VOLUME_BLOCK) == 0);
    require_lasting_damage();
}
END_TEST

START_TEST(damage_in_a_block_that_was_overwritten_stops_no_export)
{
    struct tape tape = blank_tape();
    AUTO_CLOSE int fd = file_holding("", 0);
    flip(0, 1);
    tape_put_blocks(&tape, 0, 1, 'b');
    commit_tape(disk, &tape);
    REQUIRE_OK(export_write(&image, fd, error));
}
END_TEST

START_TEST(the_crc_is_zlibs_at_any_length_and_alignment)
{
    static uint8_t data[2 * VOLUME_BLOCK];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (uint8_t)random();
    for (size_t length = 0; length <= VOLUME_BLOCK; length++)
        REQUIRE(crc_of(data + length % 17, length) == crc32_z(0, data + length % 17, length));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("checksums");
    TCase *tests = tcase_create("checksums");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_crc_is_zlibs_at_any_length_and_alignment);
    tcase_add_test(tests, a_sound_layer_stays_sound_through_a_merge);
    tcase_add_test(tests, every_flipped_bit_of_the_trailer_is_found);
    tcase_add_loop_test(tests, a_flipped_bit_is_found_and_no_copy_hides_it, 0, COUNT_OF(places));
    tcase_add_test(tests, so_is_a_block_that_became_a_hole);
    tcase_add_test(tests, damage_in_a_block_that_was_overwritten_stops_no_export);
    suite_add_tcase(suite, tests);
    return suite;
}
