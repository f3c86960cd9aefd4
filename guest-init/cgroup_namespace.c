/* Apart from cgroup.c, since linux/sched.h clashes with the C library's sched.h. */
#include <signal.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/util.h"
#include "guest-init/cgroup.h"

#include <linux/sched.h>

/*
 * A namespace is rooted at its maker's cgroup. Moving init there and back would wait for RCU, so a
 * child is born there to make it.
 */
static bool join_new_namespace(int directory)
{
    AUTO_CLOSE int pidfd = -1;
    struct clone_args arguments = {
        .flags = CLONE_INTO_CGROUP | CLONE_NEWCGROUP | CLONE_PIDFD,
        .pidfd = (uintptr_t)&pidfd,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)directory,
    };
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
    if (pid < 0)
        return false;
    if (pid == 0) {
        for (;;)
            pause();
    }
    bool joined = syscall(SYS_setns, pidfd, CLONE_NEWCGROUP) == 0;
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return joined;
}

bool cgroup_namespace_enter(int directory)
{
    return join_new_namespace(directory) && umount2(CGROUP_MOUNT, MNT_DETACH) == 0 &&
           mount("cgroup2", CGROUP_MOUNT, "cgroup2", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0;
}
