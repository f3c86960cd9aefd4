/* virtio-block over a layered disk. */
#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "devices/block.h"
#include "tests/support/driver.h"
#include "tests/support/suite.h"
#include "tests/support/volumes.h"

#define HEADER DRIVER_BUFFERS
#define STATUS (DRIVER_BUFFERS + 100)
#define DATA DRIVER_HIGH_ADDRESS
#define OK VIRTIO_BLK_S_OK
#define IOERR VIRTIO_BLK_S_IOERR
#define TYPE(name) VIRTIO_BLK_T_##name

static struct driver driver;
static struct volume base;
static struct disk disk;
static struct disk_account account;
static uint8_t *data;
static int image;
static int syncs;
static int sync_failure;
static int skipped_seconds;

/* Takes the place of the C library's, to see that the device really asks the host. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fdatasync(int fd)
{
    syncs += fd == disk.scratch;
    errno = sync_failure;
    return sync_failure ? -1 : (int)syscall(SYS_fdatasync, fd);
}

/* Likewise, so that a long wait takes no time. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    now->tv_sec += skipped_seconds;
    return result;
}

/* The image starts with 'a's and ends with a 'z'. */
static void attach(uint64_t size, uint32_t mode)
{
    uint8_t start[2 * VOLUME_BLOCK];
    image = file_holding(memset(start, 'a', sizeof start), MIN(size, sizeof start));
    REQUIRE(size == 0 || io_write_at(image, "z", 1, size - 1));
    REQUIRE_OK(volume_from_file(&base, dup(image), error));
    base.mode = mode;
    int scratch = mode == THAW_DISK_WRITE_THROUGH ? dup(image) : file_holding("", 0);
    REQUIRE_OK(disk_open(&disk, &base, scratch, error));
    driver_open(&driver, &block_type);
    block_attach(driver.device, &disk, &account);
    driver_start(&driver, 0, VIRTQUEUE_SIZE_MAX);
    data = driver_at(&driver, DATA);
}

static void tear_down(void)
{
    driver_close(&driver);
    disk_close(&disk);
    volume_close(&base);
}

static void offer(uint32_t type, uint64_t sector, uint32_t length)
{
    bool reads = type == TYPE(IN) || type == TYPE(GET_ID);
    *(struct virtio_blk_outhdr *)driver_at(&driver, HEADER) =
        (struct virtio_blk_outhdr){.type = type, .sector = sector};
    *(uint8_t *)driver_at(&driver, STATUS) = UINT8_MAX;
    OFFER(&driver, 0, {HEADER, sizeof(struct virtio_blk_outhdr), false}, {DATA, length / 3, reads},
          {DATA + length / 3, length - length / 3, reads}, {STATUS, 1, true});
}

static uint8_t request(uint32_t type, uint64_t sector, uint32_t length)
{
    offer(type, sector, length);
    int64_t written = driver_finish(&driver, 0);
    uint8_t status = *(uint8_t *)driver_at(&driver, STATUS);
    REQUIRE(written == (type == TYPE(IN) && status == OK ? length + 1 : 1) || type == TYPE(GET_ID));
    return status;
}

static uint8_t zero(uint32_t type, uint64_t sector, uint32_t count, uint32_t flags)
{
    struct virtio_blk_discard_write_zeroes range = {sector, count, flags};
    memcpy(data, &range, sizeof range);
    return request(type, 0, sizeof range);
}

static uint8_t write_sectors(uint64_t sector, uint32_t count, uint8_t byte)
{
    memset(data, byte, count * SECTOR_SIZE);
    return request(TYPE(OUT), sector, count * SECTOR_SIZE);
}

/* One character for each of the first sectors, with '.' for zeros. */
static void check_sectors(const char *expected)
{
    size_t count = strlen(expected);
    ck_assert_int_eq(request(TYPE(IN), 0, count * SECTOR_SIZE), OK);
    for (size_t i = 0; i < count * SECTOR_SIZE; i++)
        REQUIRE((data[i] ? data[i] : '.') == expected[i / SECTOR_SIZE]);
}

static uint8_t image_byte(uint64_t offset)
{
    uint8_t byte;
    REQUIRE(io_read_at(image, &byte, 1, offset));
    return byte;
}

