#include "gateway/jail.h"

#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/confine.h"
#include "base/util.h"

#define OPEN_FILES_MAX 8192
#define MEMORY_MAX (2 * GIB)
#define FD_NAME_SIZE sizeof "2147483647"
#define HOSTS_FILE "/etc/hosts"

/* libslirp wants a path. The socket is unlinked at once, and reached through `handle`. */
static int32_t open_listener(int *listener, int *handle, thaw_error *error)
{
    static const char *const places[] = {"/dev/shm", "/tmp", "/var/tmp"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char folder[sizeof "/dev/shm/thaw-gateway-XXXXXX"];
        snprintf(folder, sizeof folder, "%s/thaw-gateway-XXXXXX", places[i]);
        if (!mkdtemp(folder))
            continue;
        struct sockaddr_un address = {.sun_family = AF_UNIX};
        snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder);
        *listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        bool made = bind(*listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                    listen(*listener, SOMAXCONN) == 0 &&
                    chmod(address.sun_path, DEFFILEMODE) == 0 &&
                    (*handle = open(address.sun_path, O_PATH | O_CLOEXEC)) >= 0;
        unlink(address.sun_path);
        rmdir(folder);
        if (made)
            return THAW_OK;
        close_fd(listener);
    }
    return fail_errno(error, "the gateway cannot make a socket in /dev/shm, /tmp or /var/tmp");
}

/* In a user namespace, root may stand for an ordinary user and be the only user there is. */
static bool is_root_in_name_only(void)
{
    char line[KIB] = "";
    AUTO_CLOSE int map = open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC);
    if (map < 0 || read(map, line, sizeof line - 1) <= 0)
        return false;
    char *rest;
    return strtoul(line, &rest, 10) == 0 && strtoul(rest, NULL, 10) != 0;
}

static bool limit_resources(void)
{
    bool limited = confine_limit(RLIMIT_NOFILE, OPEN_FILES_MAX);
    limited &= confine_limit(RLIMIT_CORE, 0);
    limited &= confine_limit(RLIMIT_FSIZE, 0);
    limited &= confine_limit(RLIMIT_DATA, MEMORY_MAX);
    return limited;
}

/*
 * The root becomes the folder of our own descriptors. Neither Landlock nor seccomp can keep
 * libslirp's one Unix socket apart from the host's, but then those have no path.
 */
static int32_t change_root(uint32_t *layers, thaw_error *error)
{
    /* Where user namespaces are barred, an ordinary user goes without this layer. */
    if (geteuid() != 0 && unshare(CLONE_NEWUSER) != 0)
        return THAW_OK;
    if (chroot(".") == 0)
        *layers |= THAW_JAIL_NAMESPACES;
    else if (errno != EPERM)
        return fail_errno(error, "cannot change the gateway's root");
    return THAW_OK;
}

static int32_t give_up_rights(uint32_t *layers, thaw_error *error)
{
    bool may_stay = is_root_in_name_only();
    if (chdir("/proc/self/fd") < 0)
        return fail_errno(error, "the gateway needs /proc");
    char hosts_name[FD_NAME_SIZE];
    snprintf(hosts_name, sizeof hosts_name, "%d", open(HOSTS_FILE, O_PATH | O_CLOEXEC));
    setenv("CARES_HOSTS", hosts_name, true);

    TRY(change_root(layers, error));
    if (confine_leave_root())
        *layers |= THAW_JAIL_UNPRIVILEGED;
    else if (!may_stay)
        return fail_errno(error,
                          "the gateway does not run as root, and cannot become another user");
    if (!confine_privileges())
        return fail_errno(error, "cannot drop the gateway's privileges");
    if (confine_files((const char *[]){hosts_name, NULL}, true))
        *layers |= THAW_JAIL_LANDLOCK;
    if (limit_resources())
        *layers |= THAW_JAIL_RESOURCE_LIMITS;
    return THAW_OK;
}

static bool allow(scmp_filter_ctx filter, int call, struct scmp_arg_cmp condition)
{
    return seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call, 1, &condition) == 0;
}

/* Other calls fail, and do not kill, because four libraries in many versions run under this. */
static bool load_filter(void)
{
    /* clang-format off */
    static const char *const calls[] = {
        "read", "pread64", "write", "writev", "lseek", "close", "fstat", "newfstatat", "poll", "ppoll",
        "connect", "bind", "listen", "accept", "accept4", "shutdown", "getsockname", "getpeername",
        "getsockopt", "setsockopt", "sendto", "sendmsg", "recvfrom", "recvmsg",
        "brk", "munmap", "mremap", "madvise", "futex", "getpid", "getrandom", "clock_gettime",
        "gettimeofday", "rt_sigprocmask", "rt_sigreturn", "restart_syscall", "exit_group",
    };
    /* clang-format on */
    static const int families[] = {AF_INET, AF_INET6, AF_UNIX};
    static const int controls[] = {F_GETFD, F_SETFD, F_GETFL, F_SETFL};
    const int writing = O_ACCMODE | O_CREAT | O_TRUNC;

    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    bool built = filter != NULL;
    for (size_t i = 0; built && i < COUNT_OF(calls); i++)
        built = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(calls[i]),
                                 0) == 0;
    for (size_t i = 0; built && i < COUNT_OF(families); i++)
        built = allow(filter, SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, families[i], 0));
    for (size_t i = 0; built && i < COUNT_OF(controls); i++)
        built = allow(filter, SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_EQ, controls[i], 0));
    built = built && allow(filter, SCMP_SYS(openat), SCMP_A2(SCMP_CMP_MASKED_EQ, writing, 0)) &&
            allow(filter, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_EQ, FIONREAD, 0)) &&
            allow(filter, SCMP_SYS(mmap), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)) &&
            seccomp_load(filter) == 0;
    seccomp_release(filter);
    return built;
}

int32_t gateway_jail_enter(int *listener, const char **path, uint32_t *layers, thaw_error *error)
{
    static char socket_name[FD_NAME_SIZE];
    int handle = -1;
    TRY(open_listener(listener, &handle, error));
    snprintf(socket_name, sizeof socket_name, "%d", handle);
    *path = socket_name;
    *layers = 0;
    TRY(give_up_rights(layers, error));
    if (!load_filter())
        return fail(error, THAW_E_UNSUPPORTED,
                    "cannot load the gateway's seccomp filter, which is not optional");
    *layers |= THAW_JAIL_SECCOMP;
    return THAW_OK;
}
