/*
 * Files of format version 1, which thaw made on x86-64 and must open for ever. Never make them
 * again to mend this test: add a folder for the next version.
 */
#include <fcntl.h>
#include <string.h>
#include <zlib.h>

#include "base/string_list.h"
#include "devices/vsock_table.h"
#include "lib/store/snapshot.h"
#include "snapshot/checksums.h"
#include "snapshot/export.h"
#include "tests/support/fake_kvm.h"
#include "tests/support/suite.h"
#include "wire/probe.h"

#define FOLDER "tests/unit/format_1/"

static struct manifest probe;

static int32_t open_image(struct snapshot **image, thaw_error *error)
{
    AUTO_CLOSE int folder = open(FOLDER "image", O_DIRECTORY);
    return snapshot_open(folder, STATE_FILE, image, error);
}

/* The probe guest with one disk, after it wrote to its fourth page, with a stream still open. */
static int32_t import_probe(thaw_error *error)
{
    struct test_layers layers = test_layers();
    AUTO_CLOSE int fd = open(FOLDER "probe.export", O_RDONLY);
    return export_read(&probe, fd, &layers.base, error);
}

#ifdef __x86_64__
#define PROBE_FIRST_PAGE (16 * MIB)
/* As the release that wrote the file loaded them. */
#define MEMORY_CRC 1047129327
#define REGISTERS_CRC 20937445415

static struct machine machine;
static uLong registers_crc;

START_TEST(an_image_of_two_layers_opens_whole)
{
    AUTO_RELEASE struct snapshot *image = NULL;
    REQUIRE_OK(open_image(&image, error));
    const struct volume *disk = &image->manifest.volumes[FIRST_DISK_VOLUME];
    ck_assert(disk->size == 4 * MIB + SECTOR_SIZE && disk->layer_count == 2);
    ck_assert(block_is(disk, 0, 'b') && block_is(disk, 1, 'a') && block_is(disk, 2, 0));
    ck_assert_str_eq(strings_get(snapshot_metadata(image), "user"), "nobody");
    ck_assert_str_eq(strings_get(snapshot_metadata(image), "env.GREETING"), "hello");
}
END_TEST

START_TEST(its_layers_have_no_checksums_until_they_are_merged)
{
    AUTO_RELEASE struct snapshot *image = NULL;
    struct test_layers layers = test_layers();
    struct volume merged = {0};
    bool has_checksums;
    uint64_t checked_bytes;
    REQUIRE_OK(open_image(&image, error));
    const struct volume *disk = &image->manifest.volumes[FIRST_DISK_VOLUME];
    REQUIRE_OK(layer_verify(&disk->layers[0], &has_checksums, &checked_bytes, error));
    ck_assert(!has_checksums && checked_bytes == 0);

    layers.refused_id = disk->layers[0].id;
    REQUIRE_OK(volume_commit(&merged, disk, NULL, DISK_EXTENTS_MAX, &layers.base, error));
    REQUIRE_OK(layer_verify(&merged.layers[1], &has_checksums, &checked_bytes, error));
    ck_assert(has_checksums && checked_bytes == VOLUME_BLOCK && block_is(&merged, 1, 'a'));
    volume_close(&merged);
}
END_TEST

/* Sums in a way that leaves the order of the calls free. */
static void note_registers(unsigned long request, const void *argument)
{
    if (_IOC_DIR(request) != _IOC_WRITE || request == KVM_SET_USER_MEMORY_REGION)
        return;
    /* A lone MSR is the TSC's detour, which the saved list then overwrites. */
    if (request == KVM_SET_MSRS && *(const uint32_t *)argument == 1)
        return;
    size_t size = _IOC_SIZE(request);
    if (request == KVM_SET_CPUID2)
        size += *(const uint32_t *)argument * sizeof(struct kvm_cpuid_entry2);
    if (request == KVM_SET_MSRS)
        size = offsetof(struct msr_list, entries[1]);
    registers_crc += crc32(request, argument, (uInt)size);
}

static void load_probe(void)
{
    static struct loop loop;
    struct create_request request = {.cpus = 1, .memory_bytes = MEMORY_MIN, .disk_count = 1};
    struct buffer state = {0};
    REQUIRE(loop_open(&loop));
    REQUIRE_OK(machine_create(&machine, &request, -1, -1, &loop, error));
    REQUIRE_OK(manifest_encode(&probe, &state, error));
    int fds[] = {file_holding(state.data, state.length),
                 dup(probe.volumes[MEMORY_VOLUME].layers[0].fd),
                 dup(probe.volumes[FIRST_DISK_VOLUME].layers[0].fd), file_holding("", 0)};
    watch_kvm = note_registers;
    REQUIRE_OK(machine_load(&machine, fds, COUNT_OF(fds), true, error));
    buffer_free(&state);
}

START_TEST(an_exported_snapshot_loads_whole)
{
    REQUIRE_OK(import_probe(error));
    ck_assert_str_eq(strings_get(CONST_STRINGS(probe.metadata), KEY_OWN_AGENT), "1");
    ck_assert(block_is(&probe.volumes[FIRST_DISK_VOLUME], 0, 'd'));
    load_probe();

    const struct memory *memory = &machine.vm.memory;
    ck_assert_uint_eq(*(uint64_t *)(memory->host + PROBE_FIRST_PAGE + 3 * PROBE_PAGE_SIZE), 1);
    ck_assert_uint_eq(crc32(0, memory->host, MEMORY_MIN), MEMORY_CRC);
    ck_assert_uint_eq(registers_crc, REGISTERS_CRC);
    ck_assert_uint_eq(machine.vm.arch->ioapic.routes[platform.first_device_line], 0x20);

    const struct vsock *vsock = (struct vsock *)machine.vm.devices[VSOCK_SLOT];
    const struct virtqueue *receiving = &vsock->device.queues[0];
    ck_assert(device_is_live(&vsock->device) && receiving->state.next_used == 2);
    ck_assert_uint_eq(receiving->used->idx, 2);
    ck_assert(vsock->signal_count == 1 && vsock->signals[0].ports.guest == PROBE_PORT);
    destroy_machine(&machine);
}
END_TEST
#else
START_TEST(both_are_refused_on_another_architecture)
{
    struct snapshot *image;
    REQUIRE_FAILURE(open_image(&image, error), THAW_E_INCOMPATIBLE, "made for x86-64");
    REQUIRE_FAILURE(import_probe(error), THAW_E_INCOMPATIBLE, "made for x86-64");
}
END_TEST
#endif

Suite *test_suite(void)
{
    Suite *suite = suite_create("format");
    TCase *tests = tcase_create("format");
#ifdef __x86_64__
    tcase_add_test(tests, an_image_of_two_layers_opens_whole);
    tcase_add_test(tests, its_layers_have_no_checksums_until_they_are_merged);
    tcase_add_test(tests, an_exported_snapshot_loads_whole);
#else
    tcase_add_test(tests, both_are_refused_on_another_architecture);
#endif
    suite_add_tcase(suite, tests);
    return suite;
}
