/* Drives probe guests through libthaw, in a store that lasts for one test. */
#pragma once

#include "tests/support/suite.h"
#include "thaw.h"
#include "wire/probe.h"

/* A watchdog against hangs, which a busy machine must not trip. */
#define PATIENCE_MS 60000

extern thaw_store *store;
extern _Thread_local thaw_error error;

#define assert_ok(call) ck_assert_msg((call) == THAW_OK, "%s: %s", #call, error.message)
#define assert_fails(call, expected, words)                                                        \
    do {                                                                                           \
        int32_t code = (call);                                                                     \
        ck_assert_msg(code == (expected) && strstr(error.message, words), "%s gave %s: %s", #call, \
                      thaw_error_name(code), code ? error.message : "");                           \
    } while (0)

/* A suite of one case, whose tests each get a new `store`. */
Suite *probe_suite(const char *name, TCase **tests);

/* Good until the next call on this thread. */
__attribute__((format(printf, 1, 2))) const char *in_store(const char *format, ...);

/* Options that boot the probe. Zeros mean the defaults. */
thaw_sandbox_options probe_options(uint32_t cpus, uint64_t memory_bytes);
thaw_sandbox *probe_boot(uint32_t cpus, uint64_t memory_bytes);
thaw_sandbox *probe_restore(const char *name);

/* Stores a probe whose counter is 1, and stands in its first `pages`. */
void probe_store_snapshot(const char *name, uint64_t pages);

int probe_connect(thaw_sandbox *sandbox, uint32_t port);
bool probe_exchange(int fd, struct probe_request request, struct probe_reply *reply);
struct probe_reply probe_ask(thaw_sandbox *sandbox, enum probe_operation operation, uint64_t start,
                             uint64_t amount);
uint64_t probe_counter(thaw_sandbox *sandbox);

/* Waits until the console holds `length` bytes, and says how many it holds. */
uint64_t probe_await_console(thaw_sandbox *sandbox, uint64_t length);

thaw_usage usage_of(thaw_sandbox *sandbox);
void await_end(thaw_sandbox *sandbox);

/* Waits until every monitor of this process has been reaped. */
void await_no_children(void);
size_t count_entries(const char *directory);
