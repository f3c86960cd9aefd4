/* What makes starts slower on this host than they could be. */
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <linux/userfaultfd.h>
#include <mntent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "tools/cli/doctor/doctor.h"

#define RELEASE(major, minor, patch) ((major)*1000000UL + (minor)*1000UL + (patch))
/* On hardware it takes well under a millisecond, and a grace period takes several. */
#define SLOW_CREATION_MS 3

/* Older headers lack these. */
#define CAP_PRE_FAULT_MEMORY 236
#define FEATURE_WP_ASYNC (1U << 15)

#ifdef __aarch64__
/* The default type asks for 40 address bits, which some hosts lack. */
#define VM_TYPE KVM_VM_TYPE_ARM_IPA_SIZE(32)
#else
#define VM_TYPE 0
#endif

static unsigned long kernel_release(void)
{
    struct utsname system = {0};
    char *rest = system.release;
    uname(&system);
    unsigned long major = strtoul(rest, &rest, DECIMAL);
    unsigned long minor = *rest == '.' ? strtoul(rest + 1, &rest, DECIMAL) : 0;
    unsigned long patch = *rest == '.' ? strtoul(rest + 1, &rest, DECIMAL) : 0;
    return RELEASE(major, minor, patch);
}

void examine_kernel(struct invocation *cli)
{
    struct utsname system = {0};
    unsigned long release = kernel_release();
    uname(&system);
    show_fact(cli, "host kernel", "%s", system.release);
    note_fact(cli, "kernel", json_from_text(system.release));
    if (release < RELEASE(5, 10, 0))
        advise(cli, REMARK, "thaw needs Linux 5.10 or later: update the host's kernel.");
    /* Debian's kernels all count as release 0 of their series. */
    else if (release > RELEASE(5, 10, 0) && release < RELEASE(5, 10, 180))
        advise(cli, REMARK,
               "Before Linux 5.10.180, a snapshot can corrupt a guest that has several "
               "vCPUs: update the host's kernel.");
    if (release < RELEASE(6, 7, 0))
        advise(cli, REMARK,
               "Before Linux 6.7, a snapshot or a reset takes time by the size of the "
               "guest's memory, and not by what has changed. A later kernel is quicker.");
}

static bool file_has(const char *path, const char *words)
{
    char *text = read_field(path, "");
    bool has_them = text && strstr(text, words);
    free(text);
    return has_them;
}

static bool cgroups_favour_moves(void)
{
    bool favours = false;
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    for (struct mntent *mount; mounts && !favours && (mount = getmntent(mounts));)
        favours = hasmntopt(mount, "favordynmods") != NULL;
    if (mounts)
        endmntent(mounts);
    return favours;
}

/* These kernels start a thread for each VM, and moving it to the caller's cgroup takes a lock. */
static bool creation_takes_cgroup_lock(void)
{
    static const char setting[] = "/sys/module/kvm/parameters/nx_huge_pages";
    unsigned long release = kernel_release();
    return release >= RELEASE(6, 0, 0) && release < RELEASE(6, 12, 2) &&
           access(setting, F_OK) == 0 && !file_has(setting, "never") && !cgroups_favour_moves();
}

/* Returns the VM, or -1. */
static int time_creation(struct invocation *cli, int kvm)
{
    double began = clock_now_ms();
    int vm = (int)TEMP_FAILURE_RETRY(ioctl(kvm, KVM_CREATE_VM, VM_TYPE));
    double ms = clock_now_ms() - began;
    if (vm < 0) {
        advise(cli, FAULT, "KVM cannot create a VM: %s.%s", strerror(errno),
               errno == EBUSY ? " Stop the other hypervisor, such as VirtualBox or VMware." : "");
        return -1;
    }
    show_fact(cli, "creating a VM", "%.1f ms", ms);
    note_fact(cli, "create_vm_ms", json_real(ms));
    if (ms < SLOW_CREATION_MS)
        return vm;
    if (creation_takes_cgroup_lock())
        advise(cli, REMARK,
               "Creating a VM waits for a cgroup lock, which slows every start. Run 'sudo mount -o "
               "remount,favordynmods /sys/fs/cgroup', or, on a CPU without the iTLB multihit flaw, "
               "boot with kvm.nx_huge_pages=never.");
    else if (!getenv("THAW_IN_LAB"))
        advise(cli, REMARK,
               "Creating a VM is slow here, as it often is under nested virtualisation. A "
               "pool makes VMs ahead of need.");
    return vm;
}

static void examine_recording(struct invocation *cli)
{
    struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_WP_ASYNC};
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    bool has_userfaultfd = fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0;
    if (fd >= 0)
        close(fd);
    show_fact(cli, "page recording", "yes, %s",
              has_userfaultfd ? "with userfaultfd" : "by splitting mappings");
    note_fact(cli, "recording", json_string(has_userfaultfd ? "userfaultfd" : "mappings"));
}

static void examine_prefetching(struct invocation *cli, int vm)
{
    bool into_kvm = ioctl(vm, KVM_CHECK_EXTENSION, CAP_PRE_FAULT_MEMORY) > 0;
    /* Linux checks the advice before the range. */
    bool into_host = madvise(NULL, 0, MADV_POPULATE_READ) == 0;
    note_fact(cli, "prefetching", json_string(into_kvm ? "kvm" : into_host ? "host" : "none"));
    show_fact(cli, "page prefetching", "%s",
              into_kvm    ? "yes"
              : into_host ? "into the host's page tables only"
                          : "no");
    if (!into_host)
        advise(cli, REMARK, "A clone's pages cannot be mapped ahead, which needs Linux 5.14.");
#ifdef __x86_64__
    else if (!into_kvm)
        advise(cli, REMARK,
               "A clone stops once for each page that it first touches. From Linux 6.11 "
               "on, hardware KVM can map them ahead.");
#endif
}

void examine_speed(struct invocation *cli, const thaw_host_info *host)
{
    int kvm = host->kvm_accessible ? open("/dev/kvm", O_RDWR | O_CLOEXEC) : -1;
    if (kvm < 0)
        return;
    int vm = time_creation(cli, kvm);
    close(kvm);
    if (vm < 0)
        return;
    examine_recording(cli);
    examine_prefetching(cli, vm);
    close(vm);
    if (file_has("/sys/kernel/mm/transparent_hugepage/enabled", "[never]"))
        advise(cli, REMARK,
               "Boots and busy sandboxes are slower without huge pages. Write 'madvise' to "
               "/sys/kernel/mm/transparent_hugepage/enabled.");
}
