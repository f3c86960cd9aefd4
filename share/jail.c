#include "share/jail.h"

#include <linux/capability.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/confine.h"
#include "share/syscalls.h"

#define OPEN_FILES_MAX 1024
#define MEMORY_MAX GIB

/* Those by which root reaches other users' files. */
#define ROOT_READING (1U << CAP_DAC_OVERRIDE)
#define ROOT_WRITING (ROOT_READING | 1U << CAP_FOWNER)
#define ROOT_OWNING (ROOT_WRITING | 1U << CAP_CHOWN | 1U << CAP_FSETID)

/* A copy of the share's mounts that is attached nowhere, so that ".." leads no higher. */
static int detach_tree(int directory, bool is_writable)
{
    /* Only the working directory is carried over into a new namespace. */
    if (fchdir(directory) < 0 || unshare(CLONE_NEWNS) < 0)
        return -1;
    AUTO_CLOSE int tree = (int)syscall(SYS_open_tree, AT_FDCWD, ".",
                                       OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    struct mount_attr attributes = {
        .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC |
                    (is_writable ? 0 : MOUNT_ATTR_RDONLY),
        .propagation = MS_PRIVATE,
    };
    if (syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
                sizeof attributes) < 0)
        return -1;
    return take_fd(&tree);
}

static bool enter_namespaces(int *root, bool is_directory, bool is_writable)
{
    if (geteuid() != 0 && unshare(CLONE_NEWUSER) < 0)
        return false;
    if (is_directory) {
        int tree = detach_tree(*root, is_writable);
        if (tree < 0)
            return false;
        close(*root);
        *root = tree;
    }
    return confine_namespaces();
}

static bool allow_all(scmp_filter_ctx filter, const char *const *calls)
{
    for (; *calls; calls++) {
        if (seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*calls), 0) != 0)
            return false;
    }
    return true;
}

static bool allow_if(scmp_filter_ctx filter, int call, struct scmp_arg_cmp condition)
{
    return seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call, 1, &condition) == 0;
}

/* `mode` is the number of the argument that holds it. */
static bool allow_without_setuid(scmp_filter_ctx filter, int call, unsigned mode)
{
    return allow_if(filter, call, SCMP_CMP(mode, SCMP_CMP_MASKED_EQ, S_ISUID, 0));
}

static bool load_filter(bool is_directory, const struct share_start *start)
{
    /* clang-format off */
    static const char *const always[] = {
        "read", "pread64", "close", "fstat", "newfstatat", "statx", "fstatfs", "poll", "ppoll",
        "recvfrom", "recvmsg", "sendto", "sendmsg", "brk", "munmap", "mremap", "madvise",
        "getrandom", "clock_gettime", "restart_syscall", "exit_group", NULL,
    };
    static const char *const reading_directories[] = {
        "openat2", "getdents64", "lseek", "readlinkat", "fchdir", "inotify_add_watch",
        "inotify_rm_watch", NULL,
    };
    static const char *const writing_files[] = {
        "pwrite64", "ftruncate", "fallocate", "fsync", "fdatasync", "utimensat", NULL,
    };
    static const char *const writing_directories[] = {
        "mkdirat", "mknodat", "symlinkat", "linkat", "unlinkat", "renameat", "renameat2", NULL,
    };
    static const char *const owning[] = {"fchownat", "fchmod", "fchmodat", NULL};
    /* clang-format on */
    bool is_writable = start->is_writable;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    bool built = filter && allow_all(filter, always) &&
                 allow_if(filter, SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_EQ, F_DUPFD_CLOEXEC, 0)) &&
                 allow_if(filter, SCMP_SYS(mmap), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    if (built && is_directory)
        built = allow_all(filter, reading_directories);
    if (built && is_writable)
        built = allow_all(filter, writing_files) && allow_without_setuid(filter, SYS_fchmod, 1);
    if (built && is_directory && is_writable)
        built = allow_all(filter, writing_directories) &&
                allow_without_setuid(filter, SYS_fchmodat, 2) &&
                allow_without_setuid(filter, SYS_fchmodat2, 2);
    if (built && start->is_passthrough)
        built = allow_all(filter, owning) &&
                seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_fchmodat2, 0) == 0;
    built = built && seccomp_load(filter) == 0;
    seccomp_release(filter);
    return built;
}

int32_t share_jail_enter(const struct share_start *start, int *root, uint32_t *layers,
                         thaw_error *error)
{
    struct stat status;
    bool is_directory = fstat(*root, &status) == 0 && S_ISDIR(status.st_mode);
    uint32_t capabilities = 0;
    if (geteuid() == 0 && is_directory && !(start->required_jail & THAW_JAIL_UNPRIVILEGED))
        capabilities = start->is_writable ? ROOT_WRITING : ROOT_READING;
    if (start->is_passthrough && !capabilities)
        return fail(error, THAW_E_UNSUPPORTED,
                    "the server of a passthrough mount needs root's rights over files, and so "
                    "cannot be unprivileged");
    if (start->is_passthrough)
        capabilities = ROOT_OWNING;

    *layers = THAW_JAIL_SECCOMP;
    if (enter_namespaces(root, is_directory, start->is_writable))
        *layers |= THAW_JAIL_NAMESPACES;
    if (confine_leave_root_but_for_files() && !capabilities)
        *layers |= THAW_JAIL_UNPRIVILEGED;
    if (!confine_privileges_to(capabilities))
        return fail_errno(error, "cannot drop the privileges of " SHARE_HELPER);
    if (is_directory ? confine_files_to_tree(*root, start->is_writable)
                     : confine_files(NULL, false))
        *layers |= THAW_JAIL_LANDLOCK;
    if (confine_limit(RLIMIT_NOFILE, OPEN_FILES_MAX) && confine_limit(RLIMIT_CORE, 0) &&
        confine_limit(RLIMIT_DATA, MEMORY_MAX))
        *layers |= THAW_JAIL_RESOURCE_LIMITS;
    if (!load_filter(is_directory, start))
        return fail(error, THAW_E_UNSUPPORTED,
                    "cannot load the seccomp filter of " SHARE_HELPER ", which is not optional");
    return confine_check_required("the file server's", start->required_jail & ~*layers, error);
}
