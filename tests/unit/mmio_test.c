/* The registers that all devices share, written in the right order and in wrong ones. */
#include <linux/virtio_ids.h>
#include <string.h>

#include "devices/balloon.h"
#include "devices/rng.h"
#include "tests/support/driver.h"
#include "tests/support/suite.h"

#define SIZE 8

static struct driver driver;

static void set_up(void)
{
    driver_open(&driver, &rng_type);
}

static void tear_down(void)
{
    driver_close(&driver);
}

static bool answers(void)
{
    OFFER(&driver, 0, {DRIVER_BUFFERS, 16, true});
    return driver_finish(&driver, 0) == 16;
}

START_TEST(a_device_says_what_it_is)
{
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_MAGIC_VALUE), 0x74726976);
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_VERSION), 2);
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_DEVICE_ID), VIRTIO_ID_RNG);
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_QUEUE_NUM_MAX), VIRTQUEUE_SIZE_MAX);
    driver_write(&driver, VIRTIO_MMIO_QUEUE_SEL, 1);
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_QUEUE_NUM_MAX), 0);
    driver_write(&driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, 2);
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_DEVICE_FEATURES), 0);
}
END_TEST

START_TEST(odd_accesses_read_zeros_and_write_nothing)
{
    static const struct {
        uint64_t offset;
        uint32_t length;
    } accesses[] = {{VIRTIO_MMIO_STATUS, 1},
                    {VIRTIO_MMIO_STATUS, 8},
                    {VIRTIO_MMIO_STATUS - 1, 4},
                    {VIRTIO_MMIO_CONFIG + DEVICE_CONFIG_MAX - 1, 8},
                    {0xffc, 4}};
    driver_start(&driver, 0, SIZE);
    for (size_t i = 0; i < COUNT_OF(accesses); i++) {
        uint64_t value = UINT64_MAX >> (64 - 8 * accesses[i].length);
        device_mmio(driver.device, accesses[i].offset, &value, accesses[i].length, false);
        ck_assert_uint_eq(value, 0);
        device_mmio(driver.device, accesses[i].offset, &value, accesses[i].length, true);
    }
    ck_assert(answers());
}
END_TEST

START_TEST(unknown_features_and_legacy_drivers_are_refused)
{
    driver_write(&driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
    driver_write(&driver, VIRTIO_MMIO_DRIVER_FEATURES, _i ? UINT32_MAX : 0);
    driver_write(&driver, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_STATUS), 0);
    driver_write(&driver, VIRTIO_MMIO_STATUS, STATUS_STARTED);
    ck_assert(driver_must_reset(&driver));
}
END_TEST

static const uint32_t bad_settings[][2] = {
    {VIRTIO_MMIO_QUEUE_NUM, 0},
    {VIRTIO_MMIO_QUEUE_NUM, 3},
    {VIRTIO_MMIO_QUEUE_NUM, 2 * VIRTQUEUE_SIZE_MAX},
    {VIRTIO_MMIO_QUEUE_NUM, 1U << 31},
    {VIRTIO_MMIO_QUEUE_DESC_LOW, 8},
    {VIRTIO_MMIO_QUEUE_AVAIL_LOW, 1},
    {VIRTIO_MMIO_QUEUE_USED_LOW, 2},
    {VIRTIO_MMIO_QUEUE_DESC_LOW, DRIVER_LOW_SIZE - (SIZE - 1) * sizeof(struct vring_desc)},
    /* These two lack only the room for their event index. */
    {VIRTIO_MMIO_QUEUE_AVAIL_LOW, DRIVER_LOW_SIZE - 4 - SIZE * sizeof(uint16_t)},
    {VIRTIO_MMIO_QUEUE_USED_LOW, DRIVER_LOW_SIZE - 4 - SIZE * sizeof(struct vring_used_elem)},
    {VIRTIO_MMIO_QUEUE_DESC_HIGH, 2},
    {VIRTIO_MMIO_QUEUE_USED_HIGH, UINT32_MAX},
};

START_TEST(a_bad_queue_is_refused_before_the_start_and_ignored_after)
{
    driver_prepare(&driver, 0, SIZE);
    driver_write(&driver, bad_settings[_i][0], bad_settings[_i][1]);
    driver_write(&driver, VIRTIO_MMIO_STATUS, STATUS_STARTED);
    ck_assert(driver_must_reset(&driver) && !answers());

    driver_start(&driver, 0, SIZE);
    driver_write(&driver, bad_settings[_i][0], bad_settings[_i][1]);
    ck_assert(answers());
    driver_restore(&driver);
    ck_assert(answers());
}
END_TEST

