/* thaw-image turns one image into a file system for libthaw, confined, as it parses archives. */
#include <fcntl.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/confine.h"
#include "base/io.h"
#include "image/job.h"
#include "wire/monitor.h"

#define ADDRESS_SPACE_MAX (4 * GIB)

/* Ends the process once the library has gone. */
static void send_report(enum image_report_type type, int32_t code, const char *text)
{
    static struct image_report report;
    report.type = type;
    report.code = code;
    snprintf(report.text, sizeof report.text, "%s", text);
    size_t length = offsetof(struct image_report, text) + strlen(report.text);
    if (!io_send_message(HELPER_CONTROL_FD, &report, length, NULL, 0, DEADLINE_NEVER))
        _exit(EXIT_FAILURE);
}

static void report(enum image_report_type type, const char *text)
{
    send_report(type, THAW_OK, text);
}

static int open_member(const char *path)
{
    int fd = -1, problem = EPROTO;
    size_t count = 1;
    report(IMAGE_OPEN, path);
    io_receive_message(HELPER_CONTROL_FD, &problem, sizeof problem, &fd, &count);
    errno = problem;
    return fd;
}

/* A silent pipe must not keep the process once the library has gone. */
static void await_source(int fd)
{
    struct pollfd either[] = {{.fd = fd, .events = POLLIN}, {.fd = HELPER_CONTROL_FD}};
    TEMP_FAILURE_RETRY(poll(either, COUNT_OF(either), -1));
    if (either[1].revents)
        _exit(EXIT_FAILURE);
}

/* Leaves it memory, and the descriptors that it has or is sent. */
static int32_t filter_system_calls(thaw_error *error)
{
    static const int allowed[] = {
        SCMP_SYS(read),       SCMP_SYS(write),      SCMP_SYS(pread64),   SCMP_SYS(pwrite64),
        SCMP_SYS(lseek),      SCMP_SYS(ftruncate),  SCMP_SYS(fallocate), SCMP_SYS(fsync),
        SCMP_SYS(fstat),      SCMP_SYS(newfstatat), SCMP_SYS(dup),       SCMP_SYS(close),
        SCMP_SYS(sendmsg),    SCMP_SYS(recvmsg),    SCMP_SYS(ppoll),     SCMP_SYS(poll),
        SCMP_SYS(brk),        SCMP_SYS(mmap),       SCMP_SYS(mremap),    SCMP_SYS(munmap),
        SCMP_SYS(futex),      SCMP_SYS(getrandom),  SCMP_SYS(getpid),    SCMP_SYS(clock_gettime),
        SCMP_SYS(exit_group),
    };
    scmp_filter_ctx filter = allocated(seccomp_init(SCMP_ACT_ERRNO(EPERM)));
    int result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                                  SCMP_A1(SCMP_CMP_LE, F_SETFL, 0));
    for (size_t i = 0; i < COUNT_OF(allowed) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result == 0 ? THAW_OK : fail_errno(error, "cannot confine " IMAGE_HELPER);
}

/* Namespaces and Landlock are taken where the host has them. The filter is not optional. */
static int32_t confine_for_parsing(thaw_error *error)
{
    if (geteuid() == 0 || unshare(CLONE_NEWUSER) == 0)
        confine_namespaces();
    confine_leave_root();
    if (!confine_privileges())
        return fail_errno(error, "cannot confine " IMAGE_HELPER);
    confine_files(NULL, false);
    return filter_system_calls(error);
}

/* A directory has no format to parse, and reading it with its owners takes the caller's rights. */
static int32_t confine_to_directory(int directory, thaw_error *error)
{
    if (fchdir(directory) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return fail_errno(error, "cannot enter it");
    confine_files((const char *const[]){".", NULL}, false);
    return THAW_OK;
}

static int32_t confine_and_run(struct job *job, thaw_error *error)
{
    confine_limit(RLIMIT_CORE, 0);
    confine_limit(RLIMIT_AS, ADDRESS_SPACE_MAX);
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    TRY(job->request.kind == IMAGE_FROM_TREE
            ? confine_to_directory(job->fds[IMAGE_SOURCE_FD], error)
            : confine_for_parsing(error));
    return job_run(job, error);
}

int main(void)
{
    struct job job = {.report = report, .open_member = open_member, .await_source = await_source};
    size_t count = COUNT_OF(job.fds);
    memory_exit_on_failure(IMAGE_EXIT_NO_MEMORY);
    confine_inheritance(HELPER_CONTROL_FD + 1);
    signal(SIGXFSZ, SIG_IGN);
    if (io_receive_message(HELPER_CONTROL_FD, &job.request, sizeof job.request, job.fds, &count) !=
        sizeof job.request) {
        fputs(IMAGE_HELPER " is started by libthaw; see 'thaw image add --help'\n", stderr);
        return EXIT_FAILURE;
    }
    thaw_error error = {0};
    int32_t status = confine_and_run(&job, &error);
    send_report(IMAGE_ENDED, status, error.message);
    return EXIT_SUCCESS;
}
