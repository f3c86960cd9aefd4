#include "lib/sandbox/monitor.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/util.h"
#include "lib/host/cgroup.h"
#include "lib/host/close_on_fork.h"
#include "lib/host/host.h"

/* The socket holds hundreds of requests, so only a monitor that is stuck makes a sender wait. */
#define SEND_TIMEOUT_MS 30000
#define ANSWER_TIMEOUT_MS 2000
#define CONSOLE_LINES_SHOWN 30
#define CONSOLE_BYTES_SHOWN 3000

/* The seals keep the monitor from shrinking it, which would make a read of the mapping fault. */
static int create_report(struct monitor *monitor)
{
    AUTO_CLOSE int fd = memfd_create("thaw-report", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, sizeof(struct monitor_report)) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
        return -1;
    void *report = mmap(NULL, sizeof(struct monitor_report), PROT_READ, MAP_SHARED, fd, 0);
    if (report == MAP_FAILED)
        return -1;
    monitor->report = report;
    return take_fd(&fd);
}

int32_t monitor_start(struct monitor *monitor, const char *support,
                      const struct create_request *create, uint64_t cpu_percent, thaw_error *error)
{
    *monitor = (struct monitor){
        .helper = HELPER_NONE,
        .owner = getpid(),
        .spawned_ns = clock_now_ns(),
        .calling = PTHREAD_MUTEX_INITIALIZER,
    };
    AUTO_CLOSE int kvm = -1;
    if (create->cpus > 0)
        TRY(host_open_kvm(&kvm, error));
    char *cgroup = NULL;
    if (cpu_percent > 0)
        TRY(cgroup_create(cpu_percent, &cgroup, error));
    TRY(helper_spawn_in(&monitor->helper, support, "thaw-vmm", cgroup, error));
    AUTO_CLOSE int report = create_report(monitor);
    if (report < 0)
        return fail_errno(error, "cannot make the monitor's report");

    struct monitor_request request = {.type = REQUEST_CREATE, .create = *create};
    request.create.wire_version = MONITOR_WIRE_VERSION;
    int fds[] = {report, kvm};
    return monitor_send(monitor, &request, fds, kvm < 0 ? 1 : COUNT_OF(fds), error);
}

void monitor_kill(struct monitor *monitor)
{
    monitor->was_killed = true;
    helper_kill(&monitor->helper);
}

void monitor_abort(struct monitor *monitor, const char *reason)
{
    if (monitor_check(monitor, NULL) != THAW_OK)
        return;
    monitor->kill_reason = strdup(reason);
    monitor_kill(monitor);
}

void monitor_close(struct monitor *monitor)
{
    free(atomic_exchange(&monitor->kill_reason, NULL));
    helper_close(&monitor->helper);
    if (monitor->report)
        munmap((void *)monitor->report, sizeof *monitor->report);
    monitor->report = NULL;
}

struct monitor_facts monitor_facts(const struct monitor *monitor)
{
    struct monitor_facts facts = monitor->report->facts;
    /* Keeps the compiler from reading the shared copy again after ours was checked. */
    __asm__ volatile("" : "+m"(facts));
    facts.end_message[sizeof facts.end_message - 1] = '\0';
    text_make_printable(facts.end_message);
    return facts;
}

size_t monitor_console(const struct monitor *monitor, char *text)
{
    uint64_t total = monitor_facts(monitor).console_total;
    size_t newer = total % CONSOLE_SIZE;
    size_t older = total < CONSOLE_SIZE ? 0 : CONSOLE_SIZE - newer;
    memcpy(text, monitor->report->console + newer, older);
    memcpy(text + older, monitor->report->console, newer);
    text[older + newer] = '\0';
    return older + newer;
}

/* Cleans the console up in place, and finds where its last lines start. */
static const char *last_lines(char *console, size_t length)
{
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        if (console[i] != '\r' && console[i] != '\0')
            console[kept++] = console[i];
    }
    while (kept > 0 && console[kept - 1] == '\n')
        kept--;
    console[kept] = '\0';
    text_make_printable(console);

    size_t start = kept;
    for (int lines = 0; start > 0 && kept - start < CONSOLE_BYTES_SHOWN; start--) {
        if (console[start - 1] == '\n' && ++lines == CONSOLE_LINES_SHOWN)
            break;
    }
    return console + start;
}

int32_t monitor_fail_with_console(struct monitor *monitor, int32_t code, const char *reason,
                                  thaw_error *error)
{
    AUTO_FREE char *console = malloc(CONSOLE_SIZE + 1);
    const char *shown = console ? last_lines(console, monitor_console(monitor, console)) : "";
    if (!*shown)
        return fail(error, code, "%s", reason);
    const char *panic = strstr(reason, "crashed") ? strstr(console, "Kernel panic") : NULL;
    if (panic)
        error_set(error, code, "the guest crashed (%.*s)",
                  (int)MIN(strcspn(panic, "\n"), END_MESSAGE_MAX), panic);
    else
        error_set(error, code, "%s", reason);
    error_append(error, "; its console ended with:\n");
    error_append(error, shown);
    return failure_code(code);
}

