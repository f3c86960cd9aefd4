/*
 * Fails the system calls of an operation one at a time, in the caller and in the monitor. A soak
 * takes every call, and `make test` a seeded sample.
 */
#include "tests/support/probe_client.h"

#include <poll.h>
#include <stdio.h>

#include "lib/store/store.h"
#include "tests/support/syscall_faults.h"

#define PAGES 16
#define SEED 12
#define SAMPLE_SIZE 2
#define DESCRIPTION_MAX 256
/* The probe's counter: in the snapshot "start", and in a sandbox that has worked since. */
#define AT_START 1
#define AFTER_WORK 2

static const int error_numbers[] = {EMFILE, ENOSPC, ENOMEM, EIO};

struct attempt {
    thaw_sandbox *subject; /* NULL for a start */
    thaw_sandbox *made;
    int32_t status;
};

static int32_t start(struct attempt *attempt)
{
    thaw_sandbox_options options = {.size = sizeof options, .from = "start"};
    return thaw_sandbox_create(store, &options, &attempt->made, &error);
}

static int32_t save(struct attempt *attempt)
{
    return thaw_sandbox_save(attempt->subject, "saved", PATIENCE_MS, &error);
}

static int32_t fork_once(struct attempt *attempt)
{
    return thaw_sandbox_fork(attempt->subject, 1, &attempt->made, PATIENCE_MS, &error);
}

static int32_t reset(struct attempt *attempt)
{
    return thaw_sandbox_reset(attempt->subject, "start", PATIENCE_MS, &error);
}

static const struct operation {
    const char *name;
    int32_t (*run)(struct attempt *attempt);
    bool is_named; /* its subject was saved before it worked */
} operations[] = {
    {"start", start, false},    {"first save", save, false}, {"later save", save, true},
    {"fork", fork_once, false}, {"reset", reset, false},
};

static const struct operation *operation;
static char description[DESCRIPTION_MAX];

#define assert_that(condition) ck_assert_msg(condition, "%s: not %s", description, #condition)

/* Its counter and its pages must agree. Yields the counter, or 0 if it has ended and says why. */
static uint64_t examine(thaw_sandbox *sandbox)
{
    AUTO_CLOSE int32_t fd = -1;
    struct probe_reply reply;
    if (thaw_vsock_connect(sandbox, PROBE_PORT, PATIENCE_MS, &fd, NULL) == THAW_OK &&
        probe_exchange(fd, (struct probe_request){PROBE_READ, 0, PAGES}, &reply)) {
        assert_that(reply.value == PAGES * reply.counter);
        return reply.counter;
    }
    ck_assert_msg(poll(&(struct pollfd){thaw_sandbox_fd(sandbox), POLLIN, 0}, 1, PATIENCE_MS) == 1,
                  "%s: the sandbox neither answers nor has ended", description);
    assert_that(thaw_sandbox_check(sandbox, &error) != THAW_OK && error.message[0]);
    return 0;
}

static void check_sandboxes(const struct attempt *attempt, enum fault_side side)
{
    bool succeeded = attempt->status == THAW_OK;
    bool is_reset = operation->run == reset;
    if (attempt->subject) {
        uint64_t counter = examine(attempt->subject);
        bool may_have_ended = side == FAULT_IN_HELPER || attempt->status == THAW_E_STOPPED;
        bool may_be_at_start = is_reset;
        bool may_be_as_before = !is_reset || !succeeded;
        assert_that((counter == 0 && may_have_ended) || (counter == AT_START && may_be_at_start) ||
                    (counter == AFTER_WORK && may_be_as_before));
    }
    assert_that(succeeded || !attempt->made);
    if (attempt->made) {
        uint64_t counter = examine(attempt->made);
        assert_that(counter == (attempt->subject ? AFTER_WORK : AT_START) ||
                    (counter == 0 && side == FAULT_IN_HELPER));
    }
}

