/* Every device, with the input as a script for its guest, its host's ends and its saved state. */
#include <sys/socket.h>

#include "devices/balloon.h"
#include "devices/block.h"
#include "devices/net.h"
#include "devices/rng.h"
#include "devices/serial.h"
#include "devices/vsock_table.h"
#include "tests/support/driver.h"
#include "tests/support/fuzz.h"
#include "tests/support/fuzz_input.h"
#include "tests/support/volumes.h"

#define STEPS_MAX 256
#define TURNS_PER_STEP 4
#define STREAMS 4
#define DISK_SIZE (MIB + SECTOR_SIZE)
#define REGISTER_SPACE 0x280
#define MESSAGE_ADDRESS DRIVER_BUFFERS
#define ROOM_ADDRESS MIB

static const struct device_type *const types[] = {&vsock_type, &block_type, &net_type, &rng_type,
                                                  &balloon_type};
static struct driver driver;
static struct disk disk;
static int streams[STREAMS];
static uint8_t bulk[UINT16_MAX];

static uint32_t next_queue(struct script *script)
{
    return NEXT(uint8_t, script) % driver.device->type->queue_count;
}

static int *next_stream(struct script *script)
{
    return &streams[NEXT(uint8_t, script) % STREAMS];
}

static void start(struct script *script)
{
    uint64_t unwanted = NEXT(uint32_t, script);
    driver_start(&driver, unwanted, VIRTQUEUE_SIZE_MAX >> NEXT(uint8_t, script) % 9);
}

static void access_register(struct script *script)
{
    uint64_t offset = NEXT(uint16_t, script) % REGISTER_SPACE;
    uint8_t kind = NEXT(uint8_t, script);
    uint64_t value = NEXT(uint32_t, script);
    device_mmio(driver.device, offset, &value, 1U << kind / 2 % 4, kind % 2);
}

/* The rings and the messages are within reach. */
static void scribble(struct script *script)
{
    uint64_t address = NEXT(uint32_t, script) % (2 * DRIVER_BUFFERS);
    script_fill(script, driver_at(&driver, address), NEXT(uint8_t, script));
}

static void offer_any_chain(struct script *script)
{
    uint32_t queue = next_queue(script);
    struct vring *vring = &driver.rings[queue].vring;
    uint32_t count = NEXT(uint8_t, script) % 4 + 1;
    script_fill(script, vring->desc, MIN(count, vring->num) * sizeof *vring->desc);
    driver_offer_head(&driver, queue, 0);
}

/* A chain of a good shape, so that the device goes on to read what is in it. */
static void offer_message(struct script *script)
{
    uint32_t queue = next_queue(script);
    uint32_t length = NEXT(uint8_t, script);
    uint32_t payload = NEXT(uint16_t, script);
    uint32_t room = NEXT(uint32_t, script) % (8 * MIB);
    script_fill(script, driver_at(&driver, MESSAGE_ADDRESS), length);
    OFFER(&driver, queue, {MESSAGE_ADDRESS, length / 2, false},
          {MESSAGE_ADDRESS + length / 2, length - length / 2 + payload, false},
          {ROOM_ADDRESS, room / 2, true}, {DRIVER_HIGH_ADDRESS, room - room / 2, true});
}

static void open_stream(struct script *script)
{
    int *ours = next_stream(script);
    uint8_t how = NEXT(uint8_t, script);
    uint32_t port = NEXT(uint8_t, script);
    bool is_net = driver.device->type == &net_type;
    int pair[2];
    int least = 1;
    if (!is_net && driver.device->type != &vsock_type)
        return;
    REQUIRE(socketpair(AF_UNIX, (is_net ? SOCK_SEQPACKET : SOCK_STREAM) | SOCK_NONBLOCK, 0, pair) ==
            0);
    setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &least, sizeof least);
    close_fd(ours);
    *ours = pair[0];
    if (is_net)
        net_attach(driver.device, pair[1], how);
    else if (how % 2)
        vsock_accept(driver.device, port, pair[1]);
    else
        vsock_connect(driver.device, port, how / 2, pair[1]);
}

