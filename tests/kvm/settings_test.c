/* Takes each row of the table of settings through every transition, by the public calls. */
#include "tests/support/probe_client.h"

#include <fcntl.h>

#include "base/string_list.h"
#include "lib/sandbox/sandbox.h"

/* Stated apart from the table, as they are promises to users. */
#define DEFAULT_WAYS "resume snapshot stored-snapshot start fork stored-fork "
#define GRANT_WAYS "resume fork stored-fork reset:own stored-reset:own "
#define DEFAULT DEFAULT_WAYS "reset:own stored-reset:other export "
#define IMAGE DEFAULT_WAYS "reset:other stored-reset:other export "

static const struct sample {
    const char *key;
    const char *own;   /* an entry of the sandbox's metadata, after the key */
    const char *other; /* and of the state that it is reset to */
    const char *ways;  /* those that it survives */
} samples[] = {
    {"env.", "A=1", "A=2", DEFAULT},
    {"workdir", "=/one", "=/two", DEFAULT},
    {"user", "=1", "=2", DEFAULT},
    {"start.argv.", "0=one", "0=two", IMAGE},
    {"start.ready.", "0=one", "0=two", IMAGE},
    {"start.port", "=1", "=2", IMAGE},
    {"start.timeout-ms", "=1", "=2", IMAGE},
    {"warm.argv.", "0=one", "0=two", IMAGE},
    {"label.", "a=1", "a=2",
     "resume snapshot stored-snapshot stored-fork reset:own stored-reset:own export "},
    {"setting.max-output-bytes", "=1", "=2", GRANT_WAYS},
    {"setting.disk-bytes-per-second", "=1000000", "=2000000", GRANT_WAYS},
    {"setting.lifetime-ms", "=1000000", "=2000000", GRANT_WAYS},
    {"setting.idle-ms", "=1000000", "=2000000", GRANT_WAYS},
    {"setting.cpu-percent", "=1", "=2", GRANT_WAYS},
    {"setting.required-jail", "=1", "=3", GRANT_WAYS},
    {"setting.network.rule.", "0=deny=one.test", "0=deny=two.test", GRANT_WAYS},
    {"setting.network.seed", "=01", "=02", GRANT_WAYS},
    /* No whole mount, which the probe would refuse. test_shares.py has the running ways. */
    {"setting.mount.", "0=ro", "0=overlay", "stored-fork stored-reset:own "},
    {"setting.is-copy", "=7", "=8", ""},
};

static const struct sample *sample;
static struct buffer survived;

static struct snapshot *open_state(const char *name)
{
    struct snapshot *state = NULL;
    assert_ok(store_load(store, name, DEADLINE_NEVER, &state, &error));
    return state;
}

/* Makes the sandbox `name`, with one setting. */
static void store_with(const char *name, const char *value)
{
    path_t entry;
    assert_ok(thaw_store_fork(store, "plain", name, 0, &error));
    AUTO_RELEASE struct snapshot *state = open_state(name);
    AUTO_CLOSE int folder = open(in_store("names/%s", name), O_DIRECTORY | O_CLOEXEC);
    const char *const added[] = {path_format(entry, "%s%s", sample->key, value), NULL};
    ck_assert(strings_merge(&state->manifest.metadata, added));
    assert_ok(snapshot_write(state, folder, STATE_FILE, &error));
}

static bool holds(const char *name, const char *value)
{
    path_t entry;
    AUTO_RELEASE struct snapshot *state = open_state(name);
    path_format(entry, "%s%s", sample->key, value);
    for (char **found = state->manifest.metadata; found && *found; found++) {
        if (strcmp(*found, entry) == 0)
            return true;
    }
    return false;
}

static void note(const char *way, const char *name)
{
    bool is_reset = strstr(way, "reset");
    if (holds(name, sample->own))
        buffer_print(&survived, "%s%s ", way, is_reset ? ":own" : "");
    if (holds(name, sample->other))
        buffer_print(&survived, "%s:other ", way);
}

