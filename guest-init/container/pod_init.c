/*
 * In a pod that shares its pid namespace, no container's process is pid 1. It then dies of signals
 * that it does not handle, and need not reap orphans. This pid 1 keeps that so.
 */
#include <signal.h>
#include <sys/syscall.h>

#include "guest-init/container/steps.h"

#include <linux/sched.h>

#define NOBODY 65534
/* The container may look through /proc/1/root, so that leads to a folder with nothing in it. */
#define EMPTY_FOLDER "/proc/self/fdinfo"

static bool is_wanted;
static pid_t init;

bool want_pod_init(const char *const *arguments)
{
    (void)arguments;
    is_wanted = true;
    return true;
}

bool pod_init_is_wanted(void)
{
    return is_wanted;
}

static noreturn void reap_for_ever(int ready)
{
    signal(SIGCHLD, SIG_IGN);
    if (chroot(EMPTY_FOLDER) < 0 || chdir("/") < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0 ||
        write(ready, "", 1) < 0 || syscall(SYS_close_range, 0, ~0U, 0) < 0)
        _exit(EXIT_FAILURE);
    for (;;)
        pause();
}

bool pod_init_start(void)
{
    int ready[2];
    char byte;
    if (pipe(ready) < 0 || syscall(SYS_unshare, CLONE_NEWPID) < 0 || (init = fork()) < 0)
        return step_failed("cannot start the pod's first process");
    if (init == 0)
        reap_for_ever(ready[1]);
    close(ready[1]);
    AUTO_CLOSE int answer = ready[0];
    return read(answer, &byte, sizeof byte) > 0 || step_failed("the pod's first process has ended");
}

void pod_init_end(void)
{
    if (init > 0)
        kill(init, SIGKILL);
}