START_TEST(nothing_is_served_before_the_start_or_in_a_pause)
{
    driver_prepare(&driver, 0, SIZE);
    ck_assert(!answers());
    driver_write(&driver, VIRTIO_MMIO_STATUS, STATUS_STARTED);
    ck_assert_int_eq(driver_finish(&driver, 0), 16);
    device_pause(driver.device);
    ck_assert(!answers());
    device_resume(driver.device);
    ck_assert_int_eq(driver_finish(&driver, 0), 16);
}
END_TEST

START_TEST(a_queue_that_is_switched_off_stays_off)
{
    driver_start(&driver, 0, SIZE);
    driver_write(&driver, VIRTIO_MMIO_QUEUE_READY, 0);
    driver_write(&driver, VIRTIO_MMIO_QUEUE_READY, 1);
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_QUEUE_READY), 0);
    ck_assert(!answers());
}
END_TEST

START_TEST(an_interrupt_is_pending_until_acknowledged_even_across_a_save)
{
    driver_start(&driver, 0, SIZE);
    ck_assert(answers());
    driver.interrupts = 0;
    driver_restore(&driver);
    ck_assert_uint_eq(driver.interrupts, 1);
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
    driver_write(&driver, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
    ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}
END_TEST

START_TEST(after_writes_in_any_order_it_can_be_saved_and_started)
{
    static const uint32_t values[] = {0, 1, 4, 8, 11, STATUS_STARTED, 64, 256, 4096, UINT32_MAX};
    srandom(1);
    for (int round = 0; round < 500; round++) {
        driver_prepare(&driver, 0, SIZE);
        for (int i = round % 64; i > 0; i--) {
            driver_write(&driver, random() % (VIRTIO_MMIO_QUEUE_USED_HIGH / 4 + 1) * 4,
                         values[random() % COUNT_OF(values)]);
            loop_run_once(&driver.loop, 0);
        }
        driver_restore(&driver);
        driver_start(&driver, 0, SIZE);
        ck_assert(answers());
    }
}
END_TEST

static void load_fails(struct driver *into, size_t cut, const char *words)
{
    struct buffer saved = {0};
    device_save(driver.device, &saved);
    struct decoder state = {.data = saved.data, .length = saved.length - cut};
    REQUIRE_FAILURE(device_load(into->device, &state, error), THAW_E_CORRUPT, words);
    ck_assert_uint_eq(driver_read(into, VIRTIO_MMIO_STATUS), 0);
    buffer_free(&saved);
}

START_TEST(an_impossible_state_is_refused)
{
    struct driver other;
    driver_open(&other, &balloon_type);
    driver_start(&driver, 0, SIZE);
    load_fails(&other, 0, "lacks its virtqueue_state");
    load_fails(&driver, 1, "cut short");
    driver_start(&driver, 0, SIZE);
    driver.device->queues[0].state.used_address = DRIVER_LOW_SIZE;
    load_fails(&driver, 0, "impossible state");
    driver_start(&driver, 0, SIZE);
    driver.device->transport.driver_features |= 1;
    load_fails(&driver, 0, "impossible state");
    driver.device->transport.virtio_id = VIRTIO_ID_BLOCK;
    load_fails(&driver, 0, "impossible state");
    driver_close(&other);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("mmio");
    TCase *tests = tcase_create("mmio");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_device_says_what_it_is);
    tcase_add_test(tests, odd_accesses_read_zeros_and_write_nothing);
    tcase_add_loop_test(tests, unknown_features_and_legacy_drivers_are_refused, 0, 2);
    tcase_add_loop_test(tests, a_bad_queue_is_refused_before_the_start_and_ignored_after, 0,
                        COUNT_OF(bad_settings));
    tcase_add_test(tests, nothing_is_served_before_the_start_or_in_a_pause);
    tcase_add_test(tests, a_queue_that_is_switched_off_stays_off);
    tcase_add_test(tests, an_interrupt_is_pending_until_acknowledged_even_across_a_save);
    tcase_add_test(tests, after_writes_in_any_order_it_can_be_saved_and_started);
    tcase_add_test(tests, an_impossible_state_is_refused);
    suite_add_tcase(suite, tests);
    return suite;
}
