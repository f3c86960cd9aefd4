/*
 * Moving a process to a cgroup takes a lock of the whole host, and waits for an RCU grace period.
 * A process that clone3 starts there does neither, but posix_spawn offers that only from
 * glibc 2.39.
 */
#include "base/spawn.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/util.h"

#define CHILD_STACK_SIZE (16 * KIB)
#define STACK_ALIGNMENT 16
#define CLONE_FLAGS (CLONE_VM | CLONE_VFORK)
#define DEFAULT_SEARCH_PATH "/bin:/usr/bin"

/*
 * Until its exec, the child runs in the caller's memory while the calling thread waits. So it makes
 * only bare system calls, which take no lock and which no sanitizer intercepts.
 */
#define IN_CHILD __attribute__((no_sanitize("address", "thread", "undefined")))

/* The kernel's, which unlike the C library's can hold the signals that pthreads use. */
typedef uint64_t kernel_sigset_t;

struct child {
    const struct spawn *program;
    int cgroup;       /* or -1 */
    bool used_clone3; /* which has set its cgroup and cleared its signal handlers */

    /* The child's report. */
    int failure;
    bool cgroup_refused;
};

IN_CHILD static void set_signal_mask(kernel_sigset_t mask, kernel_sigset_t *before)
{
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, before, sizeof mask);
}

IN_CHILD static void clear_signal_handlers(void)
{
    /* All zeros mean SIG_DFL in the kernel's smaller struct too. */
    static const struct sigaction by_default;
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, &by_default, NULL, sizeof(kernel_sigset_t));
}

IN_CHILD static bool join_cgroup(int cgroup)
{
    static const char this_process[] = "0";
    long members = syscall(SYS_openat, cgroup, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    return members >= 0 && syscall(SYS_write, members, this_process, sizeof this_process - 1) > 0;
}

IN_CHILD static bool place_descriptor(long from, int to)
{
    if (from == to)
        return syscall(SYS_fcntl, to, F_SETFD, 0) >= 0;
    return from >= 0 && syscall(SYS_dup3, from, to, 0) >= 0;
}

IN_CHILD static bool arrange_descriptors(const struct spawn *program)
{
    int count = program->fd_count;
    long sources[SPAWN_FDS_MAX];
    /* Out of the way first, as one's number may be another's place. */
    for (int i = 0; i < count; i++) {
        int fd = program->fds[i];
        sources[i] = fd >= 0 && fd < count ? syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, count) : fd;
    }
    long null = -1;
    for (int i = 0; i < count; i++) {
        bool is_null = program->fds[i] == SPAWN_DEV_NULL;
        if (is_null && null < 0) {
            syscall(SYS_close, i);
            sources[i] = syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR | O_CLOEXEC);
            null = i;
        } else if (is_null) {
            sources[i] = null;
        }
        if (program->fds[i] != SPAWN_INHERIT && !place_descriptor(sources[i], i))
            return false;
    }
    if (program->closes_other_fds)
        syscall(SYS_close_range, count, ~0U, 0);
    return true;
}

IN_CHILD static void run_child(struct child *child)
{
    static char *const nothing[] = {NULL};
    const struct spawn *program = child->program;
    if (!child->used_clone3) {
        clear_signal_handlers();
        child->cgroup_refused = child->cgroup >= 0 && !join_cgroup(child->cgroup);
    }
    if (program->death_signal)
        syscall(SYS_prctl, PR_SET_PDEATHSIG, program->death_signal, 0, 0, 0);
    if (!child->cgroup_refused && arrange_descriptors(program) &&
        (!program->has_own_session || syscall(SYS_setsid) >= 0)) {
        set_signal_mask(0, NULL);
        syscall(SYS_execve, program->path, program->argv, program->environment ?: nothing);
    }
    child->failure = errno;
    syscall(SYS_exit, EXIT_FAILURE);
}

/*
 * Makes the system call `number`, whose child calls run_child on its new stack and never returns
 * here. The C library has no such wrapper for clone3. Yields the child's id, or minus an errno
 * value.
 */