static const uint64_t sizes[][2] = {{0, 0}, {513, 2}, {4 * GIB + 512, 8388609}};

START_TEST(the_size_and_the_last_sector_are_right)
{
    uint64_t size = sizes[_i][0], sectors = sizes[_i][1], capacity;
    attach(size, THAW_DISK_PRIVATE);
    device_mmio(driver.device, VIRTIO_MMIO_CONFIG, &capacity, sizeof capacity, false);
    ck_assert_uint_eq(capacity, sectors);
    ck_assert_int_eq(request(TYPE(IN), sectors, SECTOR_SIZE), IOERR);
    ck_assert_int_eq(write_sectors(sectors, 1, 'w'), IOERR);
    if (size == 0)
        return;
    ck_assert_int_eq(request(TYPE(IN), sectors - 1, 2 * SECTOR_SIZE), IOERR);
    ck_assert_int_eq(request(TYPE(IN), sectors - 1, SECTOR_SIZE), OK);
    ck_assert_int_eq(data[(size - 1) % SECTOR_SIZE], 'z');
    ck_assert_int_eq(write_sectors(sectors - 1, 1, 'w'), OK);
    data[SECTOR_SIZE - 1] = 0;
    ck_assert_int_eq(request(TYPE(IN), sectors - 1, SECTOR_SIZE), OK);
    ck_assert(data[SECTOR_SIZE - 1] == 'w' && image_byte(size - 1) == 'z');
}
END_TEST

START_TEST(writes_and_discards_keep_their_neighbours)
{
    uint32_t mode = _i ? THAW_DISK_WRITE_THROUGH : THAW_DISK_PRIVATE;
    attach(MIB, mode);
    ck_assert_int_eq(write_sectors(7, 2, 'w'), OK);
    check_sectors("aaaaaaawwaaaaaaa..");
    ck_assert_int_eq(image_byte(7 * SECTOR_SIZE), mode == THAW_DISK_PRIVATE ? 'a' : 'w');
    ck_assert_int_eq(zero(TYPE(WRITE_ZEROES), 1, 2, VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP), OK);
    ck_assert_int_eq(zero(TYPE(DISCARD), 6, 11, 0), OK);
    check_sectors("a..aaa............");
    ck_assert_int_eq(write_sectors(9, 1, 'x'), OK);
    check_sectors("a..aaa...x........");
    ck_assert_uint_eq(account.written_bytes, 3 * SECTOR_SIZE);
}
END_TEST

START_TEST(a_discard_returns_the_space)
{
    struct stat scratch;
    attach(8 * MIB, THAW_DISK_PRIVATE);
    ck_assert_int_eq(write_sectors(0, 4 * MIB / SECTOR_SIZE, 'w'), OK);
    ck_assert_uint_eq(disk.written_blocks, 4 * MIB / VOLUME_BLOCK);
    ck_assert_int_eq(zero(TYPE(DISCARD), 0, 8 * MIB / SECTOR_SIZE, 0), OK);
    ck_assert(fstat(disk.scratch, &scratch) == 0 && scratch.st_blocks == 0);
    ck_assert_uint_eq(disk.written_blocks, 0);
}
END_TEST

START_TEST(a_private_disk_is_never_synced)
{
    attach(MIB, THAW_DISK_PRIVATE);
    ck_assert(write_sectors(0, 1, 'w') == OK && request(TYPE(FLUSH), 0, 0) == OK);
    ck_assert_int_eq(syncs, 0);
}
END_TEST

START_TEST(a_flush_reaches_the_host_and_so_does_its_failure)
{
    attach(MIB, THAW_DISK_WRITE_THROUGH);
    ck_assert(write_sectors(0, 1, 'w') == OK && syncs == 0);
    ck_assert(request(TYPE(FLUSH), 0, 0) == OK && syncs == 1);
    sync_failure = EIO;
    ck_assert_int_eq(request(TYPE(FLUSH), 0, 0), IOERR);
}
END_TEST

