/*
 * Runs at build time, and prints the monitor's seccomp filter as C initialisers:
 *
 *     generate x86_64|aarch64 [sanitized]
 *
 * What is not listed here kills the monitor.
 */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/kvm.h>
#include <linux/userfaultfd.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>

#include "base/util.h"
#include "snapshot/private_pages.h"
#include "vmm/jail.h"
#include "vmm/working_set.h"

/* A KVM ioctl's size differs between architectures, so only its type and number are matched. */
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
    "readv", "pread64", "preadv", "write", "writev", "pwrite64", "pwritev", "lseek", "fdatasync",
    "close", "shutdown",
    /* Waiting. */
    "epoll_ctl", "epoll_wait", "epoll_pwait", "poll", "ppoll", "timerfd_settime", "restart_syscall",
    /* Its own memory and threads. */
    "brk", "munmap", "mremap", "getpid", "rt_sigprocmask", "rt_sigreturn", "exit_group",
    "getrandom",
};

/* What ThreadSanitizer's run-time adds, in the tests' build alone. */
static const char *const sanitizer_calls[] = {
    "gettid", "sched_yield", "nanosleep", "clock_nanosleep", "gettimeofday", "madvise", "read",
    "mprotect",
};

static const unsigned common_ioctls[] = {
    KVM_RUN, KVM_GET_MP_STATE, KVM_SET_MP_STATE, KVM_GET_VCPU_EVENTS,
    KVM_SET_VCPU_EVENTS, _IO(KVMIO, KVM_PRE_FAULT_NUMBER),
    /* Only a monitor that records a working set or a profile has a descriptor for this. */
    UFFDIO_REGISTER, 0,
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

/* The kernel ignores the upper half of an int. */
#define INT_BITS UINT32_MAX
#define BITS_ARE(argument, mask, value)                                                            \
    {                                                                                              \
        argument, SCMP_CMP_MASKED_EQ, mask, value                                                  \
    }
#define IS(argument, value) BITS_ARE(argument, INT_BITS, value)

/* Calls that are allowed only with certain arguments. */
static const struct {
    const char *name;
    struct scmp_arg_cmp conditions[2];
} narrow_calls[] = {
    /* With no address and no urgent data. There is no sendmsg, which could pass descriptors. */
    {"sendto", {IS(3, MSG_DONTWAIT | MSG_NOSIGNAL), BITS_ARE(4, UINT64_MAX, 0)}},
    {"recvmsg", {IS(2, MSG_CMSG_CLOEXEC)}},
    /* To learn whether a layer is in the page cache. */
    {"preadv2", {IS(5, RWF_NOWAIT)}},
    /* Reserving space would get round the limit on a file's size. */
    {"fallocate", {IS(1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)}},
    {"ioctl", {IS(1, FIONBIO)}},
    {"ioctl", {IS(1, PAGEMAP_SCAN_IOCTL)}},
    {"mmap", {BITS_ARE(2, PROT_EXEC, 0), BITS_ARE(3, MAP_TYPE | MAP_HUGETLB, MAP_PRIVATE)}},
    {"madvise", {IS(2, MADV_DONTNEED)}},
    {"madvise", {IS(2, MADV_HUGEPAGE)}},
    {"madvise", {IS(2, MADV_NOHUGEPAGE)}},
    {"madvise", {IS(2, MADV_RANDOM)}},
    {"madvise", {IS(2, MADV_WILLNEED)}},
    {"madvise", {IS(2, MADV_POPULATE_READ)}},
    {"madvise", {IS(2, MADV_POPULATE_WRITE)}},
    /* A futex that is not private could be in a layer, and so reach another monitor. */
    {"futex", {IS(1, FUTEX_WAIT_PRIVATE)}},
    {"futex", {IS(1, FUTEX_WAKE_PRIVATE)}},
    {"futex", {BITS_ARE(1, INT_BITS & ~FUTEX_CLOCK_REALTIME, FUTEX_WAIT_BITSET_PRIVATE)}},
    /* Other clocks tell the CPU time of any process. */
    {"clock_gettime", {IS(0, CLOCK_MONOTONIC)}},
    {"timerfd_create", {IS(0, CLOCK_MONOTONIC)}},
    /* To count its own page faults. */
    {"getrusage", {IS(0, RUSAGE_SELF)}},
    /* To interrupt its own vCPUs. */
    {"tgkill", {IS(0, FILTER_OWN_PID)}},
};

static void check(int result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "cannot build the filter: %s: %s\n", what, strerror(-result));
        exit(EXIT_FAILURE);
    }
}

/* libseccomp leaves out a call that the architecture lacks. */
static void allow(scmp_filter_ctx filter, const char *name, unsigned count,
                  const struct scmp_arg_cmp *conditions)
{
    check(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), count,
                                 conditions),
          name);
}

static void allow_ioctls(scmp_filter_ctx filter, const unsigned *requests)
{
    for (; *requests; requests++)
        allow(filter, "ioctl", 1, &SCMP_A1(SCMP_CMP_MASKED_EQ, IOCTL_TYPE_AND_NUMBER, *requests));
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
        allow(filter, calls[i], 0, NULL);
    for (size_t i = 0; argc > 2 && i < COUNT_OF(sanitizer_calls); i++)
        allow(filter, sanitizer_calls[i], 0, NULL);
    for (size_t i = 0; i < COUNT_OF(narrow_calls); i++) {
        const struct scmp_arg_cmp *conditions = narrow_calls[i].conditions;
        allow(filter, narrow_calls[i].name, conditions[1].op ? 2 : 1, conditions);
    }
    /* Some versions of glibc look into /sys whenever the heap grows, and can do without. */
    check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), SCMP_SYS(openat), 1,
                           SCMP_A2(SCMP_CMP_MASKED_EQ, INT_BITS & ~O_CLOEXEC, O_RDONLY)),
          "openat");
    allow_ioctls(filter, common_ioctls);
    allow_ioctls(filter, architecture == SCMP_ARCH_X86_64 ? x86_64_ioctls : aarch64_ioctls);

    print(filter);
    seccomp_release(filter);
    return EXIT_SUCCESS;
}
