/* A sandbox's start, streams and end. */
#include "tests/support/probe_client.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/io.h"

static const struct {
    uint32_t cpus;
    uint64_t memory;
} machines[] = {{1, 64 * MIB}, {2, 512 * MIB}, {32, 130 * MIB}, {1, 64 * GIB}};

START_TEST(every_size_of_machine_boots_and_restores)
{
    thaw_sandbox *sandbox = probe_boot(machines[_i].cpus, machines[_i].memory);
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_WRITE, 0, 8).counter, 1);
    assert_ok(thaw_sandbox_snapshot(sandbox, "saved", PATIENCE_MS, &error));
    ck_assert(!usage_of(sandbox).restored);
    thaw_sandbox_destroy(sandbox);

    sandbox = probe_restore("saved");
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_READ, 0, 100).value, 8);
    thaw_usage usage = usage_of(sandbox);
    ck_assert(usage.restored && (usage.jail & THAW_JAIL_SECCOMP));
    ck_assert_uint_eq(usage.cpus, machines[_i].cpus);
    ck_assert_uint_eq(usage.memory_bytes, machines[_i].memory);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

static int32_t create_with(thaw_sandbox_options options)
{
    thaw_sandbox *sandbox = NULL;
    int32_t status = thaw_sandbox_create(store, &options, &sandbox, &error);
    thaw_sandbox_destroy(sandbox);
    return status;
}

START_TEST(bad_options_are_named_and_change_nothing)
{
    assert_fails(create_with(probe_options(33, 0)), THAW_E_INVALID, "1 to 32 vCPUs");
    assert_fails(create_with(probe_options(1, 63 * MIB)), THAW_E_INVALID, "64 MiB to 64 GiB");
    assert_fails(create_with(probe_options(1, 65 * GIB)), THAW_E_INVALID, "64 MiB to 64 GiB");
    thaw_sandbox_options options = probe_options(0, 0);
    options.kernel = "/etc/passwd";
    assert_fails(create_with(options), THAW_E_INVALID, "not a kernel");
    options.kernel = "/proc/self/exe";
    assert_fails(create_with(options), THAW_E_INVALID, "not a kernel");
    options.kernel = "/";
    assert_fails(create_with(options), THAW_E_INVALID, "not a file");
    options.kernel = "/no/such/kernel";
    assert_fails(create_with(options), THAW_E_NOT_FOUND, "/no/such/kernel");
    options.size = 0;
    assert_fails(create_with(options), THAW_E_INVALID, "size field");

    options = probe_options(0, 0);
    options.cpu_percent = 50;
    unsetenv("THAW_CGROUP");
    assert_fails(create_with(options), THAW_E_UNSUPPORTED, "delegated cgroup");
    ck_assert_uint_eq(count_entries(thaw_store_path(store)), 0);
}
END_TEST

START_TEST(options_of_an_older_or_newer_caller_are_understood)
{
    thaw_sandbox *sandbox = NULL;
    struct {
        thaw_sandbox_options known;
        uint64_t added_later;
    } options = {.known = probe_options(1, 0)};
    options.known.size = offsetof(thaw_sandbox_options, initrd);
    options.known.initrd = "/beyond/the/older/struct";
    assert_ok(create_with(options.known));

    options.known = probe_options(1, 0);
    options.known.size = sizeof options;
    assert_ok(thaw_sandbox_create(store, &options.known, &sandbox, &error));
    thaw_sandbox_destroy(sandbox);
    options.added_later = 1;
    assert_fails(thaw_sandbox_create(store, &options.known, &sandbox, &error), THAW_E_UNSUPPORTED,
                 "newer");
}
END_TEST

static void send_without_answer(int fd, enum probe_operation operation)
{
    struct probe_request request = {.operation = operation};
    ck_assert(io_send_all(fd, &request, sizeof request, DEADLINE_NEVER));
}