START_TEST(every_change_is_flushed_for_a_driver_that_cannot_ask)
{
    attach(MIB, THAW_DISK_WRITE_THROUGH);
    driver_start(&driver, FEATURE(VIRTIO_BLK_F_FLUSH), VIRTQUEUE_SIZE_MAX);
    ck_assert(write_sectors(0, 1, 'w') == OK && syncs == 1);
    ck_assert(zero(TYPE(WRITE_ZEROES), 0, 1, 0) == OK && syncs == 2);
}
END_TEST

START_TEST(a_read_only_disk_says_so_and_refuses)
{
    attach(MIB, THAW_DISK_READ_ONLY);
    driver_write(&driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, 0);
    ck_assert(driver_read(&driver, VIRTIO_MMIO_DEVICE_FEATURES) & FEATURE(VIRTIO_BLK_F_RO));
    driver_start(&driver, FEATURE(VIRTIO_BLK_F_RO), VIRTQUEUE_SIZE_MAX);
    ck_assert_int_eq(write_sectors(0, 1, 'w'), IOERR);
    ck_assert_int_eq(zero(TYPE(DISCARD), 0, 8, 0), IOERR);
    ck_assert_int_eq(zero(TYPE(WRITE_ZEROES), 0, 8, 0), IOERR);
    check_sectors("aaaaaaaa");
}
END_TEST

