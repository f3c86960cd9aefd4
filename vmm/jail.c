#include "vmm/jail.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/confine.h"
#include "devices/vsock.h"
#include "snapshot/manifest.h"

/* Beside the connections: two generations of layers, the vCPUs and the devices. */
#define OPEN_FILES_MAX (VSOCK_CONNECTIONS_MAX + 512)
/* Beside guest memory: stalled streams, the disks' bitmaps, and the program itself. */
#define OWN_ADDRESS_SPACE (2 * GIB)

/* Whoever opens the page map with CAP_SYS_ADMIN can read physical addresses from it later. */
static int open_pagemap(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, held) != 0)
        return -1;
    struct __user_cap_data_struct lowered[] = {held[0], held[1]};
    lowered[0].effective = lowered[1].effective = 0;
    if (syscall(SYS_capset, &header, lowered) != 0)
        return -1;
    int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    syscall(SYS_capset, &header, held);
    return fd;
}

static bool limit_resources(const struct create_request *request)
{
    bool limited = confine_limit(RLIMIT_CORE, 0);
    limited &= confine_limit(RLIMIT_MEMLOCK, 0);
    limited &= confine_limit(RLIMIT_NOFILE, OPEN_FILES_MAX);
    limited &= confine_limit(RLIMIT_FSIZE, round_up(request->largest_disk_bytes, VOLUME_BLOCK));
#ifndef __SANITIZE_THREAD__ /* which reserves terabytes */
    /* A rebase maps over what is mapped, and some kernels count that twice. */
    limited &= confine_limit(RLIMIT_AS, 2 * request->memory_bytes + OWN_ADDRESS_SPACE);
#endif
    return limited;
}

static int32_t check_required(uint32_t missing, thaw_error *error)
{
    static const struct {
        uint32_t layer;
        const char *lack;
    } lacks[] = {
        {THAW_JAIL_UNPRIVILEGED, "it cannot leave uid 0"},
        {THAW_JAIL_RESOURCE_LIMITS, "it cannot set resource limits"},
        {THAW_JAIL_NAMESPACES, "this host does not let it make user and mount namespaces"},
        {THAW_JAIL_LANDLOCK, "this host's kernel has Landlock switched off"},
    };
    for (size_t i = 0; i < COUNT_OF(lacks); i++) {
        if (missing & lacks[i].layer)
            return fail(error, THAW_E_UNSUPPORTED, "the monitor's jail lacks a required layer: %s",
                        lacks[i].lack);
    }
    return THAW_OK;
}

int32_t jail_begin(struct jail *jail, thaw_error *error)
{
    *jail = (struct jail){.pagemap = open_pagemap()};
    if (jail->pagemap < 0)
        return fail_errno(error, "cannot open /proc/self/pagemap");
    /* Root keeps its capabilities for now, and so gets namespaces even where users are denied. */
    prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0);
    jail->layers |= confine_leave_root() ? THAW_JAIL_UNPRIVILEGED : 0;
    jail->has_user_namespace = unshare(CLONE_NEWUSER) == 0;
    return THAW_OK;
}

int32_t jail_finish(struct jail *jail, const struct create_request *request, thaw_error *error)
{
    jail->layers |= confine_namespaces() && jail->has_user_namespace ? THAW_JAIL_NAMESPACES : 0;
    if (!confine_privileges())
        return fail_errno(error, "cannot drop the monitor's privileges");
    jail->layers |= limit_resources(request) ? THAW_JAIL_RESOURCE_LIMITS : 0;
    jail->layers |= confine_files(NULL, false) ? THAW_JAIL_LANDLOCK : 0;
    return check_required(request->required_jail & ~jail->layers, error);
}

int32_t jail_seal(struct jail *jail, thaw_error *error)
{
    struct sock_filter filter[] = {
#ifdef __SANITIZE_THREAD__
#include "sanitized_filter.inc"
#else
#include "monitor_filter.inc"
#endif
    };
    for (size_t i = 0; i < COUNT_OF(filter); i++) {
        if (filter[i].k == FILTER_OWN_PID)
            filter[i].k = (uint32_t)getpid();
    }
    struct sock_fprog program = {.len = COUNT_OF(filter), .filter = filter};
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0)
        return fail_errno(error, "cannot load the monitor's seccomp filter, which is not optional");
    jail->layers |= THAW_JAIL_SECCOMP;
    return THAW_OK;
}
