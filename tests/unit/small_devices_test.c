/* rng, balloon, net and the serial port. */
#include <linux/serial_reg.h>
#include <linux/virtio_net.h>
#include <string.h>
#include <sys/socket.h>

#include "devices/balloon.h"
#include "devices/net.h"
#include "devices/rng.h"
#include "devices/serial.h"
#include "tests/support/driver.h"
#include "tests/support/suite.h"

#define DATA DRIVER_HIGH_ADDRESS
#define UNIT (2 * MIB)
#define REPORT 2
#define RECEIVE 0
#define TRANSMIT 1
#define NET_HEADER ((uint32_t)sizeof(struct virtio_net_hdr_v1))
#define FRAME (NET_HEADER + 100)

static struct driver driver;
static uint8_t *data;

static void start(const struct device_type *type)
{
    driver_open(&driver, type);
    driver_start(&driver, 0, VIRTQUEUE_SIZE_MAX);
    data = driver_at(&driver, DATA);
}

static void tear_down(void)
{
    if (driver.device)
        driver_close(&driver);
}

START_TEST(rng_fills_what_is_writable_and_never_repeats)
{
    static const uint8_t zeros[32];
    start(&rng_type);
    OFFER(&driver, 0, {DATA, 32, false}, {DATA + 32, 16, true}, {DATA + 48, 16, true});
    ck_assert_int_eq(driver_finish(&driver, 0), 32);
    driver_restore(&driver);
    OFFER(&driver, 0, {DATA + 64, DRIVER_HIGH_SIZE - 64, true});
    ck_assert_int_eq(driver_finish(&driver, 0), 4096);
    ck_assert_mem_eq(data, zeros, 32);
    ck_assert_mem_ne(data + 48, zeros, 16);
    ck_assert_mem_ne(data + 32, data + 64, 32);
    OFFER(&driver, 0, {DATA, 32, false});
    ck_assert_int_eq(driver_finish(&driver, 0), 0);
}
END_TEST

START_TEST(the_balloon_frees_only_whole_units_that_were_reported)
{
    start(&balloon_type);
    memset(data, 1, 4 * UNIT);
    OFFER(&driver, REPORT, {DATA, UNIT, false}, {DATA + 1, 3 * UNIT - 2, true},
          {DATA + 3 * UNIT, UNIT - 1, true});
    OFFER(&driver, 0, {DATA, UNIT, true});
    ck_assert(driver_finish(&driver, REPORT) == 0 && driver_finish(&driver, 0) == 0);
    ck_assert(data[UNIT - 1] == 1 && data[UNIT] == 0 && data[2 * UNIT - 1] == 0);
    ck_assert(data[2 * UNIT] == 1 && data[3 * UNIT] == 1);
}
END_TEST

START_TEST(the_balloon_survives_a_report_of_its_own_rings)
{
    start(&balloon_type);
    OFFER(&driver, REPORT, {0, DRIVER_LOW_SIZE, true});
    ck_assert(driver_must_reset(&driver));
}
END_TEST

static int attach_link(uint64_t bytes_per_second)
{
    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
    net_attach(driver.device, pair[1], bytes_per_second);
    return pair[0];
}

static bool transmits(uint32_t length)
{
    OFFER(&driver, TRANSMIT, {DATA, 5, false}, {DATA + 5, length - 5, false});
    return driver_finish(&driver, TRANSMIT) == 0;
}

START_TEST(net_passes_whole_frames_and_drops_impossible_ones)
{
    uint8_t frame[2 * FRAME];
    start(&net_type);
    ck_assert(transmits(FRAME)); /* with no link yet */
    int link = attach_link(0);
    memset(data, 7, FRAME);
    ck_assert(transmits(NET_HEADER) && transmits(128 * KIB) && transmits(FRAME));
    ck_assert_int_eq(read(link, frame, sizeof frame), FRAME);
    ck_assert_mem_eq(frame, data, FRAME);
    ck_assert_int_eq(read(link, frame, sizeof frame), -1);

    memset(frame, 9, sizeof frame);
    ck_assert(write(link, frame, NET_HEADER) > 0 && write(link, frame, FRAME) > 0);
    driver_settle(&driver); /* with no buffer, which must not make it spin */
    OFFER(&driver, RECEIVE, {DATA, 11, true}, {DATA + 11, 2000, true});
    ck_assert_int_eq(driver_finish(&driver, RECEIVE), FRAME);
    ck_assert(((struct virtio_net_hdr_v1 *)data)->num_buffers == 1 && data[FRAME - 1] == 9);
}
END_TEST

