#include "lib/host/host.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>

#include "base/files.h"
#include "lib/host/api.h"

#define KVM_PATH "/dev/kvm"
#define LAB_ADVICE "for development, `thaw lab -- COMMAND` emulates one"

#ifndef THAW_INSTALLED_SUPPORT_DIR
#define THAW_INSTALLED_SUPPORT_DIR "/usr/local/lib/thaw"
#endif

#ifdef __x86_64__
#include <cpuid.h>

#define AMD_FEATURES_LEAF 0x80000001
#define AMD_SVM (1U << 2)
#define INTEL_VMX (1U << 5)

static bool cpu_can_virtualise(void)
{
    unsigned eax, ebx, ecx, edx;
    return (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & INTEL_VMX)) ||
           (__get_cpuid(AMD_FEATURES_LEAF, &eax, &ebx, &ecx, &edx) && (ecx & AMD_SVM));
}

static bool is_switched_on(const char *path)
{
    char text[2];
    return read_text(path, text, sizeof text) && (text[0] == 'Y' || text[0] == '1');
}

/* Hardware paging counts too: shadow page tables would not notice a reset rewriting the guest's. */
static bool is_hardware_kvm(void)
{
    if (access("/sys/module/kvm", F_OK) != 0)
        return cpu_can_virtualise();
    return is_switched_on("/sys/module/kvm_intel/parameters/ept") ||
           is_switched_on("/sys/module/kvm_amd/parameters/npt");
}
#else
static bool is_hardware_kvm(void)
{
    return true;
}
#endif

uint32_t host_kvm_kind(void)
{
    if (access(KVM_PATH, F_OK) != 0)
        return THAW_KVM_NONE;
    return is_hardware_kvm() ? THAW_KVM_HARDWARE : THAW_KVM_SOFTWARE;
}

int32_t host_open_kvm(int *fd, thaw_error *error)
{
    *fd = open(KVM_PATH, O_RDWR | O_CLOEXEC);
    if (*fd >= 0)
        return THAW_OK;
    if (errno == EACCES || errno == EPERM)
        return fail(error, THAW_E_NO_KVM,
                    "no access to " KVM_PATH ": add this user to the group kvm, and log in again");
    if (errno == EMFILE || errno == ENFILE)
        return fail_errno(error, "cannot open " KVM_PATH);
    return fail(error, THAW_E_NO_KVM,
                "cannot open " KVM_PATH " (%s): use a host with KVM; " LAB_ADVICE,
                strerrordesc_np(errno));
}

int32_t host_check_runs_linux(uint32_t kvm_kind, thaw_error *error)
{
    if (kvm_kind == THAW_KVM_HARDWARE)
        return THAW_OK;
    return fail(error, THAW_E_NO_KVM, "%s: use a host with hardware KVM; " LAB_ADVICE,
                kvm_kind == THAW_KVM_NONE
                    ? "this host has no " KVM_PATH
                    : "this host's KVM is a software one that cannot run Linux");
}

int32_t thaw_host_probe(thaw_host_info *info, thaw_error *error)
{
    thaw_host_info found = {.size = sizeof found, .kvm = host_kvm_kind()};
    found.kvm_accessible = faccessat(AT_FDCWD, KVM_PATH, R_OK | W_OK, AT_EACCESS) == 0;
    return API_WRITE(info, &found, error);
}

/* The folder at `relative` from the one that holds `file`, if the monitor is in it. */
static char *support_near(const char *file, const char *relative)
{
    path_t path;
    AUTO_FREE char *real = file ? realpath(file, NULL) : NULL;
    if (!real)
        return NULL;
    *strrchr(real, '/') = '\0';
    if (access(path_format(path, "%s/%s/thaw-vmm", real, relative), F_OK) != 0)
        return NULL;
    return realpath(path_format(path, "%s/%s", real, relative), NULL);
}

int32_t thaw_support_dir(char **path, thaw_error *error)
{
    const char *chosen = secure_getenv("THAW_SUPPORT_DIR");
    Dl_info library = {0};
    char *found = NULL;
    if (chosen && *chosen) {
        found = realpath(chosen, NULL);
        if (!found)
            return fail_errno(error, "THAW_SUPPORT_DIR=%s", chosen);
    }
    if (!found && dladdr((void *)support_near, &library))
        found = support_near(library.dli_fname, "thaw");
    if (!found)
        found = support_near("/proc/self/exe", "../lib/thaw");
    if (!found)
        found = strdup(THAW_INSTALLED_SUPPORT_DIR);
    *path = found;
    return found ? THAW_OK : fail_no_memory(error);
}