static void use_stream(struct script *script)
{
    int *fd = next_stream(script);
    uint8_t how = NEXT(uint8_t, script) % 5;
    uint16_t amount = NEXT(uint16_t, script);
    if (how == 0)
        send(*fd, bulk, amount, 0);
    else if (how == 1)
        recv(*fd, bulk, amount, 0);
    else if (how == 2)
        shutdown(*fd, amount % 2 ? SHUT_RD : SHUT_WR);
    else if (how == 3)
        close_fd(fd);
    else if (driver.device->type == &vsock_type)
        vsock_stop_listening(driver.device, amount);
}

/* Whatever the guest has done, its state must load. Once damaged, it may be refused. */
static void save_and_load(struct script *script)
{
    struct buffer saved = {0};
    device_pause(driver.device);
    device_save(driver.device, &saved);
    uint8_t damages = NEXT(uint8_t, script) % 4;
    for (uint8_t i = 0; i < damages; i++) {
        size_t place = NEXT(uint16_t, script) % saved.length;
        saved.data[place] = NEXT(uint8_t, script);
    }
    struct decoder state = {.data = saved.data, .length = saved.length};
    REQUIRE(device_load(driver.device, &state, NULL) == THAW_OK || damages > 0);
    device_resume(driver.device);
    buffer_free(&saved);
}

static void ignore_byte(struct serial *serial, uint8_t byte)
{
    (void)serial, (void)byte;
}

static void ignore_interrupt(struct serial *serial)
{
    (void)serial;
}

static void use_serial(struct script *script)
{
    struct serial serial = {ignore_byte, ignore_interrupt, PTHREAD_MUTEX_INITIALIZER,
                            NEXT(struct serial_state, script)};
    for (int left = NEXT(uint8_t, script) % 16; left > 0; left--) {
        uint8_t kind = NEXT(uint8_t, script);
        uint8_t byte = NEXT(uint8_t, script);
        serial_access(&serial, kind / 2 % 16, &byte, kind % 2);
    }
}

static void check_vsock_table(const struct vsock *vsock)
{
    uint32_t live = 0;
    for (uint32_t i = 0; i < vsock->table_end; i++) {
        live += vsock->table[i].phase != PHASE_FREE;
        REQUIRE(vsock->table[i].backlog_length <= VSOCK_WINDOW);
    }
    REQUIRE(live == vsock->live_count && vsock->signal_count <= SIGNALS_MAX);
}

static void run(struct script *script)
{
    static void (*const steps[])(struct script *) = {
        offer_message, offer_any_chain, scribble,      access_register, start,
        open_stream,   use_stream,      save_and_load, use_serial,
    };
    driver_start(&driver, 0, VIRTQUEUE_SIZE_MAX);
    for (int i = 0; i < STEPS_MAX && script->length > 0; i++) {
        steps[NEXT(uint8_t, script) % COUNT_OF(steps)](script);
        /* Not until it settles: a request can overwrite its own ring, and so make the next. */
        for (int turn = 0; turn < TURNS_PER_STEP; turn++)
            loop_run_once(&driver.loop, 0);
        if (driver.device->type == &vsock_type)
            check_vsock_table((struct vsock *)driver.device);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct script script = {data, size};
    struct volume base = {0};
    struct disk_account account = {0};
    uint32_t open_files = count_open_files();
    memset(streams, -1, sizeof streams);

    uint8_t kind = NEXT(uint8_t, &script);
    driver_open(&driver, types[kind % COUNT_OF(types)]);
    REQUIRE_OK(volume_from_file(&base, file_holding(data, size), error));
    REQUIRE_OK(volume_grow(&base, DISK_SIZE, error));
    base.mode = kind / COUNT_OF(types) % (THAW_DISK_WRITE_THROUGH + 1);
    REQUIRE_OK(disk_open(&disk, &base, file_holding("", 0), error));
    if (driver.device->type == &block_type)
        block_attach(driver.device, &disk, &account);
    run(&script);
    REQUIRE(lseek(disk.scratch, 0, SEEK_END) <= (off_t)round_up(base.size, VOLUME_BLOCK));

    driver_close(&driver);
    disk_close(&disk);
    volume_close(&base);
    for (int i = 0; i < STREAMS; i++)
        close_fd(&streams[i]);
    REQUIRE(count_open_files() == open_files);
    return 0;
}
