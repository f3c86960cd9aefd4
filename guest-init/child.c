#include "guest-init/child.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/util.h"

/* From linux/sched.h, which clashes with the C library's sched.h. */
#define INTO_CGROUP (1ULL << 33)

struct clone_arguments {
    uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls;
    uint64_t set_tid, set_tid_size, cgroup;
};

static struct child *children; /* those that have not ended */
static struct source signals;

static void unlist(struct child *child)
{
    for (struct child **place = &children; *place; place = &(*place)->next) {
        if (*place == child) {
            *place = child->next;
            return;
        }
    }
}

static struct child *find_ended(void)
{
    struct child *child = children;
    while (child && (!child->reaped || (child->killing_tree && cgroup_populated(child->cgroup))))
        child = child->next;
    return child;
}

static bool note_death(pid_t pid, int status)
{
    for (struct child *child = children; child; child = child->next) {
        if (child->pid == pid && !child->reaped) {
            child->reaped = true;
            child->status = status;
            return true;
        }
    }
    return false;
}

static void reap(void *self)
{
    (void)self;
    struct signalfd_siginfo info;
    if (read(signals.fd, &info, sizeof info) < 0)
        return;
    bool orphans = false;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        orphans |= !note_death(pid, status);
    for (struct child *child; (child = find_ended());) {
        unlist(child);
        child->ended = true;
        child->owner.notify(child->owner.self);
    }
    if (orphans)
        cgroups_tidy();
}

bool children_open(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    signals.fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    signals.owner.notify = reap;
    source_want(&signals, EPOLLIN);
    sigaddset(&set, SIGPIPE);
    return signals.fd >= 0 && sigprocmask(SIG_BLOCK, &set, NULL) == 0;
}

/*
 * Moving a process into a cgroup waits for RCU, so it is born there. This is no vfork, which would
 * stop init for as long as the child waits for the disk.
 */
static pid_t fork_into(const struct cgroup *cgroup)
{
    if (!cgroup)
        return fork();
    struct clone_arguments arguments = {
        .flags = INTO_CGROUP,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)cgroup_fd(cgroup),
    };
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

pid_t child_fork(struct child *child, enum oom_victim victim, struct owner owner)
{
    *child = (struct child){.owner = owner, .next = children};
    if (!cgroup_take(victim, &child->cgroup))
        return -1;
    children = child;
    pid_t pid = fork_into(child->cgroup);
    if (pid == 0) {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        setsid();
    } else if (pid < 0) {
        int number = errno;
        child_release(child);
        errno = number;
    } else {
        child->pid = pid;
    }
    return pid;
}

bool child_keep_only(const int *fds, size_t count)
{
    int sources[CHILD_FDS_MAX];
    int limit = (int)count;
    for (int i = 0; i < limit; i++)
        sources[i] = fds[i] < limit ? fcntl(fds[i], F_DUPFD, limit) : fds[i];
    for (int i = 0; i < limit; i++) {
        if (dup2(sources[i], i) < 0)
            return false;
    }
    return syscall(SYS_close_range, limit, ~0U, 0) == 0;
}

void child_signal(const struct child *child, int number)
{
    /* A very young child has no group yet. */
    if (child->pid > 0 && !child->reaped && kill(-child->pid, number) < 0)
        kill(child->pid, number);
}

void child_kill(struct child *child)
{
    if (child->ended || child->killing_tree)
        return;
    child->killing_tree = cgroup_kill(child->cgroup);
    child_signal(child, SIGKILL);
}

bool child_ran_out_of_memory(const struct child *child)
{
    return WIFSIGNALED(child->status) && WTERMSIG(child->status) == SIGKILL &&
           cgroup_ran_out_of_memory(child->cgroup);
}

void child_release(struct child *child)
{
    unlist(child);
    cgroup_release(TAKE_POINTER(child->cgroup));
}
