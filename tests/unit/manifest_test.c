/* The state file, and the codec beneath it. */
#include <string.h>

#include "base/string_list.h"
#include "tests/support/suite.h"
#include "tests/support/volumes.h"

#define VERSION_OFFSET 8
#define ARCHITECTURE_OFFSET 12
#define BODY_OFFSET 24

#define LAMP_FIELDS(FIELD) FIELD(uint32_t, brightness, ) FIELD(uint8_t, colour, [3])
STATE_STRUCT(lamp, LAMP_FIELDS);
STATE_LAYOUT(lamp, LAMP_FIELDS);

static struct manifest manifest;
static struct volume *const memory = &manifest.volumes[MEMORY_VOLUME];
static struct volume *const disk = &manifest.volumes[FIRST_DISK_VOLUME];
static struct buffer file;

static void set_up(void)
{
    struct tape tape = blank_tape();
    manifest = (struct manifest){.id = 7, .saved_at = 8, .cpus = 2, .volume_count = 2};
    manifest.machine = (uint8_t *)strdup("machine");
    manifest.machine_length = sizeof "machine";
    REQUIRE(strings_add(&manifest.metadata, "key=value"));
    REQUIRE_OK(volume_grow(memory, MEMORY_MIN, error));
    REQUIRE_OK(volume_grow(disk, GIB + SECTOR_SIZE, error));
    tape_put_blocks(&tape, 1024, 4, 'a');
    commit_tape(disk, &tape);
}

static void tear_down(void)
{
    manifest_close(&manifest);
    buffer_free(&file);
}

static int32_t decode_lamp(struct lamp *lamp, size_t length, thaw_error *error)
{
    memset(lamp, 0xff, sizeof *lamp);
    return decode_state(&(struct decoder){file.data, length, false}, &lamp_layout, lamp, error);
}

static void encode_lamp(const char *name, const char *const *fields)
{
    file.length = 0;
    encode_bytes(&file, name, strlen(name));
    encode_u32(&file, (uint32_t)strings_count(fields));
    for (; *fields; fields++)
        encode_bytes(&file, *fields, strlen(*fields));
}

START_TEST(state_comes_back_whole_or_not_at_all)
{
    struct lamp lamp = {.brightness = 0x100, .colour = {0, 2, 0}};
    encode_state(&file, &lamp_layout, &lamp);
    REQUIRE_OK(decode_lamp(&lamp, file.length, error));
    ck_assert_uint_eq(lamp.brightness, 0x100);
    ck_assert_mem_eq(lamp.colour, "\0\2", 3);
    for (size_t length = 0; length < file.length; length++)
        REQUIRE_FAILURE(decode_lamp(&lamp, length, error), THAW_E_CORRUPT, "lamp");
}
END_TEST

START_TEST(older_state_loads_and_newer_state_is_refused)
{
    struct lamp lamp;
    encode_lamp("lamp", (const char *[]){"\5", NULL});
    REQUIRE_OK(decode_lamp(&lamp, file.length, error));
    ck_assert(lamp.brightness == 5 && lamp.colour[0] == 0 && lamp.colour[2] == 0);
    encode_lamp("lamp", (const char *[]){"\5", "rgba", NULL});
    REQUIRE_FAILURE(decode_lamp(&lamp, file.length, error), THAW_E_INCOMPATIBLE, "newer thaw");
    encode_lamp("lamp", (const char *[]){"\5", "rgb", "more", NULL});
    REQUIRE_FAILURE(decode_lamp(&lamp, file.length, error), THAW_E_INCOMPATIBLE, "newer thaw");
    encode_lamp("lump", (const char *[]){NULL});
    REQUIRE_FAILURE(decode_lamp(&lamp, file.length, error), THAW_E_CORRUPT, "lacks its lamp");
}
END_TEST

START_TEST(a_decoder_stays_failed)
{
    struct decoder decoder = {.data = (const uint8_t *)"\xff\xff\xff\xff\1\1\1\1", .length = 8};
    ck_assert(decode_bytes(&decoder).failed && decoder.failed);
    ck_assert_uint_eq(decode_u32(&decoder), 0);
}
END_TEST

static void encode(void)
{
    file.length = 0;
    REQUIRE_OK(manifest_encode(&manifest, &file, error));
}

static int32_t decode(size_t length, thaw_error *error)
{
    struct manifest decoded = {0};
    AUTO_CLOSE int fd = file_holding(file.data, length);
    int32_t status = manifest_read(&decoded, fd, error);
    manifest_close(&decoded);
    return status;
}

START_TEST(a_manifest_comes_back_whole)
{
    struct manifest decoded = {0};
    struct buffer again = {0};
    encode();
    REQUIRE_OK(manifest_decode(&decoded, file.data, file.length, error));
    REQUIRE_OK(manifest_encode(&decoded, &again, error));
    ck_assert(again.length == file.length && memcmp(again.data, file.data, file.length) == 0);
    ck_assert(decoded.id == 7 && decoded.saved_at == 8);
    ck_assert_str_eq((char *)decoded.machine, "machine");
    ck_assert_str_eq(decoded.metadata[0], "key=value");
    ck_assert(manifest_same_machine(&decoded, &manifest));
    decoded.volumes[FIRST_DISK_VOLUME].size -= SECTOR_SIZE;
    ck_assert(!manifest_same_machine(&decoded, &manifest));
    manifest_close(&decoded);
    buffer_free(&again);
}
END_TEST

