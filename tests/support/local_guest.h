/* guest-init's server in a child of the test, on Unix sockets, in a folder of its own. */
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "guest-init/file_job.h"
#include "guest-init/python.h"
#include "guest-init/server.h"
#include "lib/guest/agent.h"
#include "tests/support/fake_guest.h"
#include "tests/support/scratch_tree.h"
#include "tests/support/suite.h"

#define WATCHDOG_MS 30000
#define SHELL(text) ((const char *const[]){"sh", "-c", text, NULL})

#define EXPECT(code, call)                                                                         \
    do {                                                                                           \
        int32_t got = (call);                                                                      \
        ck_assert_msg(got == (code), "%s gave %d: %s", #call, got, got ? error.message : "");      \
    } while (0)
#define OK(call) EXPECT(THAW_OK, call)

static struct fake_guest guest = {FAKE_GUEST(guest)};
static thaw_error error;
static pid_t server;
static char folder[SCRATCH_PATH_SIZE];

static int listen_at(struct sockaddr_un *address, const char *name)
{
    address->sun_family = AF_UNIX;
    snprintf(address->sun_path, sizeof address->sun_path, "%s/%s", folder, name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ck_assert(bind(fd, (struct sockaddr *)address, sizeof *address) == 0);
    ck_assert(listen(fd, SOMAXCONN) == 0);
    return fd;
}

static void leave_clock_alone(const struct guest_frame *wake)
{
    (void)wake;
}

static void leave_disks_alone(void)
{
}

static void start_guest(void)
{
    ck_assert(scratch_tree_make(folder));
    guest = (struct fake_guest){FAKE_GUEST(guest), .defaults.workdir = folder};
    struct server_options options = {
        .control = listen_at(&guest.control, ".control"),
        .requests = listen_at(&guest.requests, ".requests"),
        .refresh = leave_clock_alone,
        .sync = leave_disks_alone,
        .connect = tcp_port_start,
    };
    server = fork();
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        char worker[PATH_MAX];
        snprintf(worker, sizeof worker, "%s/generated/worker.py", getenv("THAW_BUILD") ?: "build");
        if (!python_find_worker(worker) || !server_open(&options))
            _exit(1);
        server_run();
    }
    close(options.control);
    close(options.requests);
    ck_assert(chdir(folder) == 0);
    OK(agent_wake(&guest.base, AGENT_WAKE_CLONE, &error));
}

static void stop_guest(void)
{
    OK(agent_ping(&guest.base, deadline_after_ms(WATCHDOG_MS), &error));
    ck_assert_int_eq(guest.base.references, 0);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    scratch_tree_remove(folder);
}

static TCase *local_guest_case(void)
{
    TCase *tests = tcase_create("local guest");
    tcase_add_checked_fixture(tests, start_guest, stop_guest);
    tcase_set_timeout(tests, 2.0 * WATCHDOG_MS / MS_PER_SECOND);
    return tests;
}

/* The result is good until the next call. */
static const thaw_run_result *run_with(thaw_exec_options options, const void *input, size_t length)
{
    static thaw_run_result result = {.size = sizeof result};
    thaw_free(result.out);
    thaw_free(result.err);
    options.size = sizeof options;
    OK(thaw_sandbox_run(HANDLE(guest), &options, input, length, &result, &error));
    return &result;
}

static inline const char *shell(const char *script)
{
    const thaw_run_result *result = run_with((thaw_exec_options){.argv = SHELL(script)}, NULL, 0);
    ck_assert_msg(result->status == 0, "%s: %d %s%s", script, result->status, result->out,
                  result->err);
    return result->out;
}
