/* What a process of the container does to itself, up to its exec. */
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "guest-init/accounts.h"
#include "guest-init/container/steps.h"
#include "guest-init/launch.h"
#include "guest-init/setting.h"

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define WORD_BITS 32

/* The arguments of STEP_USER. */
enum {
    UID,
    GID,
    BOUNDING,
    EFFECTIVE,
    PERMITTED,
    INHERITABLE,
    AMBIENT
};

static struct buffer argv, variables; /* of pointers */
static struct buffer groups, filter;
static bool has_no_new_privileges;
static uint64_t effective, permitted, inheritable;
static char program[PATH_MAX];

bool set_oom_score(const char *const *arguments)
{
    return setting_write(AT_FDCWD, "/proc/self/oom_score_adj", arguments[0]) ||
           step_failed("cannot set oomScoreAdj");
}

bool set_rlimit(const char *const *arguments)
{
    struct rlimit limit = {step_number(arguments[2]), step_number(arguments[3])};
    return setrlimit((int)step_number(arguments[1]), &limit) == 0 ||
           step_failed("cannot set %s", arguments[0]);
}

bool set_umask(const char *const *arguments)
{
    umask((mode_t)step_number(arguments[0]));
    return true;
}

bool enter_directory(const char *const *arguments)
{
    return chdir(arguments[0]) == 0 || step_failed("cannot enter %s", arguments[0]);
}

static bool append(struct buffer *list, const void *item, size_t size)
{
    buffer_add(list, item, size);
    return !list->failed || step_failed("cannot prepare the process");
}

bool add_argument(const char *const *arguments)
{
    return append(&argv, arguments, sizeof *arguments);
}

bool add_variable(const char *const *arguments)
{
    return append(&variables, arguments, sizeof *arguments);
}

bool inherit_variable(const char *const *arguments)
{
    const char *value = getenv(arguments[0]);
    return !value || add_variable(&(const char *){value - strlen(arguments[0]) - strlen("=")});
}

bool add_group(const char *const *arguments)
{
    return append(&groups, &(gid_t){(gid_t)step_number(arguments[0])}, sizeof(gid_t));
}

bool add_seccomp_instruction(const char *const *arguments)
{
    uint64_t instruction = strtoull(arguments[0], NULL, HEXADECIMAL);
    return append(&filter, &instruction, sizeof(struct sock_filter));
}

bool forbid_new_privileges(const char *const *arguments)
{
    (void)arguments;
    has_no_new_privileges = true;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 || step_failed("cannot set noNewPrivileges");
}

static bool set_capabilities(uint64_t more_effective, uint64_t more_permitted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        sets[i].effective = (uint32_t)((effective | more_effective) >> i * WORD_BITS);
        sets[i].permitted = (uint32_t)((permitted | more_permitted) >> i * WORD_BITS);
        sets[i].inheritable = (uint32_t)(inheritable >> i * WORD_BITS);
    }
    return syscall(SYS_capset, &header, sets) == 0;
}

/* What loading the filter takes. It may stay until the exec, which derives new sets without it. */
static uint64_t right_to_filter(void)
{
    return filter.length > 0 && !has_no_new_privileges ? 1ULL << CAP_SYS_ADMIN : 0;
}

static bool set_environment(uid_t uid)
{
    struct account account;
    clearenv();
    const char **list = (const char **)variables.data;
    for (size_t i = 0; i < variables.length / sizeof *list; i++) {
        if (putenv((char *)list[i]) != 0)
            return false;
    }
    const char *home = getenv("HOME");
    if (home && *home)
        return true;
    bool is_known = account_find(ACCOUNT_USERS, NULL, uid, &account) && account.home;
    return setenv("HOME", is_known ? account.home : "/", true) == 0;
}

bool become_user(const char *const *arguments)
{
    uid_t uid = (uid_t)step_number(arguments[UID]);
    gid_t gid = (gid_t)step_number(arguments[GID]);
    uint64_t bounding = step_number(arguments[BOUNDING]), ambient = step_number(arguments[AMBIENT]);
    effective = step_number(arguments[EFFECTIVE]);
    permitted = step_number(arguments[PERMITTED]);
    inheritable = step_number(arguments[INHERITABLE]);
    if (!set_environment(uid))
        return step_failed("cannot set the environment");
    /* Or the user could not open /dev/stdout or the terminal. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (uid != 0 && fchown(fd, uid, (gid_t)-1) < 0)
            return step_failed("cannot give the streams to the user");
    }
    for (unsigned long bit = 0; bit <= CAP_LAST_CAP; bit++) {
        if (!(bounding >> bit & 1) && prctl(PR_CAPBSET_DROP, bit, 0, 0, 0) < 0)
            return step_failed("cannot drop a capability");
    }
    if (prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) < 0 ||
        setgroups(groups.length / sizeof(gid_t), (const gid_t *)groups.data) < 0 ||
        setgid(gid) < 0 || setuid(uid) < 0)
        return step_failed("cannot become the user %u:%u", uid, gid);
    if (!set_capabilities(0, right_to_filter()))
        return step_failed("cannot set the capabilities");
    /* Linux takes no other as ambient, and common configurations list more. */
    ambient &= permitted & inheritable;
    for (unsigned long bit = 0; bit <= CAP_LAST_CAP; bit++) {
        if ((ambient >> bit & 1) && prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, bit, 0, 0) < 0)
            return step_failed("cannot set the ambient capabilities");
    }
    return true;
}

static bool is_executable(const char *path)
{
    struct stat file;
    if (stat(path, &file) < 0)
        return false;
    errno = EACCES;
    return S_ISREG(file.st_mode) && (file.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH));
}

/* The messages are those by which engines tell the statuses 126 and 127. */
bool process_find_program(void)
{
    if (!add_argument(&(const char *){NULL}))
        return false;
    const char *name = *(const char **)argv.data ?: "";
    if (strchr(name, '/')) {
        snprintf(program, sizeof program, "%s", name);
        return is_executable(name) || step_failed("exec: \"%s\"", name);
    }
    for (const char *rest = getenv("PATH") ?: DEFAULT_PATH; *rest; rest += strspn(rest, ":")) {
        int length = (int)strcspn(rest, ":");
        snprintf(program, sizeof program, "%.*s/%s", length, rest, name);
        if (is_executable(program))
            return true;
        rest += length;
    }
    errno = 0;
    return step_failed("exec: \"%s\": executable file not found in $PATH", name);
}

static bool load_filter(void)
{
    struct sock_fprog loaded = {(unsigned short)(filter.length / sizeof(struct sock_filter)),
                                (struct sock_filter *)filter.data};
    return set_capabilities(right_to_filter(), right_to_filter()) &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &loaded, 0, 0) == 0;
}

noreturn void process_execute(void)
{
    if (filter.length > 0 && !load_filter()) {
        perror("thaw-runtime: cannot load the seccomp filter");
        _exit(STATUS_CANNOT_RUN);
    }
    execve(program, (char *const *)argv.data, environ);
    int status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    step_failed("exec %s", program);
    fprintf(stderr, "%s\n", step_failure());
    _exit(status);
}