/* A save that fails at its last sync has still taken effect. */
static void check_and_remove_saved(int32_t status)
{
    if (access(in_store("names/saved"), F_OK) != 0) {
        assert_that(operation->run != save || (status != THAW_OK && !operation->is_named));
        return;
    }
    thaw_sandbox *opened = NULL;
    ck_assert_msg(thaw_sandbox_open(store, "saved", NULL, &opened, &error) == THAW_OK, "%s: %s",
                  description, error.message);
    uint64_t counter = examine(opened);
    assert_that(counter == AFTER_WORK ||
                (counter == AT_START && status != THAW_OK && operation->is_named));
    thaw_sandbox_destroy(opened);
    assert_ok(thaw_store_remove(store, "saved", 0, &error));
}

/* A monitor's last descriptor is closed just after it has been reaped. */
static void await_descriptors(size_t count)
{
    await_no_children();
    deadline_t deadline = deadline_after_ms(PATIENCE_MS);
    while (count_entries("/proc/self/fd") > count) {
        ck_assert_msg(deadline_left_ms(deadline) > 0, "%s: a descriptor was left", description);
        poll(NULL, 0, 1);
    }
}

/* A lock file that could not be locked is for the next writer to the store to collect. */
static void write_nothing_to_store(void)
{
    AUTO_CLOSE_STAGING struct staging staging = STAGING_NONE;
    assert_ok(staging_open(store, &staging, &error));
}

static thaw_sandbox *prepare_subject(void)
{
    thaw_sandbox *subject = probe_restore("start");
    if (operation->is_named)
        assert_ok(thaw_sandbox_save(subject, "saved", PATIENCE_MS, &error));
    probe_ask(subject, PROBE_WRITE, 0, PAGES);
    return subject;
}

static struct fault_report try_with(struct fault fault)
{
    size_t descriptors = count_entries("/proc/self/fd");
    struct attempt attempt = {.subject = operation->run == start ? NULL : prepare_subject()};
    error.message[0] = '\0';
    fault_arm(fault);
    attempt.status = operation->run(&attempt);
    struct fault_report report = fault_disarm();
    snprintf(description, sizeof description, "%s, with %s from the %s's call %u, %s (%.100s)",
             operation->name, strerrorname_np(fault.number),
             fault.side == FAULT_IN_CALLER ? "caller" : "monitor", fault.position,
             report.failed ?: "none", error.message);

    assert_that(attempt.status == THAW_OK || (report.failed && error.message[0]));
    check_sandboxes(&attempt, fault.side);
    thaw_sandbox_destroy(attempt.made);
    thaw_sandbox_destroy(attempt.subject);
    check_and_remove_saved(attempt.status);
    await_descriptors(descriptors);
    if (report.failed && strcmp(report.failed, "flock") == 0)
        write_nothing_to_store();
    assert_that(count_entries(in_store("staging")) == 0 && count_entries(in_store("names")) == 1);
    return report;
}

static void sweep(void)
{
    unsigned seed = SEED + (unsigned)(operation - operations);
    struct fault_report undisturbed = try_with((struct fault){.number = EIO});
    for (enum fault_side side = FAULT_IN_CALLER; side < FAULT_SIDES; side++) {
        unsigned calls = undisturbed.calls[side];
        ck_assert_uint_gt(calls, 0);
        for (unsigned i = 0; i < (soaking() ? calls : SAMPLE_SIZE); i++) {
            unsigned position = 1 + (soaking() ? i : rand_r(&seed) % calls);
            int number = error_numbers[rand_r(&seed) % COUNT_OF(error_numbers)];
            try_with((struct fault){side, position, number});
        }
    }
}

START_TEST(a_failed_call_leaves_a_sandbox_that_answers_or_has_ended_and_nothing_else)
{
    size_t descriptors = count_entries("/proc/self/fd");
    probe_store_snapshot("start", PAGES);
    await_descriptors(descriptors);
    operation = &operations[_i];
    faults_run(sweep);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = probe_suite("failing calls", &tests);
    tcase_add_loop_test(tests,
                        a_failed_call_leaves_a_sandbox_that_answers_or_has_ended_and_nothing_else,
                        0, COUNT_OF(operations));
    return suite;
}