static void suspend_and_note(const char *way, thaw_sandbox *sandbox, const char *name)
{
    assert_ok(thaw_sandbox_suspend(sandbox, name, PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    note(way, name);
}

/* There is no cgroup here, so a CPU limit shows that it has come along by failing the start. */
static bool lacks_cgroup(int32_t status)
{
    ck_assert_msg(status == THAW_OK || strstr(error.message, "THAW_CGROUP"), "%s", error.message);
    return status != THAW_OK;
}

static thaw_sandbox *resume(const char *name)
{
    thaw_sandbox *sandbox = NULL;
    thaw_sandbox_options unlimited = {.size = sizeof unlimited,
                                      .clear_limits = THAW_LIMIT_CPU_PERCENT};
    store_with(name, sample->own);
    if (lacks_cgroup(thaw_sandbox_open(store, name, NULL, &sandbox, &error))) {
        assert_ok(thaw_sandbox_open(store, name, &unlimited, &sandbox, &error));
        sandbox->settings.cpu_percent = 1;
    }
    return sandbox;
}

static void walk_copies(void)
{
    thaw_sandbox *parent = resume("parent"), *copy;
    assert_ok(thaw_sandbox_snapshot(parent, "live", PATIENCE_MS, &error));
    note("snapshot", "live");
    assert_ok(thaw_store_snapshot(store, "box", "stored", 0, &error));
    note("stored-snapshot", "stored");
    suspend_and_note("start", probe_restore("box"), "started");
    if (lacks_cgroup(thaw_sandbox_fork(parent, 1, &copy, PATIENCE_MS, &error)))
        buffer_add_text(&survived, "fork ");
    else
        suspend_and_note("fork", copy, "forked");
    thaw_sandbox_destroy(parent);
    assert_ok(thaw_store_fork(store, "box", "copied", 0, &error));
    note("stored-fork", "copied");
}

static void walk_resets(void)
{
    store_with("target", sample->other);
    thaw_sandbox *running = resume("running");
    assert_ok(thaw_sandbox_reset(running, "target", PATIENCE_MS, &error));
    suspend_and_note("reset", running, "running");
    store_with("suspended", sample->own);
    assert_ok(thaw_store_reset(store, "suspended", "target", 0, &error));
    note("stored-reset", "suspended");
}

static void walk_export(void)
{
    path_t file;
    path_format(file, "%s", in_store("box.thaw"));
    assert_ok(thaw_store_export(store, "box", file, 0, &error));
    assert_ok(thaw_store_import(store, file, "imported", &error));
    note("export", "imported");
}

START_TEST(a_setting_survives_just_the_transitions_that_it_should)
{
    sample = &samples[_i];
    ck_assert_pstr_eq(setting_table[_i].key, sample->key);
    ck_assert_ptr_null(setting_table[COUNT_OF(samples)].key);
    unsetenv("THAW_CGROUP");
    thaw_sandbox *plain = probe_boot(1, 64 * MIB);
    assert_ok(thaw_sandbox_suspend(plain, "plain", PATIENCE_MS, &error));
    thaw_sandbox_destroy(plain);

    store_with("box", sample->own);
    suspend_and_note("resume", resume("resumed"), "resumed");
    walk_copies();
    walk_resets();
    walk_export();
    ck_assert_str_eq(buffer_text(&survived), sample->ways);
    buffer_free(&survived);
}
END_TEST

START_TEST(a_fork_has_neither_its_parents_ports_nor_its_tap_device)
{
    AUTO_STRINGS char **kept = NULL;
    ck_assert(network_rules_for_fork(&kept, (const char *[]){"tap=tap0", "dns=192.0.2.1", NULL}));
    ck_assert(network_rules_for_fork(&kept, (const char *[]){"publish=80", "allow=a.test", NULL}));
    ck_assert_uint_eq(strings_count(CONST_STRINGS(kept)), 1);
    ck_assert_str_eq(kept[0], "allow=a.test");
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("settings", &tests);
    tcase_add_loop_test(tests, a_setting_survives_just_the_transitions_that_it_should, 0,
                        COUNT_OF(samples));
    tcase_add_test(tests, a_fork_has_neither_its_parents_ports_nor_its_tap_device);
    return suite;
}
