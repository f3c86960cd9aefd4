/* What cannot be restored is booted from its disks, and loses nothing else. */
#include "tests/support/probe_client.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/string_list.h"
#include "lib/store/layer_directory.h"
#include "lib/store/snapshot.h"
#include "tests/support/volumes.h"

#define PAGES 10
#define LIFETIME_SETTING "setting.lifetime-ms"

/* The sandbox "box" and its snapshot "mark", with a counter of 1 and a disk full of 'd'. */
static void store_both(void)
{
    path_t path;
    uint8_t block[VOLUME_BLOCK];
    memset(block, 'd', sizeof block);
    AUTO_CLOSE int fd = creat(path_format(path, "%s", in_store("disk")), S_IRUSR | S_IWUSR);
    ck_assert(io_write_at(fd, block, sizeof block, 0) && ftruncate(fd, MIB) == 0);

    thaw_sandbox *sandbox = NULL;
    thaw_sandbox_options options = probe_options(1, 128 * MIB);
    options.disks =
        (const thaw_disk *[]){&(thaw_disk){.size = sizeof(thaw_disk), .path = path}, NULL};
    options.lifetime_ms = 600000;
    assert_ok(thaw_sandbox_create(store, &options, &sandbox, &error));
    probe_ask(sandbox, PROBE_WRITE, 0, PAGES);
    assert_ok(thaw_sandbox_set_label(sandbox, "owner", "me", &error));
    assert_ok(thaw_sandbox_suspend(sandbox, "box", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    assert_ok(thaw_store_snapshot(store, "box", "mark", 0, &error));
}

static int open_folder(const char *name)
{
    return open(in_store("names/%s", name), O_DIRECTORY | O_CLOEXEC);
}

static struct snapshot *open_state(const char *name)
{
    struct snapshot *state = NULL;
    AUTO_CLOSE int folder = open_folder(name);
    assert_ok(snapshot_open(folder, STATE_FILE, &state, &error));
    return state;
}

static void write_state(const char *name, const struct snapshot *state)
{
    AUTO_CLOSE int folder = open_folder(name);
    assert_ok(snapshot_write(state, folder, STATE_FILE, &error));
}

static void remove_memory(const char *name)
{
    path_t file;
    AUTO_RELEASE struct snapshot *state = open_state(name);
    layer_name(file, &state->manifest.volumes[MEMORY_VOLUME].layers[0]);
    ck_assert_int_eq(unlink(in_store("names/%s/%s", name, file)), 0);
}

/* A monitor refuses a machine with more at its end just as it refuses another CPU. */
static void make_incompatible(const char *name)
{
    AUTO_RELEASE struct snapshot *state = open_state(name);
    struct manifest *manifest = &state->manifest;
    manifest->machine = realloc(manifest->machine, manifest->machine_length + 1);
    manifest->machine[manifest->machine_length++] = UINT8_MAX;
    write_state(name, state);
}

static uint32_t damage_of(const char *name)
{
    thaw_entry entry = {.size = sizeof entry};
    assert_ok(thaw_store_stat(store, name, &entry, &error));
    ck_assert(entry.damaged == (entry.damage != THAW_DAMAGE_NONE) && entry.cpus == 1);
    return entry.damage;
}

static int32_t try_restore(const char *name)
{
    thaw_sandbox *sandbox = NULL;
    thaw_sandbox_options options = {.size = sizeof options, .from = name};
    int32_t status = strcmp(name, "box") == 0
                         ? thaw_sandbox_open(store, name, NULL, &sandbox, &error)
                         : thaw_sandbox_create(store, &options, &sandbox, &error);
    thaw_sandbox_destroy(sandbox);
    return status;
}

static const struct {
    const char *name;
    void (*spoil)(const char *name);
    int32_t code;
    uint32_t damage;
    const char *remedy;
} cases[] = {
    {"box", remove_memory, THAW_E_CORRUPT, THAW_DAMAGE_MEMORY, "'thaw reboot box'"},
    {"mark", remove_memory, THAW_E_CORRUPT, THAW_DAMAGE_MEMORY, "'thaw reboot mark'"},
    {"box", make_incompatible, THAW_E_INCOMPATIBLE, THAW_DAMAGE_HOST, "'thaw reboot box'"},
    {"mark", make_incompatible, THAW_E_INCOMPATIBLE, THAW_DAMAGE_HOST, "'thaw reboot mark'"},
};

START_TEST(a_reboot_keeps_the_name_the_disk_the_labels_and_the_settings)
{
    const char *name = cases[_i].name;
    store_both();
    cases[_i].spoil(name);
    assert_fails(try_restore(name), cases[_i].code, cases[_i].remedy);
    ck_assert_uint_eq(damage_of(name), cases[_i].damage);

    thaw_sandbox_options options = probe_options(0, 0);
    options.flags = 0;
    assert_ok(thaw_store_reboot(store, name, &options, &error));
    ck_assert_uint_eq(damage_of(name), THAW_DAMAGE_NONE);
    thaw_sandbox *sandbox = probe_restore(name);
    ck_assert_uint_eq(probe_counter(sandbox), 0);
    ck_assert_uint_eq(usage_of(sandbox).memory_bytes, 128 * MIB);
    thaw_sandbox_destroy(sandbox);

    AUTO_RELEASE struct snapshot *state = open_state(name);
    ck_assert(block_is(&state->manifest.volumes[FIRST_DISK_VOLUME], 0, 'd'));
    ck_assert_pstr_eq(strings_get(snapshot_metadata(state), "label.owner"), "me");
    ck_assert_pstr_eq(strings_get(snapshot_metadata(state), LIFETIME_SETTING),
                      strcmp(name, "box") == 0 ? "600000" : NULL);
}
END_TEST

START_TEST(a_failed_reboot_changes_nothing)
{
    path_t no_kernel;
    const char *name = cases[_i].name;
    store_both();
    size_t files = count_entries(in_store("names/box"));
    assert_fails(thaw_store_reboot(store, name, NULL, &error), THAW_E_INVALID, "give its kernel");
    thaw_sandbox_options options = probe_options(0, 0);
    options.kernel = path_format(no_kernel, "%s", in_store("disk"));
    assert_fails(thaw_store_reboot(store, name, &options, &error), THAW_E_INVALID, "cannot boot");
    ck_assert_uint_eq(count_entries(in_store("names/box")), files);
    thaw_sandbox *sandbox = probe_restore(name);
    ck_assert_uint_eq(probe_counter(sandbox), 1);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(a_reset_to_memory_that_is_lost_still_rolls_the_disk_back)
{
    thaw_sandbox_options options = probe_options(0, 0);
    store_both();
    remove_memory("box");
    assert_ok(thaw_store_reboot(store, "box", &options, &error));
    assert_ok(thaw_store_reset(store, "box", NULL, 0, &error));
    ck_assert_uint_eq(damage_of("box"), THAW_DAMAGE_MEMORY);
    assert_fails(try_restore("box"), THAW_E_CORRUPT, "'thaw reboot box'");
    assert_ok(thaw_store_reboot(store, "box", &options, &error));
    AUTO_RELEASE struct snapshot *state = open_state("box");
    ck_assert(block_is(&state->manifest.volumes[FIRST_DISK_VOLUME], 0, 'd'));
    ck_assert_uint_eq(state->manifest.volumes[MEMORY_VOLUME].size, 128 * MIB);
}
END_TEST

START_TEST(a_refusal_is_forgotten_after_a_good_restore)
{
    store_both();
    AUTO_RELEASE struct snapshot *good = open_state("box");
    make_incompatible("box");
    ck_assert_int_eq(try_restore("box"), THAW_E_INCOMPATIBLE);
    write_state("box", good);
    ck_assert_uint_eq(damage_of("box"), THAW_DAMAGE_HOST);
    assert_ok(try_restore("box"));
    ck_assert_uint_eq(damage_of("box"), THAW_DAMAGE_NONE);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("reboot", &tests);
    tcase_add_loop_test(tests, a_reboot_keeps_the_name_the_disk_the_labels_and_the_settings, 0,
                        COUNT_OF(cases));
    tcase_add_loop_test(tests, a_failed_reboot_changes_nothing, 0, 2);
    tcase_add_test(tests, a_reset_to_memory_that_is_lost_still_rolls_the_disk_back);
    tcase_add_test(tests, a_refusal_is_forgotten_after_a_good_restore);
    return suite;
}