START_TEST(a_crash_is_an_error_with_the_bounded_consoles_end)
{
    thaw_sandbox *sandbox = probe_boot(1, 0);
    probe_ask(sandbox, PROBE_CHATTER, 0, 0);
    probe_await_console(sandbox, 64 * KIB);
    AUTO_CLOSE int fd = probe_connect(sandbox, PROBE_PORT);
    send_without_answer(fd, PROBE_CRASH);
    await_end(sandbox);
    assert_fails(thaw_sandbox_check(sandbox, &error), THAW_E_STOPPED, "crashed");
    assert_fails(thaw_sandbox_pause(sandbox, PATIENCE_MS, &error), THAW_E_STOPPED, "xyzabc");
    ck_assert_uint_eq(probe_await_console(sandbox, 0), 64 * KIB);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(a_killed_monitor_is_an_error_value)
{
    thaw_sandbox *sandbox = probe_boot(1, 0);
    AUTO_CLOSE int fd = probe_connect(sandbox, PROBE_PORT);
    ck_assert_int_eq(kill(usage_of(sandbox).monitor_pid, SIGKILL), 0);
    struct probe_reply reply;
    await_end(sandbox);
    ck_assert(!probe_exchange(fd, (struct probe_request){.operation = PROBE_READ}, &reply));
    int32_t other;
    assert_fails(thaw_vsock_connect(sandbox, PROBE_PORT, PATIENCE_MS, &other, &error),
                 THAW_E_MONITOR, "signal 9");
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(a_spinning_guest_times_out_and_can_be_saved_and_destroyed)
{
    thaw_sandbox *sandbox = probe_boot(2, 0);
    AUTO_CLOSE int fd = probe_connect(sandbox, PROBE_PORT);
    send_without_answer(fd, PROBE_SPIN);
    int32_t other = -1;
    /* Until the request has arrived, a connection may still get through. */
    while (thaw_vsock_connect(sandbox, PROBE_PORT, 200, &other, &error) == THAW_OK)
        close(other);
    ck_assert_int_eq(error.code, THAW_E_TIMEOUT);
    assert_ok(thaw_sandbox_snapshot(sandbox, "spinning", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(a_stopped_monitor_fails_calls_at_their_deadline)
{
    thaw_sandbox *sandbox = probe_boot(1, 0);
    pid_t monitor = usage_of(sandbox).monitor_pid;
    siginfo_t how;
    ck_assert_int_eq(kill(monitor, SIGSTOP), 0);
    ck_assert_int_eq(waitid(P_PID, (id_t)monitor, &how, WSTOPPED), 0);
    assert_fails(thaw_sandbox_snapshot(sandbox, "late", 50, &error), THAW_E_TIMEOUT, "");
    ck_assert_int_eq(kill(monitor, SIGCONT), 0);
    ck_assert_uint_eq(probe_ask(sandbox, PROBE_WRITE, 0, 1).counter, 1);
    assert_ok(thaw_sandbox_snapshot(sandbox, "late", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(lifetime_and_idle_time_end_a_sandbox)
{
    thaw_sandbox *mortal = NULL;
    thaw_sandbox *idler = NULL;
    thaw_sandbox_options options = probe_options(1, 0);
    options.idle_ms = 1000;
    assert_ok(thaw_sandbox_create(store, &options, &idler, &error));
    int stream = probe_connect(idler, PROBE_PORT);

    options = probe_options(1, 0);
    options.lifetime_ms = 1500;
    assert_ok(thaw_sandbox_create(store, &options, &mortal, &error));
    await_end(mortal);
    assert_fails(thaw_sandbox_check(mortal, &error), THAW_E_STOPPED, "lifetime");

    assert_ok(thaw_sandbox_check(idler, &error));
    close(stream);
    await_end(idler);
    assert_fails(thaw_sandbox_check(idler, &error), THAW_E_STOPPED, "idle");
    thaw_sandbox_destroy(mortal);
    thaw_sandbox_destroy(idler);
}
END_TEST

static uint8_t pattern_at(size_t offset)
{
    return (uint8_t)(offset * 31 + offset / 251);
}

START_TEST(a_stream_survives_pauses_and_snapshots_and_half_closes)
{
    size_t total = 4 * MIB;
    thaw_sandbox *sandbox = probe_boot(1, 0);
    AUTO_CLOSE int fd = probe_connect(sandbox, PROBE_ECHO_PORT);
    uint8_t buffer[32769];
    size_t sent = 0;
    size_t received = 0;
    for (int turn = 0; received < total; turn++) {
        size_t length = MIN(sizeof buffer, total - sent);
        for (size_t i = 0; i < length; i++)
            buffer[i] = pattern_at(sent + i);
        ssize_t count = length ? send(fd, buffer, length, MSG_DONTWAIT) : 0;
        sent += (size_t)MAX(count, 0);
        if (count > 0 && sent == total)
            shutdown(fd, SHUT_WR);
        if (turn % 16 == 0) {
            path_t name;
            assert_ok(thaw_sandbox_pause(sandbox, PATIENCE_MS, &error));
            if (turn % 64 == 0)
                assert_ok(thaw_sandbox_snapshot(sandbox, path_format(name, "at%d", turn),
                                                PATIENCE_MS, &error));
            assert_ok(thaw_sandbox_resume(sandbox, PATIENCE_MS, &error));
        }
        count = recv(fd, buffer, sizeof buffer, 0);
        ck_assert_int_gt(count, 0);
        for (ssize_t i = 0; i < count; i++, received++) {
            if (buffer[i] != pattern_at(received))
                ck_abort_msg("byte %zu is wrong", received);
        }
    }
    ck_assert_int_eq(recv(fd, buffer, 1, 0), 0);
    thaw_sandbox_destroy(sandbox);

    sandbox = probe_restore("at64");
    ck_assert_uint_eq(probe_counter(sandbox), 0);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(short_connections_leak_nothing)
{
    thaw_sandbox *sandbox = probe_boot(1, 0);
    /* More than the monitor has slots or descriptors for. */
    uint64_t rounds = soaking() ? 10000 : 2000;
    size_t before = count_entries("/proc/self/fd");
    for (uint64_t i = 1; i <= rounds; i++)
        ck_assert_uint_eq(probe_ask(sandbox, PROBE_WRITE, 0, 0).counter, i);
    int32_t fd;
    assert_fails(thaw_vsock_connect(sandbox, 7, PATIENCE_MS, &fd, &error), THAW_E_NOT_FOUND,
                 "port 7");
    for (uint32_t port = PROBE_PORT - 1; port <= PROBE_PORT; port++) {
        struct probe_reply reply;
        assert_ok(thaw_vsock_connect(sandbox, port, 0, &fd, &error));
        bool answered = probe_exchange(fd, (struct probe_request){.operation = PROBE_READ}, &reply);
        ck_assert(answered == (port == PROBE_PORT));
        close(fd);
    }
    ck_assert_uint_le(count_entries("/proc/self/fd"), before);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

START_TEST(a_listener_takes_the_guests_connections)
{
    thaw_sandbox *sandbox = probe_boot(1, 0);
    thaw_listener *listener = NULL;
    thaw_listener *second = NULL;
    int32_t fd = -1;
    assert_ok(thaw_vsock_listen(sandbox, 5000, &listener, &error));
    assert_fails(thaw_vsock_listen(sandbox, 5000, &second, &error), THAW_E_EXISTS, "5000");
    assert_fails(thaw_listener_accept(listener, 0, &fd, &error), THAW_E_TIMEOUT, "5000");
    for (int i = 0; i < 5; i++)
        probe_ask(sandbox, PROBE_CALL, 5000, 0);
    for (int i = 0; i < 5; i++) {
        struct probe_reply reply;
        ck_assert(io_wait(thaw_listener_fd(listener), POLLIN, deadline_after_ms(PATIENCE_MS)));
        assert_ok(thaw_listener_accept(listener, 0, &fd, &error));
        ck_assert(probe_exchange(fd, (struct probe_request){.operation = PROBE_READ}, &reply));
        ck_assert_uint_eq(reply.counter, 5);
        close(fd);
    }
    thaw_sandbox_destroy(sandbox);
    assert_fails(thaw_listener_accept(listener, PATIENCE_MS, &fd, &error), THAW_E_STOPPED, "owner");
    thaw_listener_close(listener);
}
END_TEST

START_TEST(registers_written_at_random_leave_the_monitor_standing)
{
    static const uint32_t values[] = {0, 1, 2, 3, 8, 11, 15, 16, 256, 0x1000, 0x200000, UINT32_MAX};
    thaw_sandbox *sandbox = probe_boot(1, 0);
    AUTO_CLOSE int fd = probe_connect(sandbox, PROBE_PORT);
    unsigned seed = 1;
    for (int i = 0; i < count_for_host(1000, 5000, 5000); i++) {
        /* Every device but the first, over which the probe is told what to do. */
        uint64_t offset = (1 + rand_r(&seed) % 3) * 0x1000 + rand_r(&seed) % 0x44 * 4;
        struct probe_request poke = {PROBE_POKE, offset, values[rand_r(&seed) % COUNT_OF(values)]};
        struct probe_reply reply;
        ck_assert(probe_exchange(fd, poke, &reply));
    }
    assert_ok(thaw_sandbox_snapshot(sandbox, "poked", PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
    sandbox = probe_restore("poked");
    ck_assert_uint_eq(probe_counter(sandbox), 0);
    thaw_sandbox_destroy(sandbox);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("sandbox", &tests);
    tcase_add_loop_test(tests, every_size_of_machine_boots_and_restores, 0, COUNT_OF(machines));
    tcase_add_test(tests, bad_options_are_named_and_change_nothing);
    tcase_add_test(tests, options_of_an_older_or_newer_caller_are_understood);
    tcase_add_test(tests, a_crash_is_an_error_with_the_bounded_consoles_end);
    tcase_add_test(tests, a_killed_monitor_is_an_error_value);
    tcase_add_test(tests, a_spinning_guest_times_out_and_can_be_saved_and_destroyed);
    tcase_add_test(tests, a_stopped_monitor_fails_calls_at_their_deadline);
    tcase_add_test(tests, lifetime_and_idle_time_end_a_sandbox);
    tcase_add_test(tests, a_stream_survives_pauses_and_snapshots_and_half_closes);
    tcase_add_test(tests, short_connections_leak_nothing);
    tcase_add_test(tests, a_listener_takes_the_guests_connections);
    tcase_add_test(tests, registers_written_at_random_leave_the_monitor_standing);
    return suite;
}
