#include "tests/support/probe_client.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/io.h"
#include "base/string_list.h"
#include "tests/support/scratch_tree.h"

#define CONSOLE_PAUSE_MS_MAX 128

thaw_store *store;
_Thread_local thaw_error error;
static char folder[SCRATCH_PATH_SIZE];
static path_t kernel;

static void open_store(void)
{
    ck_assert(scratch_tree_make(folder));
    assert_ok(thaw_store_open(
        &(thaw_store_options){.size = sizeof(thaw_store_options), .path = folder}, &store, &error));
    AUTO_FREE char *support = NULL;
    assert_ok(thaw_support_dir(&support, &error));
    path_format(kernel, "%s/probe", support);
}

static void close_store(void)
{
    thaw_store_close(store);
    await_no_children();
    scratch_tree_remove(folder);
}

Suite *probe_suite(const char *name, TCase **tests)
{
    Suite *suite = suite_create(name);
    *tests = tcase_create(name);
    tcase_add_checked_fixture(*tests, open_store, close_store);
    suite_add_tcase(suite, *tests);
    return suite;
}

const char *in_store(const char *format, ...)
{
    static _Thread_local path_t path;
    path_t relative;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(relative, sizeof relative, format, arguments);
    va_end(arguments);
    return path_format(path, "%s/%s", thaw_store_path(store), relative);
}

thaw_sandbox_options probe_options(uint32_t cpus, uint64_t memory_bytes)
{
    return (thaw_sandbox_options){.size = sizeof(thaw_sandbox_options),
                                  .flags = THAW_SANDBOX_OWN_AGENT,
                                  .kernel = kernel,
                                  .cpus = cpus,
                                  .memory_bytes = memory_bytes};
}

thaw_sandbox *probe_boot(uint32_t cpus, uint64_t memory_bytes)
{
    thaw_sandbox_options options = probe_options(cpus, memory_bytes);
    thaw_sandbox *sandbox = NULL;
    assert_ok(thaw_sandbox_create(store, &options, &sandbox, &error));
    return sandbox;
}

thaw_sandbox *probe_restore(const char *name)
{
    thaw_sandbox_options options = {.size = sizeof options, .from = name};
    thaw_sandbox *sandbox = NULL;
    assert_ok(thaw_sandbox_create(store, &options, &sandbox, &error));
    return sandbox;
}

void probe_store_snapshot(const char *name, uint64_t pages)
{
    thaw_sandbox *sandbox = probe_boot(1, 128 * MIB);
    probe_ask(sandbox, PROBE_WRITE, 0, pages);
    assert_ok(thaw_sandbox_snapshot(sandbox, name, PATIENCE_MS, &error));
    thaw_sandbox_destroy(sandbox);
}

int probe_connect(thaw_sandbox *sandbox, uint32_t port)
{
    int32_t fd = -1;
    assert_ok(thaw_vsock_connect(sandbox, port, PATIENCE_MS, &fd, &error));
    return fd;
}

bool probe_exchange(int fd, struct probe_request request, struct probe_reply *reply)
{
    deadline_t deadline = deadline_after_ms(PATIENCE_MS);
    return io_send_all(fd, &request, sizeof request, deadline) &&
           io_receive_all(fd, reply, sizeof *reply, deadline);
}

struct probe_reply probe_ask(thaw_sandbox *sandbox, enum probe_operation operation, uint64_t start,
                             uint64_t amount)
{
    struct probe_reply reply = {0};
    AUTO_CLOSE int fd = probe_connect(sandbox, PROBE_PORT);
    if (!probe_exchange(fd, (struct probe_request){operation, start, amount}, &reply))
        ck_abort_msg("the probe did not answer: %s",
                     thaw_sandbox_check(sandbox, &error) ? error.message : "it still runs");
    return reply;
}

uint64_t probe_counter(thaw_sandbox *sandbox)
{
    return probe_ask(sandbox, PROBE_READ, 0, 0).counter;
}

uint64_t probe_await_console(thaw_sandbox *sandbox, uint64_t length)
{
    deadline_t deadline = deadline_after_ms(PATIENCE_MS);
    /* Each look copies the console, which would starve the guest on the lab's one CPU. */
    for (int pause_ms = 1;; pause_ms = MIN(2 * pause_ms, CONSOLE_PAUSE_MS_MAX)) {
        AUTO_FREE char *text = NULL;
        uint64_t found = 0;
        assert_ok(thaw_sandbox_console(sandbox, &text, &found, &error));
        if (found >= length)
            return found;
        ck_assert_msg(deadline_left_ms(deadline) > 0, "the console is silent");
        poll(NULL, 0, pause_ms);
    }
}

thaw_usage usage_of(thaw_sandbox *sandbox)
{
    thaw_usage usage = {.size = sizeof usage};
    assert_ok(thaw_sandbox_usage(sandbox, &usage, &error));
    return usage;
}

void await_end(thaw_sandbox *sandbox)
{
    ck_assert(io_wait(thaw_sandbox_fd(sandbox), POLLIN, deadline_after_ms(PATIENCE_MS)));
}

void await_no_children(void)
{
    siginfo_t how;
    deadline_t deadline = deadline_after_ms(PATIENCE_MS);
    while (waitid(P_ALL, 0, &how, WEXITED | WNOHANG | WNOWAIT) == 0) {
        ck_assert_msg(deadline_left_ms(deadline) > 0, "a monitor was left behind");
        poll(NULL, 0, 1);
    }
}

size_t count_entries(const char *directory)
{
    char **names = list_directory(AT_FDCWD, directory);
    size_t count = strings_count(CONST_STRINGS(names));
    strings_free(names);
    return count;
}
