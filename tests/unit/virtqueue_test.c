/* The rings, under a driver that breaks their rules. */
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/io.h"
#include "tests/support/driver.h"
#include "tests/support/suite.h"

#define SIZE 8
#define DATA DRIVER_BUFFERS
#define TABLE (2 * DRIVER_BUFFERS)
#define ENTRY ((uint32_t)sizeof(struct vring_desc))
#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define INDIRECT VRING_DESC_F_INDIRECT
#define NO_EVENT_INDEX FEATURE(VIRTIO_RING_F_EVENT_IDX)
#define WATCHDOG_MS 30000

static struct driver driver;
static struct vring *const ring = &driver.rings[0].vring;
static void (*while_in_use)(void);

/* Copies what it may read to where it may write. */
static size_t echo(struct device *device, struct chain *chain)
{
    (void)device;
    uint8_t bytes[VIRTQUEUE_SIZE_MAX];
    if (while_in_use)
        while_in_use();
    size_t length = MIN(sizeof bytes, MIN(chain->readable.length, chain->writable.length));
    REQUIRE(spans_get(&chain->readable, bytes, length));
    REQUIRE(spans_put(&chain->writable, bytes, length));
    return length;
}

static bool serve(struct device *device)
{
    return device_serve_queue(device, 0, echo);
}

static void set_up(void)
{
    static const struct device_type echo_type = {
        .virtio_id = 99, .queue_count = 1, .size = sizeof(struct device), .serve = serve};
    driver_open(&driver, &echo_type);
    driver_start(&driver, 0, SIZE);
    driver_settle(&driver);
    memcpy(driver_at(&driver, DATA), "abcdefgh", 8);
}

static void tear_down(void)
{
    driver_close(&driver);
}

static void offer_echo(void)
{
    OFFER(&driver, 0, {DATA, 4, false}, {DRIVER_HIGH_ADDRESS, 4, true});
}

START_TEST(scattered_parts_are_joined)
{
    OFFER(&driver, 0, {DATA + 4, 2, false}, {DATA, 0, false}, {DATA, 3, false},
          {DRIVER_HIGH_ADDRESS + 4, 1, true}, {DATA, 0, true}, {DRIVER_HIGH_ADDRESS, 4, true});
    ck_assert_int_eq(driver_finish(&driver, 0), 5);
    ck_assert_str_eq(driver_at(&driver, DRIVER_HIGH_ADDRESS), "fabce");
}
END_TEST

START_TEST(parts_may_overlap_and_reach_the_end_of_memory)
{
    uint64_t last = DRIVER_HIGH_ADDRESS + DRIVER_HIGH_SIZE - 1;
    OFFER(&driver, 0, {DATA, 4, false}, {DATA + 1, 3, true}, {last, 1, true});
    ck_assert_int_eq(driver_finish(&driver, 0), 4);
    ck_assert_str_eq(driver_at(&driver, DATA), "aabcefgh");
    ck_assert_int_eq(*(char *)driver_at(&driver, last), 'd');
}
END_TEST

START_TEST(an_indirect_table_may_end_a_chain_and_be_unaligned)
{
    struct vring_desc table[] = {{DATA + 2, 2, NEXT, 1}, {DRIVER_HIGH_ADDRESS, 4, WRITE, 0}};
    memcpy(driver_at(&driver, TABLE + 1), table, sizeof table);
    ring->desc[0] = (struct vring_desc){DATA, 2, NEXT, 5};
    ring->desc[5] = (struct vring_desc){TABLE + 1, sizeof table, INDIRECT, 0};
    driver_offer_head(&driver, 0, 0);
    ck_assert_int_eq(driver_finish(&driver, 0), 4);
    ck_assert_str_eq(driver_at(&driver, DRIVER_HIGH_ADDRESS), "abcd");
}
END_TEST