START_TEST(net_never_writes_past_a_short_buffer)
{
    start(&net_type);
    int link = attach_link(0);
    ck_assert(write(link, memset((char[FRAME]){0}, 9, FRAME), FRAME) == FRAME);
    OFFER(&driver, RECEIVE, {DATA, NET_HEADER + 1, true});
    ck_assert_int_eq(driver_finish(&driver, RECEIVE), NET_HEADER + 1);
    ck_assert_int_eq(data[NET_HEADER + 1], 0);
    OFFER(&driver, RECEIVE, {DATA, NET_HEADER, true});
    ck_assert(driver_must_reset(&driver));
}
END_TEST

START_TEST(net_waits_for_a_full_link_and_outlives_a_closed_one)
{
    start(&net_type);
    int link = attach_link(0);
    int frames = 1;
    while (transmits(32 * KIB))
        frames++;
    for (; frames > 0; frames--) {
        ck_assert_int_eq(read(link, data, 64 * KIB), 32 * KIB);
        driver_settle(&driver);
    }
    ck_assert_int_eq(driver_finish(&driver, TRANSMIT), 0);
    OFFER(&driver, RECEIVE, {DATA, FRAME, true});
    close(link);
    ck_assert(transmits(FRAME) && driver_finish(&driver, RECEIVE) == -1);
}
END_TEST

START_TEST(net_has_one_rate_for_both_directions)
{
    start(&net_type);
    int link = attach_link(1);
    ck_assert(transmits(1000) && !transmits(FRAME));
    ck_assert(write(link, data, FRAME) == FRAME);
    OFFER(&driver, RECEIVE, {DATA, FRAME, true});
    ck_assert_int_eq(driver_finish(&driver, RECEIVE), -1);
}
END_TEST

static char console[16];
static int serial_interrupts;

static void on_output(struct serial *serial, uint8_t byte)
{
    (void)serial;
    console[strlen(console)] = (char)byte;
}

static void on_interrupt(struct serial *serial)
{
    (void)serial;
    serial_interrupts++;
}

static struct serial serial = {.output = on_output, .interrupt = on_interrupt};

static void put(uint64_t offset, uint8_t byte)
{
    serial_access(&serial, offset, &byte, true);
}

static uint8_t get(uint64_t offset)
{
    uint8_t byte = 0;
    serial_access(&serial, offset, &byte, false);
    return byte;
}

START_TEST(serial_prints_neither_its_divisor_nor_its_loopback)
{
    put(UART_TX, 'a');
    put(UART_LCR, UART_LCR_DLAB);
    put(UART_DLL, 'b');
    ck_assert_int_eq(get(UART_DLL), 'b');
    put(UART_LCR, 0);
    put(UART_MCR, UART_MCR_LOOP);
    put(UART_TX, 'c');
    put(UART_MCR, 0);
    put(SERIAL_REGISTERS, 'd');
    put(UART_TX, 'e');
    ck_assert_str_eq(console, "ae");
    ck_assert(serial_interrupts == 0 && (get(UART_LSR) & UART_LSR_THRE));
}
END_TEST

START_TEST(serial_keeps_a_pending_interrupt_across_a_save)
{
    struct buffer saved = {0};
    put(UART_IER, UART_IER_THRI);
    put(UART_TX, 'a');
    ck_assert_int_eq(serial_interrupts, 1);
    serial_save(&serial, &saved);
    serial.state = (struct serial_state){0};
    REQUIRE_OK(serial_load(&serial, &(struct decoder){saved.data, saved.length, false}, error));
    buffer_free(&saved);
    ck_assert_int_eq(get(UART_IIR), UART_IIR_THRI);
    ck_assert_int_eq(get(UART_IIR), UART_IIR_NO_INT);
    put(UART_TX, 'b');
    ck_assert_int_eq(serial_interrupts, 2);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("small devices");
    TCase *tests = tcase_create("small devices");
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, rng_fills_what_is_writable_and_never_repeats);
    tcase_add_test(tests, the_balloon_frees_only_whole_units_that_were_reported);
    tcase_add_test(tests, the_balloon_survives_a_report_of_its_own_rings);
    tcase_add_test(tests, net_passes_whole_frames_and_drops_impossible_ones);
    tcase_add_test(tests, net_never_writes_past_a_short_buffer);
    tcase_add_test(tests, net_waits_for_a_full_link_and_outlives_a_closed_one);
    tcase_add_test(tests, net_has_one_rate_for_both_directions);
    tcase_add_test(tests, serial_prints_neither_its_divisor_nor_its_loopback);
    tcase_add_test(tests, serial_keeps_a_pending_interrupt_across_a_save);
    suite_add_tcase(suite, tests);
    return suite;
}