static long clone_and_run(long number, uintptr_t first, uintptr_t second, uintptr_t third,
                          struct child *child)
{
#if defined(__x86_64__)
    long result = number;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "mov %[child], %%rdi\n"
                     "call *%[run]\n"
                     "ud2\n"
                     "1:"
                     : "+&a"(result)
                     : "D"(first), "S"(second), "d"(third), [child] "r"(child), [run] "r"(run_child)
                     : "rcx", "r11", "cc", "memory");
#elif defined(__aarch64__)
    register long result __asm__("x0") = (long)first;
    register uintptr_t x1 __asm__("x1") = second;
    register uintptr_t x2 __asm__("x2") = third;
    register long x8 __asm__("x8") = number;
    __asm__ volatile("svc 0\n"
                     "cbnz x0, 1f\n"
                     "mov x0, %[child]\n"
                     "blr %[run]\n"
                     "brk 0\n"
                     "1:"
                     : "+&r"(result)
                     : "r"(x1), "r"(x2), "r"(x8), [child] "r"(child), [run] "r"(run_child)
                     : "memory");
#else
#error "clone_and_run is not written for this architecture"
#endif
    return result;
}

static long start_child(struct child *child, int *pidfd)
{
    _Alignas(STACK_ALIGNMENT) char stack[CHILD_STACK_SIZE];
    uint64_t flags = CLONE_FLAGS | (pidfd ? CLONE_PIDFD : 0);
    struct clone_args arguments = {
        .flags = flags | CLONE_CLEAR_SIGHAND | (child->cgroup >= 0 ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)pidfd,
        .exit_signal = SIGCHLD,
        .stack = (uintptr_t)stack,
        .stack_size = sizeof stack,
        .cgroup = (uint64_t)MAX(child->cgroup, 0),
    };
    child->used_clone3 = true;
    long result = clone_and_run(SYS_clone3, (uintptr_t)&arguments, sizeof arguments, 0, child);
    if (result >= 0)
        return result;
    /* Docker refuses clone3. Any other failure comes again, and then shows which step it is in. */
    child->used_clone3 = false;
    return clone_and_run(SYS_clone, flags | SIGCHLD, (uintptr_t)(stack + sizeof stack),
                         (uintptr_t)pidfd, child);
}

int32_t spawn(const struct spawn *program, pid_t *pid, int *pidfd, thaw_error *error)
{
    AUTO_CLOSE int cgroup = program->cgroup ? open(program->cgroup, O_DIRECTORY | O_CLOEXEC) : -1;
    if (program->cgroup && cgroup < 0)
        return fail_errno(error, "cannot open the cgroup %s", program->cgroup);

    struct child child = {.program = program, .cgroup = cgroup};
    int started = -1;
    kernel_sigset_t mask = 0;
    set_signal_mask(~(kernel_sigset_t)0, &mask);
    long result = start_child(&child, pidfd ? &started : NULL);
    set_signal_mask(mask, NULL);
    if (result >= 0 && !child.failure) {
        *pid = (pid_t)result;
        if (pidfd)
            *pidfd = started;
        return THAW_OK;
    }

    if (result >= 0) {
        TEMP_FAILURE_RETRY(waitpid((pid_t)result, NULL, 0));
        close_fd(&started);
    }
    if (result == -EAGAIN)
        return fail(error, THAW_E_LIMIT, "cannot start %s: " TASK_LIMIT_REACHED, program->argv[0]);
    const char *cause = strerrordesc_np(result < 0 ? (int)-result : child.failure);
    if (child.cgroup_refused)
        return fail(error, THAW_E_UNSUPPORTED, "cannot start %s in the cgroup %s: %s",
                    program->argv[0], program->cgroup, cause);
    return fail(error, THAW_E_SYSTEM, "cannot start %s: %s", program->path, cause);
}

static bool is_program(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

char *find_program(const char *name)
{
    if (strchr(name, '/'))
        return is_program(name) ? realpath(name, NULL) : NULL;
    for (const char *rest = getenv("PATH") ?: DEFAULT_SEARCH_PATH; *rest;
         rest += strspn(rest, ":")) {
        path_t path;
        int length = (int)strcspn(rest, ":");
        if (is_program(path_format(path, "%.*s/%s", length, rest, name)))
            return realpath(path, NULL);
        rest += length;
    }
    return NULL;
}