static const struct {
    const char *what;
    struct vring_desc direct[2];
    struct vring_desc indirect[2];
    uint16_t head;
} bad_chains[] = {
    {"a head outside the table", .head = SIZE},
    {"a link outside the table", .direct = {{DATA, 1, NEXT, SIZE}}},
    {"a loop on itself", .direct = {{DATA, 1, NEXT, 0}}},
    {"a loop of empty parts", .direct = {{DATA, 0, NEXT, 1}, {DATA, 0, NEXT, 0}}},
    {"reading after writing", .direct = {{DATA, 1, WRITE | NEXT, 1}, {DATA, 1, 0, 0}}},
    {"an address in the gap", .direct = {{DRIVER_LOW_SIZE, 1, 0, 0}}},
    {"an end in the gap", .direct = {{DRIVER_LOW_SIZE - 1, 2, WRITE, 0}}},
    {"a start in the gap", .direct = {{DRIVER_HIGH_ADDRESS - 1, 2, WRITE, 0}}},
    {"an end past memory", .direct = {{DRIVER_HIGH_ADDRESS + DRIVER_HIGH_SIZE - 1, 2, WRITE, 0}}},
    {"a range that wraps", .direct = {{UINT64_MAX, 2, WRITE, 0}}},
    {"the largest length", .direct = {{DATA, UINT32_MAX, WRITE, 0}}},
    {"an empty indirect table", .direct = {{TABLE, 0, INDIRECT, 0}}},
    {"a ragged indirect table", .direct = {{TABLE, ENTRY + 1, INDIRECT, 0}}},
    {"an indirect table in the gap", .direct = {{DRIVER_LOW_SIZE - ENTRY, 2 * ENTRY, INDIRECT, 0}}},
    {"indirect with a link", .direct = {{TABLE, ENTRY, INDIRECT | NEXT, 1}}},
    {"nested indirect tables", .direct = {{TABLE, ENTRY, INDIRECT, 0}},
     .indirect = {{TABLE + ENTRY, ENTRY, INDIRECT, 0}, {DATA, 1, 0, 0}}},
    {"an indirect loop", .direct = {{TABLE, 2 * ENTRY, INDIRECT, 0}},
     .indirect = {{DATA, 1, NEXT, 1}, {DATA, 1, NEXT, 0}}},
    {"a link outside an indirect table", .direct = {{TABLE, ENTRY, INDIRECT, 0}},
     .indirect = {{DATA, 1, NEXT, 1}}},
};

static void check_stops_until_reset(const char *what)
{
    ck_assert_msg(driver_must_reset(&driver), "%s was accepted", what);
    ck_assert(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS) & VIRTIO_MMIO_INT_CONFIG);
    offer_echo();
    driver_write(&driver, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    ck_assert_int_eq(driver_finish(&driver, 0), -1);
    driver_restore(&driver);
    ck_assert(driver_must_reset(&driver));

    driver_start(&driver, 0, SIZE);
    offer_echo();
    ck_assert_int_eq(driver_finish(&driver, 0), 4);
}

START_TEST(a_bad_chain_asks_for_a_reset)
{
    memcpy(ring->desc, bad_chains[_i].direct, sizeof bad_chains[_i].direct);
    memcpy(driver_at(&driver, TABLE), bad_chains[_i].indirect, sizeof bad_chains[_i].indirect);
    driver_offer_head(&driver, 0, bad_chains[_i].head);
    check_stops_until_reset(bad_chains[_i].what);
}
END_TEST

static void offer_long_chain(uint16_t count, uint32_t length)
{
    struct vring_desc *table = driver_at(&driver, TABLE);
    for (uint16_t i = 0; i < count; i++)
        table[i] =
            (struct vring_desc){DRIVER_HIGH_ADDRESS, length, i + 1 < count ? NEXT : 0, i + 1};
    ring->desc[0] = (struct vring_desc){TABLE, count * ENTRY, INDIRECT, 0};
    driver_offer_head(&driver, 0, 0);
}

START_TEST(a_chain_has_a_limit_on_its_parts_and_its_bytes)
{
    offer_long_chain(VIRTQUEUE_SIZE_MAX, 1);
    ck_assert_int_eq(driver_finish(&driver, 0), 0);
    offer_long_chain(VIRTQUEUE_SIZE_MAX + 1, 1);
    check_stops_until_reset("one part too many");
    offer_long_chain(4 * GIB / DRIVER_HIGH_SIZE, DRIVER_HIGH_SIZE);
    check_stops_until_reset("4 GiB");
}
END_TEST