int32_t monitor_check(struct monitor *monitor, thaw_error *error)
{
    TRY(check_not_forked(monitor->owner, error));
    siginfo_t how;
    bool has_ended = helper_has_ended(&monitor->helper, &how);
    struct monitor_facts facts = monitor_facts(monitor);
    if (facts.end_code == THAW_E_STOPPED)
        return monitor_fail_with_console(monitor, THAW_E_STOPPED, facts.end_message, error);
    if (facts.end_code != THAW_OK) {
        bool is_known = facts.end_code > THAW_OK && facts.end_code < THAW_E_SYSTEM;
        return fail(error, is_known ? facts.end_code : THAW_E_MONITOR, "%s", facts.end_message);
    }
    if (monitor->was_killed && monitor->kill_reason)
        return fail(error, THAW_E_STOPPED, "the sandbox was ended, since it could not go on: %s",
                    monitor->kill_reason);
    if (monitor->was_killed)
        return fail(error, THAW_E_STOPPED, "the sandbox was ended by its owner");
    if (!has_ended)
        return THAW_OK;
    if (how.si_code != CLD_KILLED && how.si_code != CLD_DUMPED)
        return fail(error, THAW_E_MONITOR, "the monitor ended without a reason");
    if (how.si_status == SIGSYS)
        return fail(error, THAW_E_MONITOR, "the monitor was killed for a forbidden system call");
    return fail(error, THAW_E_MONITOR, "the monitor was killed by signal %d", how.si_status);
}

/* Its socket closes a moment before the kernel is done with it, and can say how it ended. */
static int32_t explain_silence(struct monitor *monitor, thaw_error *error)
{
    TRY(monitor_check(monitor, error));
    io_wait(monitor->helper.pidfd, POLLIN, deadline_after_ms(ANSWER_TIMEOUT_MS));
    TRY(monitor_check(monitor, error));
    helper_kill(&monitor->helper);
    return fail(error, THAW_E_MONITOR, "the monitor broke off its connection");
}

int32_t monitor_send(struct monitor *monitor, const struct monitor_request *request, const int *fds,
                     size_t fd_count, thaw_error *error)
{
    TRY(check_not_forked(monitor->owner, error));
    if (monitor->was_killed)
        return explain_silence(monitor, error);
    if (io_send_message(monitor->helper.control, request, sizeof *request, fds, fd_count,
                        deadline_after_ms(SEND_TIMEOUT_MS)))
        return THAW_OK;
    if (errno == EPIPE || errno == ECONNRESET)
        return explain_silence(monitor, error);
    return fail_errno(error, "cannot reach the monitor");
}

int32_t stream_pair_open(struct stream_pair *pair, thaw_error *error)
{
    int ends[2];
    if (pair->ours >= 0)
        return THAW_OK;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, "cannot make a stream");
    close_on_fork(ends[0]);
    close_on_fork(ends[1]);
    *pair = (struct stream_pair){.ours = ends[0], .theirs = ends[1]};
    return THAW_OK;
}

void stream_pair_close(struct stream_pair *pair)
{
    close_fd(&pair->ours);
    close_fd(&pair->theirs);
}

int32_t monitor_send_stream(struct monitor *monitor, const struct monitor_request *request,
                            struct stream_pair *reserved, int *fd, thaw_error *error)
{
    struct stream_pair fresh = STREAM_PAIR_NONE;
    struct stream_pair *pair = reserved ? reserved : &fresh;
    TRY(stream_pair_open(pair, error));
    int32_t status = monitor_send(monitor, request, &pair->theirs, 1, error);
    if (status == THAW_OK)
        *fd = take_fd(&pair->ours);
    stream_pair_close(pair);
    return status;
}

static int32_t call_locked(struct monitor *monitor, enum monitor_request_type type,
                           deadline_t deadline, thaw_error *error)
{
    monitor->sequence = monitor->sequence % UINT32_MAX + 1;
    struct monitor_request request = {.type = type, .sequence = monitor->sequence};
    TRY(monitor_send(monitor, &request, NULL, 0, error));
    /* Others are the answers to calls that gave up. */
    do {
        uint32_t answered = 0;
        if (!io_wait(monitor->helper.control, POLLIN, deadline))
            break;
        ssize_t length = recv(monitor->helper.control, &answered, sizeof answered, MSG_DONTWAIT);
        if (length == 0 || (length < 0 && errno == ECONNRESET))
            return explain_silence(monitor, error);
        if (length < 0)
            return fail_errno(error, "cannot hear from the monitor");
        if (answered == request.sequence)
            return THAW_OK;
    } while (deadline_left_ms(deadline) != 0);
    return fail(error, THAW_E_TIMEOUT, "the monitor did not answer in time");
}

int32_t monitor_call(struct monitor *monitor, enum monitor_request_type type, deadline_t deadline,
                     thaw_error *error)
{
    if (!lock_mutex(&monitor->calling, deadline))
        return fail(error, THAW_E_TIMEOUT, "the monitor did not answer in time");
    int32_t status = call_locked(monitor, type, deadline, error);
    pthread_mutex_unlock(&monitor->calling);
    return status;
}

int32_t monitor_check_after_break(struct monitor *monitor, thaw_error *error)
{
    TRY(monitor_check(monitor, error));
    int32_t status =
        monitor_call(monitor, REQUEST_REPORT, deadline_after_ms(ANSWER_TIMEOUT_MS), error);
    if (status != THAW_OK && status != THAW_E_TIMEOUT)
        return status;
    /* Linux resets its devices on its way down, and its end is the better reason. */
    if (monitor_facts(monitor).vsock_is_down)
        io_wait(monitor->helper.pidfd, POLLIN, deadline_after_ms(ANSWER_TIMEOUT_MS));
    return monitor_check(monitor, error);
}
