#include "base/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/util.h"

#define NOBODY 65534

void confine_inheritance(int first)
{
    if (close_range((unsigned)first, ~0U, 0) != 0)
        closefrom(first);
    clearenv();
}

bool confine_leave_root(void)
{
    if (getuid() != 0 && geteuid() != 0)
        return true;
    return setgroups(0, NULL) == 0 && setresgid(NOBODY, NOBODY, NOBODY) == 0 &&
           setresuid(NOBODY, NOBODY, NOBODY) == 0;
}

static bool set_capabilities(uint32_t wanted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};
    if (wanted && syscall(SYS_capget, &header, sets) != 0)
        return false;
    wanted &= sets[0].permitted;
    memset(sets, 0, sizeof sets);
    sets[0].effective = sets[0].permitted = wanted;
    return syscall(SYS_capset, &header, sets) == 0;
}

bool confine_leave_root_but_for_files(void)
{
    if (geteuid() != 0)
        return getuid() != 0;
    if (prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) != 0 || setresuid(NOBODY, NOBODY, NOBODY) != 0 ||
        !set_capabilities(UINT32_MAX))
        return false;
    setfsuid(0);
    return true;
}

bool confine_privileges_to(uint32_t capabilities)
{
    return set_capabilities(capabilities) && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0;
}

bool confine_privileges(void)
{
    return confine_privileges_to(0);
}

bool confine_namespaces(void)
{
    /* Any directory would do as the mount point, and this one must exist already. */
    const char *place = "/proc";
    return unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC) == 0 &&
           mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("empty", place, "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) ==
               0 &&
           chdir(place) == 0 && syscall(SYS_pivot_root, ".", ".") == 0 &&
           umount2(".", MNT_DETACH) == 0;
}

/* struct landlock_ruleset_attr as of its sixth version, which older headers lack. */
struct ruleset {
    uint64_t files;
    uint64_t network;
    uint64_t scopes;
};

static struct ruleset everything_known_to(long version)
{
    /* Each version handles the lowest so many bits. */
    static const struct {
        int files, network, scopes;
    } bits[] = {{13, 0, 0}, {14, 0, 0}, {15, 0, 0}, {15, 2, 0}, {16, 2, 0}, {16, 2, 2}};
    size_t row = MIN((size_t)version, COUNT_OF(bits)) - 1;
    return (struct ruleset){.files = (1ULL << bits[row].files) - 1,
                            .network = (1ULL << bits[row].network) - 1,
                            .scopes = (1ULL << bits[row].scopes) - 1};
}

static bool allow_reading(int ruleset, const char *path)
{
    struct stat status;
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) != 0)
        return true; /* what is not there needs no rule */
    struct landlock_path_beneath_attr rule = {
        .allowed_access = LANDLOCK_ACCESS_FS_READ_FILE |
                          (S_ISDIR(status.st_mode) ? LANDLOCK_ACCESS_FS_READ_DIR : 0),
        .parent_fd = fd,
    };
    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

static long landlock_version(void)
{
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool confine_files_to_tree(int directory, bool is_writable)
{
    const uint64_t reading = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
    const uint64_t never =
        LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK;
    long version = landlock_version();
    /* The first version forbids every move to another directory. */
    if (version < (is_writable ? 2 : 1))
        return false;
    struct ruleset handled = everything_known_to(version);
    AUTO_CLOSE int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    struct landlock_path_beneath_attr rule = {
        .allowed_access = is_writable ? handled.files & ~never : reading,
        .parent_fd = directory,
    };
    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0 &&
           syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
}

bool confine_files(const char *const *readable, bool keep_network)
{
    long version = landlock_version();
    if (version < 1)
        return false;
    struct ruleset handled = everything_known_to(version);
    if (keep_network)
        handled.network = 0;
    AUTO_CLOSE int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    for (size_t i = 0; readable && readable[i]; i++) {
        if (!allow_reading(ruleset, readable[i]))
            return false;
    }
    return syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
}

bool confine_limit(int resource, uint64_t limit)
{
    struct rlimit limits;
    if (getrlimit(resource, &limits) != 0)
        return false;
    limits.rlim_cur = limits.rlim_max = MIN(limit, limits.rlim_max);
    return setrlimit(resource, &limits) == 0;
}

int32_t confine_check_required(const char *whose, uint32_t missing, thaw_error *error)
{
    static const struct {
        uint32_t layer;
        const char *lack;
    } lacks[] = {
        {THAW_JAIL_UNPRIVILEGED, "unprivileged (it cannot leave uid 0)"},
        {THAW_JAIL_RESOURCE_LIMITS, "resource limits (it cannot set them)"},
        {THAW_JAIL_NAMESPACES, "namespaces (this host does not let it take a root of its own)"},
        {THAW_JAIL_LANDLOCK, "Landlock (this host has it switched off)"},
        {THAW_JAIL_SECCOMP, "seccomp (its filter is not loaded)"},
    };
    for (size_t i = 0; i < COUNT_OF(lacks); i++) {
        if (missing & lacks[i].layer)
            return fail(error, THAW_E_UNSUPPORTED, "%s jail lacks a required layer: %s", whose,
                        lacks[i].lack);
    }
    return THAW_OK;
}
