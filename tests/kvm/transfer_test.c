/* A running probe that moves to another store, and the question whether it could. */
#include "tests/support/probe_client.h"

#include "tests/support/volumes.h"

#define BASE_PAGES 1000
#define CHANGED_PAGES 100
#define STATE_BYTES_MAX (16 * KIB)

static struct tape tape;

static size_t send_to_tape(thaw_store *from, const char *name, const char *except, uint32_t flags)
{
    buffer_free(&tape.bytes);
    tape = blank_tape();
    assert_ok(
        thaw_store_send(from, name, except, flags, tape_stream(&tape).write, &tape, 0, &error));
    return tape.bytes.length;
}

static size_t move(thaw_store *from, const char *name, thaw_store *to)
{
    AUTO_FREE char *layers = NULL;
    assert_ok(thaw_store_layers(to, NULL, &layers, &error));
    size_t length = send_to_tape(from, name, layers, THAW_SEND_UNCOMPRESSED);
    assert_ok(thaw_store_receive(to, name, 0, tape_stream(&tape).read, &tape, &error));
    buffer_free(&tape.bytes);
    return length;
}

static int32_t check_tape(void)
{
    tape.position = 0;
    return thaw_store_check_restore(store, tape_stream(&tape).read, &tape, PATIENCE_MS, &error);
}

START_TEST(a_sandbox_goes_on_in_another_store_and_comes_back)
{
    thaw_store *home = store;
    thaw_store *away;
    thaw_store_options options = {.size = sizeof options, .path = in_store("away")};
    assert_ok(thaw_store_open(&options, &away, &error));
    probe_store_snapshot("base", BASE_PAGES);
    size_t whole = move(home, "base", away);

    store = away;
    thaw_sandbox *sandbox = probe_restore("base");
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_WRITE, 0, CHANGED_PAGES).value, CHANGED_PAGES);
    assert_ok(thaw_sandbox_suspend(sandbox, "box", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    ck_assert_uint_lt(move(away, "box", home), whole);
    thaw_store_close(away);

    store = home;
    sandbox = probe_restore("box");
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, 0, BASE_PAGES).value,
                      BASE_PAGES + CHANGED_PAGES);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

/* The same snapshot, as a later thaw with one more device would have sent it. */
static void add_unknown_record(void)
{
    static const char record[] = "\3\0\0\0new\0\0\0";
    struct manifest manifest = {0};
    AUTO_CLOSE_EXPORT struct export_reader reader = {0};
    tape.position = 0;
    assert_ok(export_open(&reader, tape_stream(&tape), &manifest, &error));
    manifest.machine = realloc(manifest.machine, manifest.machine_length + sizeof record);
    memcpy(manifest.machine + manifest.machine_length, record, sizeof record);
    manifest.machine_length += sizeof record;
    buffer_free(&tape.bytes);
    tape = blank_tape();
    assert_ok(export_write_stream(&manifest, &reader.list, tape_stream(&tape), true, &error));
    manifest_close(&manifest);
}

START_TEST(the_state_alone_tells_whether_this_host_could_restore_it)
{
    probe_store_snapshot("base", BASE_PAGES);
    ck_assert_uint_lt(send_to_tape(store, "base", NULL, THAW_SEND_STATE_ONLY), STATE_BYTES_MAX);
    assert_ok(thaw_store_remove(store, "base", 0, &error));
    assert_ok(check_tape());
    add_unknown_record();
    assert_fails(check_tape(), THAW_E_INCOMPATIBLE, "needs a newer thaw");
    tape.bytes.length /= 2;
    assert_fails(check_tape(), THAW_E_CORRUPT, "truncated");
    buffer_free(&tape.bytes);
    await_no_children();
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("transfer", &tests);
    tcase_add_test(tests, a_sandbox_goes_on_in_another_store_and_comes_back);
    tcase_add_test(tests, the_state_alone_tells_whether_this_host_could_restore_it);
    return suite;
}