START_TEST(an_index_that_leaps_or_goes_back_asks_for_a_reset)
{
    ring->avail->idx = _i ? SIZE + 1 : UINT16_MAX;
    driver_write(&driver, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    check_stops_until_reset("the index");
}
END_TEST

static void spoil_the_ring(void)
{
    memset(ring->desc, 0xff, SIZE * sizeof *ring->desc);
    memset(ring->avail->ring, 0xff, SIZE * sizeof *ring->avail->ring);
    ring->used->idx = 12345;
}

START_TEST(a_request_is_not_changed_by_changes_to_its_ring)
{
    struct vring_used_elem used;
    while_in_use = spoil_the_ring;
    offer_echo();
    driver_settle(&driver);
    ck_assert_int_eq(ring->used->idx, 1);
    ck_assert(driver_take(&driver, 0, &used) && used.id == 0 && used.len == 4);
    ck_assert_str_eq(driver_at(&driver, DRIVER_HIGH_ADDRESS), "abcd");
}
END_TEST

START_TEST(a_ring_that_never_empties_does_not_hold_the_loop)
{
    while_in_use = offer_echo;
    offer_echo();
    loop_run_once(&driver.loop, 0);
    ck_assert_int_eq(ring->used->idx, VIRTQUEUE_SIZE_MAX);
    while_in_use = NULL;
    driver_settle(&driver);
    ck_assert_int_eq(ring->used->idx, VIRTQUEUE_SIZE_MAX + 1);
}
END_TEST

static unsigned interrupts_after_one_more(void)
{
    offer_echo();
    driver_settle(&driver);
    return driver.interrupts;
}

START_TEST(the_event_index_picks_the_one_interrupt)
{
    vring_used_event(ring) = 2;
    ring->avail->flags = VRING_AVAIL_F_NO_INTERRUPT; /* which then means nothing */
    for (unsigned done = 1; done <= 4; done++) {
        ck_assert_uint_eq(interrupts_after_one_more(), done > 2);
        ck_assert_uint_eq(vring_avail_event(ring), done);
    }
}
END_TEST

START_TEST(without_the_event_index_a_flag_stops_interrupts)
{
    driver_start(&driver, NO_EVENT_INDEX, SIZE);
    ck_assert_uint_eq(interrupts_after_one_more(), 1);
    ck_assert_uint_eq(interrupts_after_one_more(), 2);
    ring->avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
    ck_assert_uint_eq(interrupts_after_one_more(), 2);
    ck_assert_uint_eq(vring_avail_event(ring), 0);
}
END_TEST

/* Near the wrap each request is saved unserved, with its kick lost, and is never kicked again. */
START_TEST(indices_wrap_with_saves_around_the_wrap)
{
    struct vring_used_elem used;
    for (uint32_t i = 0; i < UINT16_MAX + 2 * SIZE; i++) {
        REQUIRE(!driver_take(&driver, 0, &used));
        unsigned interrupts = driver.interrupts;
        offer_echo();
        if (i > UINT16_MAX - SIZE)
            driver_restore(&driver);
        loop_run_once(&driver.loop, 0);
        REQUIRE(driver_take(&driver, 0, &used) && used.len == 4 && used.id == 2 * i % SIZE);
        REQUIRE(driver.interrupts > interrupts);
    }
    ck_assert_int_eq(ring->used->idx, 2 * SIZE - 1);
}
END_TEST

static atomic_bool is_over;
static int interrupt_fd;

static void *run_device(void *unused)
{
    while (!is_over)
        loop_run_once(&driver.loop, DEADLINE_NEVER);
    return unused;
}

static void wake_driver(struct device_host *host, uint32_t slot)
{
    (void)host, (void)slot;
    eventfd_write(interrupt_fd, 1);
}

/* Spinning for a varying while lands each side's store and load right between the other's. */
START_TEST(two_threads_at_depth_one_never_miss_each_other)
{
    uint32_t rounds = soaking() ? 1000000 : 100000;
    struct vring_used_elem used;
    pthread_t thread;
    eventfd_t ignored;
    interrupt_fd = eventfd(0, 0);
    driver.host.interrupt = wake_driver;
    ck_assert(pthread_create(&thread, NULL, run_device, NULL) == 0);
    for (uint32_t round = 0; round < rounds; round++) {
        uint16_t before = driver.rings[0].next_used;
        offer_echo();
        for (uint32_t spins = round % 2048; spins > 0; spins--) {
            if (__atomic_load_n(&ring->used->idx, __ATOMIC_ACQUIRE) != before)
                break;
        }
        while (!driver_take(&driver, 0, &used)) {
            REQUIRE(io_wait(interrupt_fd, POLLIN, deadline_after_ms(WATCHDOG_MS)));
            eventfd_read(interrupt_fd, &ignored);
        }
    }
    is_over = true;
    device_kick(driver.device);
    pthread_join(thread, NULL);
    ck_assert_uint_eq(ring->used->idx, (uint16_t)rounds);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("virtqueue");
    TCase *tests = tcase_create("virtqueue");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, scattered_parts_are_joined);
    tcase_add_test(tests, parts_may_overlap_and_reach_the_end_of_memory);
    tcase_add_test(tests, an_indirect_table_may_end_a_chain_and_be_unaligned);
    tcase_add_loop_test(tests, a_bad_chain_asks_for_a_reset, 0, COUNT_OF(bad_chains));
    tcase_add_test(tests, a_chain_has_a_limit_on_its_parts_and_its_bytes);
    tcase_add_loop_test(tests, an_index_that_leaps_or_goes_back_asks_for_a_reset, 0, 2);
    tcase_add_test(tests, a_request_is_not_changed_by_changes_to_its_ring);
    tcase_add_test(tests, a_ring_that_never_empties_does_not_hold_the_loop);
    tcase_add_test(tests, the_event_index_picks_the_one_interrupt);
    tcase_add_test(tests, without_the_event_index_a_flag_stops_interrupts);
    tcase_add_test(tests, indices_wrap_with_saves_around_the_wrap);
    tcase_add_test(tests, two_threads_at_depth_one_never_miss_each_other);
    suite_add_tcase(suite, tests);
    return suite;
}