static void limit_file_size(rlim_t bytes)
{
    struct rlimit limit;
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes;
    ck_assert(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

START_TEST(a_host_write_error_on_the_callers_file_fails_only_its_request)
{
    attach(4 * MIB, THAW_DISK_WRITE_THROUGH);
    limit_file_size(MIB);
    ck_assert_int_eq(write_sectors(2 * MIB / SECTOR_SIZE, 1, 'w'), IOERR);
    ck_assert_int_eq(write_sectors(1, 1, 'x'), OK);
    check_sectors("axaaaaaaaaaaaaaa..");
    ck_assert_int_eq(driver.fatal.code, THAW_OK);
}
END_TEST

START_TEST(a_host_write_error_on_a_private_disk_is_fatal_and_never_seen_by_the_guest)
{
    attach(4 * MIB, THAW_DISK_PRIVATE);
    limit_file_size(MIB);
    offer(TYPE(OUT), 0, 2 * MIB);
    ck_assert_int_eq(driver_finish(&driver, 0), -1);
    ck_assert(strstr(driver.fatal.message, "its disk failed on the host: File too large"));
}
END_TEST

/* Returns the scratch file, in whose place there is then one with no room. */
static int offer_write_to_full_disk(void)
{
    attach(MIB, THAW_DISK_PRIVATE);
    int roomy = dup(disk.scratch);
    AUTO_CLOSE int full = open("/dev/full", O_RDWR);
    dup2(full, disk.scratch);
    memset(data, 'w', SECTOR_SIZE);
    offer(TYPE(OUT), 1, SECTOR_SIZE);
    ck_assert_int_eq(driver_finish(&driver, 0), -1);
    ck_assert_int_eq(driver.fatal.code, THAW_OK);
    return roomy;
}

START_TEST(a_write_waits_until_the_host_has_room_again)
{
    struct vring_used_elem used;
    AUTO_CLOSE int roomy = offer_write_to_full_disk();
    dup2(roomy, disk.scratch);
    while (!driver_take(&driver, 0, &used))
        loop_run_once(&driver.loop, DEADLINE_NEVER);
    ck_assert_int_eq(*(uint8_t *)driver_at(&driver, STATUS), OK);
    ck_assert_uint_eq(account.written_bytes, SECTOR_SIZE);
    check_sectors("awaaaaaaaaaaaaaa..");
}
END_TEST

START_TEST(a_host_that_stays_full_is_fatal)
{
    struct vring_used_elem used;
    close(offer_write_to_full_disk());
    skipped_seconds = 60;
    while (driver.fatal.code == THAW_OK)
        loop_run_once(&driver.loop, DEADLINE_NEVER);
    ck_assert_int_eq(driver.fatal.code, THAW_E_NO_SPACE);
    ck_assert(strstr(driver.fatal.message, "No space left") && !driver_take(&driver, 0, &used));
}
END_TEST

START_TEST(bad_requests_get_an_error)
{
    attach(2 * GIB, THAW_DISK_PRIVATE);
    uint64_t wraps_to_zero = UINT64_MAX / SECTOR_SIZE + 1;
    ck_assert_int_eq(request(TYPE(IN), 0, SECTOR_SIZE - 1), IOERR);
    ck_assert_int_eq(request(TYPE(OUT), wraps_to_zero, SECTOR_SIZE), IOERR);
    ck_assert_int_eq(request(TYPE(OUT), wraps_to_zero - 1, 2 * SECTOR_SIZE), IOERR);
    ck_assert_int_eq(request(99, 0, 0), VIRTIO_BLK_S_UNSUPP);
    ck_assert_int_eq(request(TYPE(DISCARD), 0, 15), IOERR);
    ck_assert_int_eq(request(TYPE(DISCARD), 0, 32), IOERR);
    ck_assert_int_eq(zero(TYPE(DISCARD), wraps_to_zero, 8, 0), IOERR);
    ck_assert_int_eq(zero(TYPE(DISCARD), 0, GIB / SECTOR_SIZE + 1, 0), IOERR);
    ck_assert_int_eq(zero(TYPE(DISCARD), 0, 8, 1), VIRTIO_BLK_S_UNSUPP);
    ck_assert_int_eq(request(TYPE(GET_ID), 0, VIRTIO_BLK_ID_BYTES - 1), IOERR);
    ck_assert_int_eq(request(TYPE(GET_ID), 0, VIRTIO_BLK_ID_BYTES), OK);
    ck_assert_str_eq((char *)data, "thaw-0");
    check_sectors("aaaaaaaa");

    OFFER(&driver, 0, {HEADER, 15, false}, {STATUS, 1, true}, {DATA, 0, true});
    ck_assert_int_eq(driver_finish(&driver, 0), 1);
    ck_assert_int_eq(*(uint8_t *)driver_at(&driver, STATUS), IOERR);
    OFFER(&driver, 0, {HEADER, 16, false});
    ck_assert(driver_must_reset(&driver));
}
END_TEST

START_TEST(the_rate_holds_a_request_back_until_it_is_paid_for)
{
    struct vring_used_elem used;
    attach(MIB, THAW_DISK_WRITE_THROUGH);
    /* At one byte a second, the first sector takes minutes to pay for. */
    account.rate.bytes_per_second = 1;
    ck_assert_int_eq(write_sectors(0, 1, 'w'), OK);
    offer(TYPE(FLUSH), 0, 0);
    ck_assert_int_eq(driver_finish(&driver, 0), -1);
    ck_assert_int_gt(account.rate.paid_until_ns, clock_now_ns() + 300 * NS_PER_SECOND);

    /* With a shorter debt, the device's own timer brings it back. */
    account.rate.paid_until_ns = clock_now_ns() + RATE_BURST_NS + 20 * NS_PER_MS;
    device_kick(driver.device);
    while (!driver_take(&driver, 0, &used))
        loop_run_once(&driver.loop, DEADLINE_NEVER);
    ck_assert_int_eq(syncs, 1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("block");
    TCase *tests = tcase_create("block");
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, the_size_and_the_last_sector_are_right, 0, COUNT_OF(sizes));
    tcase_add_loop_test(tests, writes_and_discards_keep_their_neighbours, 0, 2);
    tcase_add_test(tests, a_discard_returns_the_space);
    tcase_add_test(tests, a_private_disk_is_never_synced);
    tcase_add_test(tests, a_flush_reaches_the_host_and_so_does_its_failure);
    tcase_add_test(tests, every_change_is_flushed_for_a_driver_that_cannot_ask);
    tcase_add_test(tests, a_read_only_disk_says_so_and_refuses);
    tcase_add_test(tests, a_host_write_error_on_the_callers_file_fails_only_its_request);
    tcase_add_test(tests,
                   a_host_write_error_on_a_private_disk_is_fatal_and_never_seen_by_the_guest);
    tcase_add_test(tests, a_write_waits_until_the_host_has_room_again);
    tcase_add_test(tests, a_host_that_stays_full_is_fatal);
    tcase_add_test(tests, bad_requests_get_an_error);
    tcase_add_test(tests, the_rate_holds_a_request_back_until_it_is_paid_for);
    suite_add_tcase(suite, tests);
    return suite;
}