START_TEST(every_truncation_and_every_flipped_bit_is_refused)
{
    encode();
    for (size_t length = 0; length < file.length; length++)
        REQUIRE_FAILURE(decode(length, error), THAW_E_CORRUPT, "truncated");
    for (size_t bit = 0; bit < 8 * file.length; bit++) {
        file.data[bit / 8] ^= 1 << bit % 8;
        REQUIRE(decode(file.length, NULL) != THAW_OK);
        if (bit / 8 >= BODY_OFFSET)
            REQUIRE_FAILURE(decode(file.length, error), THAW_E_CORRUPT, "checksum");
        file.data[bit / 8] ^= 1 << bit % 8;
    }
    encode_u32(&file, 0);
    for (size_t length = file.length; length >= BODY_OFFSET; length--) {
        mend_state_file(file.data, length);
        REQUIRE((decode(length, NULL) == THAW_OK) == (length == file.length - sizeof(uint32_t)));
    }
}
END_TEST

START_TEST(another_version_or_architecture_is_named)
{
    encode();
    file.data[ARCHITECTURE_OFFSET] = EM_X86_64 + EM_AARCH64 - HOST_ARCHITECTURE;
    REQUIRE_FAILURE(decode(file.length, error), THAW_E_INCOMPATIBLE, "arm64");
    REQUIRE_FAILURE(decode(file.length, error), THAW_E_INCOMPATIBLE, "x86-64");
    file.data[VERSION_OFFSET] = 2;
    REQUIRE_FAILURE(decode(file.length, error), THAW_E_INCOMPATIBLE, "format version 2");
    file.data[0] = 'X';
    REQUIRE_FAILURE(decode(file.length, error), THAW_E_CORRUPT, "not thaw's");
}
END_TEST

#define REFUSED_WITH(field, value)                                                                 \
    do {                                                                                           \
        __auto_type kept = (field);                                                                \
        (field) = (value);                                                                         \
        encode();                                                                                  \
        (field) = kept;                                                                            \
        REQUIRE_FAILURE(decode(file.length, error), THAW_E_CORRUPT, "impossible");                 \
    } while (0)

START_TEST(an_impossible_machine_is_refused)
{
    REFUSED_WITH(manifest.cpus, CPUS_MAX + 1);
    REFUSED_WITH(manifest.cpus, 0);
    REFUSED_WITH(manifest.volume_count, 0);
    REFUSED_WITH(disk->size, disk->size + 1);
    REFUSED_WITH(disk->size, disk->size + VOLUME_BLOCK);
    REFUSED_WITH(disk->size, disk->size + (VOLUME_BLOCK << 32));
    REFUSED_WITH(disk->mode, THAW_DISK_WRITE_THROUGH + 1);
    REFUSED_WITH(disk->layers[0].end, 1025);
    REFUSED_WITH(disk->map.items[1].layer, 1);
    REFUSED_WITH(disk->map.items[1].end, disk->map.items[0].end);
    REFUSED_WITH(manifest.metadata[0][3], '-');

    static const uint64_t sizes[] = {MEMORY_MIN - MEMORY_UNIT, MEMORY_MIN + VOLUME_BLOCK,
                                     MEMORY_MAX + MEMORY_UNIT};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        memory->map.items[0].end = (uint32_t)(sizes[i] / VOLUME_BLOCK);
        REFUSED_WITH(memory->size, sizes[i]);
    }
}
END_TEST

START_TEST(what_is_over_a_limit_is_refused)
{
    manifest.machine = memset(realloc(manifest.machine, MANIFEST_SIZE_MAX), 1, MANIFEST_SIZE_MAX);
    REFUSED_WITH(manifest.machine_length, MACHINE_STATE_MAX + 1);

    memory->layers[memory->layer_count++] = (struct layer){.id = 1, .end = UINT32_MAX, .fd = -1};
    memory->map.count = 0;
    for (uint32_t i = 1; i <= 2 * MEMORY_EXTENTS_MAX; i++)
        extents_append(&memory->map, i, i % 2 ? 0 : LAYER_NONE);
    extents_append(&memory->map, volume_blocks(memory), LAYER_NONE);
    REFUSED_WITH(manifest.id, 1);

    file.length = 0;
    manifest.machine_length = MANIFEST_SIZE_MAX;
    REQUIRE_FAILURE(manifest_encode(&manifest, &file, error), THAW_E_LIMIT, "8 MiB");

    AUTO_CLOSE int huge = file_holding("", 0);
    ck_assert(ftruncate(huge, TIB) == 0);
    REQUIRE_FAILURE(manifest_read(&(struct manifest){0}, huge, error), THAW_E_LIMIT, "8 MiB");
}
END_TEST

START_TEST(a_short_or_foreign_layer_is_refused)
{
    size_t length;
    struct layer layer = disk->layers[0];
    AUTO_FREE uint8_t *bytes = contents_of(layer.fd, &length);
    layer.id++;
    REQUIRE_FAILURE(layer_check(&layer, error), THAW_E_CORRUPT, "another snapshot");
    layer.id--;
    layer.fd = file_holding(bytes, length - 1);
    REQUIRE_FAILURE(layer_check(&layer, error), THAW_E_CORRUPT, "truncated");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("manifest");
    TCase *tests = tcase_create("manifest");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, state_comes_back_whole_or_not_at_all);
    tcase_add_test(tests, older_state_loads_and_newer_state_is_refused);
    tcase_add_test(tests, a_decoder_stays_failed);
    tcase_add_test(tests, a_manifest_comes_back_whole);
    tcase_add_test(tests, every_truncation_and_every_flipped_bit_is_refused);
    tcase_add_test(tests, another_version_or_architecture_is_named);
    tcase_add_test(tests, an_impossible_machine_is_refused);
    tcase_add_test(tests, what_is_over_a_limit_is_refused);
    tcase_add_test(tests, a_short_or_foreign_layer_is_refused);
    suite_add_tcase(suite, tests);
    return suite;
}
