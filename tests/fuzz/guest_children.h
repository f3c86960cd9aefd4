/*
 * Makes guest-init's children safe and useful under a fuzzer, by the linker's --wrap. Each child is
 * shut into a scratch folder, in a user namespace, before it sees a request. None executes a
 * program: a stand-in takes its place. Their coverage and their faults reach the parent.
 */
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sanitizer/asan_interface.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/util.h"

#define CHILDREN_MAX 32
#define REPORT_SIZE (8 * KIB)

/* Replaces execvp. It returns only to say that the program cannot be run. */
static void stand_in(char *const argv[]);

void __real___sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *end);
void __wrap___sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *end);
pid_t __real_fork(void), __wrap_fork(void);
int __wrap_execvp(const char *program, char *const argv[]);
noreturn void __real__exit(int status), __wrap__exit(int status);

static struct {
    char fault[REPORT_SIZE];
    uint8_t counters[];
} * shared;

static struct {
    const char *root;
    bool is_child;
    size_t count;
    pid_t pids[CHILDREN_MAX];
    int pidfds[CHILDREN_MAX];
} forked;

static struct {
    uint8_t *counters;
    size_t count;
} coverage;

/* Naming the linker's own symbols for the counters would hide them from libFuzzer. */
void __wrap___sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *end)
{
    coverage.counters = start;
    coverage.count = (size_t)(end - start);
    __real___sanitizer_cov_8bit_counters_init(start, end);
}

/* The sanitizer puts red zones between the counters of different files. */
__attribute__((no_sanitize("address", "undefined", "coverage"))) static void
merge_counters(uint8_t *into, const uint8_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (from[i] > into[i])
            into[i] = from[i];
    }
}

static void note_fault(const char *report)
{
    if (!shared->fault[0])
        snprintf(shared->fault, sizeof shared->fault, "%s", report);
}

static void note_sanitizer_death(void)
{
    note_fault("a sanitizer has ended a child");
}

/* The input may send any signal, so only the kernel's and abort's count. */
static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (info->si_code > 0 || info->si_pid == getpid())
        note_fault(strsignal(number));
    __real__exit(1);
}

static void watch_for_faults(void)
{
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    struct sigaction action = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO};
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        sigaction(fatal[i], &action, NULL);
    __asan_set_error_report_callback(note_fault);
    __sanitizer_set_death_callback(note_sanitizer_death);
}

static void become_confined_child(void)
{
    forked.is_child = true;
    watch_for_faults();
    if (unshare(CLONE_NEWUSER) < 0 || chroot(forked.root) < 0 || chdir("/") < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0) {
        note_fault("cannot confine a child; this fuzzer needs user namespaces");
        __real__exit(1);
    }
}

pid_t __wrap_fork(void)
{
    if (forked.count == CHILDREN_MAX) {
        errno = EAGAIN;
        return -1;
    }
    /* Until the child has dropped libFuzzer's handlers. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pid_t pid = __real_fork();
    if (pid == 0)
        become_confined_child();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (pid > 0) {
        forked.pids[forked.count] = pid;
        forked.pidfds[forked.count] = (int)syscall(SYS_pidfd_open, pid, 0);
        if (forked.pidfds[forked.count++] < 0)
            abort();
    }
    return pid;
}

int __wrap_execvp(const char *program, char *const argv[])
{
    (void)program;
    merge_counters(shared->counters, coverage.counters, coverage.count);
    stand_in(argv);
    return -1;
}

noreturn void __wrap__exit(int status)
{
    if (forked.is_child)
        merge_counters(shared->counters, coverage.counters, coverage.count);
    __real__exit(status);
}

static void confine_children_to(const char *root)
{
    forked.root = root;
    shared = mmap(NULL, sizeof *shared + coverage.count, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || coverage.count == 0)
        abort();
}

static bool child_has_ended(size_t index, int timeout_ms)
{
    return poll(&(struct pollfd){forked.pidfds[index], POLLIN, 0}, 1, timeout_ms) > 0;
}

static bool any_child_is_busy(void)
{
    for (size_t i = 0; i < forked.count; i++) {
        if (child_has_ended(i, 0))
            continue;
        char text[128];
        snprintf(text, sizeof text, "/proc/%d/stat", forked.pids[i]);
        AUTO_CLOSE int fd = open(text, O_RDONLY | O_CLOEXEC);
        ssize_t length = read(fd, text, sizeof text - 1);
        text[MAX(length, 0)] = '\0';
        if (strstr(text, ") R ") || strstr(text, ") D "))
            return true;
    }
    return false;
}

/* Kills those that are left, takes over their coverage, and aborts if any had a fault. */
static void end_children(void)
{
    for (size_t i = 0; i < forked.count; i++) {
        syscall(SYS_pidfd_send_signal, forked.pidfds[i], SIGKILL, NULL, 0);
        while (!child_has_ended(i, -1))
            continue;
        close(forked.pidfds[i]);
    }
    forked.count = 0;
    merge_counters(coverage.counters, shared->counters, coverage.count);
    memset(shared->counters, 0, coverage.count);
    if (shared->fault[0]) {
        fprintf(stderr, "%s\n", shared->fault);
        abort();
    }
}
