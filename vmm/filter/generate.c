/*
 * Runs at build time, and prints the monitor's seccomp filter as C initialisers:
 *
 *     generate x86_64|aarch64 [sanitized]
 *
 * What is not listed here kills the monitor.
 */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/kvm.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "snapshot/private_pages.h"
#include "vmm/jail.h"

/* An ioctl's size differs between architectures, so only its type and number are matched. */
#undef _IOR
#undef _IOW
#undef _IOWR
#define _IOR(type, number, argument) _IO(type, number)
#define _IOW(type, number, argument) _IO(type, number)
#define _IOWR(type, number, argument) _IO(type, number)
#define IOCTL_TYPE_AND_NUMBER 0xffff

#define OPTIMIZE_AS_TREE 2

/* clang-format off */
static const char *const calls[] = {
    /* Descriptors that it was given. */
    "read", "readv", "pread64", "preadv", "write", "writev", "pwrite64", "pwritev", "lseek",
    "fdatasync", "fallocate", "close", "recvmsg", "sendmsg", "sendto", "shutdown",
    /* Waiting. */
    "epoll_ctl", "epoll_wait", "epoll_pwait", "poll", "ppoll", "timerfd_create", "timerfd_settime",
    "futex", "restart_syscall",
    /* Its own memory and threads. */
    "brk", "munmap", "mremap", "getpid", "rt_sigprocmask", "rt_sigreturn", "exit_group",
    "clock_gettime", "getrandom",
};

/* What ThreadSanitizer's run-time adds, in the tests' build alone. */
static const char *const sanitizer_calls[] = {
    "gettid", "sched_yield", "nanosleep", "clock_nanosleep", "gettimeofday", "madvise",
};

static const unsigned common_ioctls[] = {
    KVM_RUN, KVM_SET_USER_MEMORY_REGION, KVM_GET_MP_STATE, KVM_SET_MP_STATE, KVM_GET_VCPU_EVENTS,
    KVM_SET_VCPU_EVENTS, _IO(PAGEMAP_IOCTL_TYPE, PAGEMAP_IOCTL_SCAN), 0,
};

static const unsigned x86_64_ioctls[] = {
    KVM_SIGNAL_MSI, KVM_GET_SUPPORTED_CPUID, KVM_SET_CPUID2, KVM_GET_MSR_INDEX_LIST, KVM_GET_MSRS,
    KVM_SET_MSRS, KVM_GET_REGS, KVM_SET_REGS, KVM_GET_SREGS, KVM_SET_SREGS, KVM_GET_XSAVE,
    KVM_SET_XSAVE, KVM_GET_XCRS, KVM_SET_XCRS, KVM_GET_DEBUGREGS, KVM_SET_DEBUGREGS, KVM_GET_LAPIC,
    KVM_SET_LAPIC, KVM_GET_TSC_KHZ, KVM_SET_TSC_KHZ, KVM_GET_CLOCK, KVM_SET_CLOCK,
    KVM_KVMCLOCK_CTRL, 0,
};

static const unsigned aarch64_ioctls[] = {
    KVM_IRQ_LINE, KVM_GET_REG_LIST, KVM_GET_ONE_REG, KVM_SET_ONE_REG, KVM_GET_DEVICE_ATTR,
    KVM_SET_DEVICE_ATTR, KVM_ARM_VCPU_INIT, 0,
};
/* clang-format on */

static const int advice[] = {MADV_DONTNEED, MADV_HUGEPAGE, MADV_NOHUGEPAGE};

static void check(int result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "cannot build the filter: %s: %s\n", what, strerror(-result));
        exit(EXIT_FAILURE);
    }
}

/* libseccomp leaves out a call that the architecture lacks. */
static void allow(scmp_filter_ctx filter, const char *name, const struct scmp_arg_cmp *condition)
{
    check(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name),
                                 condition ? 1 : 0, condition),
          name);
}

static void allow_ioctls(scmp_filter_ctx filter, const unsigned *requests)
{
    for (; *requests; requests++)
        allow(filter, "ioctl", &SCMP_A1(SCMP_CMP_MASKED_EQ, IOCTL_TYPE_AND_NUMBER, *requests));
}

static void print(scmp_filter_ctx filter)
{
    FILE *program = tmpfile();
    check(program ? seccomp_export_bpf(filter, fileno(program)) : -errno, "export");
    rewind(program);
    struct sock_filter step;
    while (fread(&step, sizeof step, 1, program) == 1)
        printf("{%#x, %u, %u, %#x},\n", step.code, step.jt, step.jf, step.k);
    fclose(program);
}

int main(int argc, char **argv)
{
    uint32_t architecture = argc > 1 ? seccomp_arch_resolve_name(argv[1]) : 0;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    check(filter && architecture ? 0 : -EINVAL, "architecture");
    check(seccomp_arch_remove(filter, SCMP_ARCH_NATIVE), "architecture");
    check(seccomp_arch_add(filter, architecture), "architecture");
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "attribute");
    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, OPTIMIZE_AS_TREE), "attribute");

    for (size_t i = 0; i < COUNT_OF(calls); i++)
        allow(filter, calls[i], NULL);
    for (size_t i = 0; argc > 2 && i < COUNT_OF(sanitizer_calls); i++)
        allow(filter, sanitizer_calls[i], NULL);
    for (size_t i = 0; i < COUNT_OF(advice); i++)
        allow(filter, "madvise", &SCMP_A2(SCMP_CMP_EQ, advice[i]));
    allow_ioctls(filter, common_ioctls);
    allow_ioctls(filter, architecture == SCMP_ARCH_X86_64 ? x86_64_ioctls : aarch64_ioctls);
    allow(filter, "mmap", &SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    allow(filter, "mprotect", &SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    /* To interrupt its own vCPUs. */
    allow(filter, "tgkill", &SCMP_A0(SCMP_CMP_EQ, FILTER_OWN_PID));

    print(filter);
    seccomp_release(filter);
    return EXIT_SUCCESS;
}
