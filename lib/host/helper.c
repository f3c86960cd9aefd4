#include "lib/host/helper.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/spawn.h"
#include "lib/host/close_on_fork.h"
#include "lib/host/threads.h"
#include "wire/monitor.h"

#ifdef __SANITIZE_THREAD__
#define HELPER_STDERR SPAWN_INHERIT /* the sanitizer's reports must be seen */
#else
#define HELPER_STDERR SPAWN_DEV_NULL
#endif

static void remove_cgroup(struct helper *helper)
{
    if (helper->cgroup)
        rmdir(helper->cgroup);
    free(TAKE_POINTER(helper->cgroup));
}

static int32_t start(struct helper *helper, const char *support, const char *name,
                     thaw_error *error)
{
    path_t path;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return fail_errno(error, "cannot start %s", name);
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    close_on_fork(ours);
    close_on_fork(theirs);
    struct spawn program = {
        .path = path_format(path, "%s/%s", support, name),
        .argv = (const char *const[]){name, NULL},
        .fds = {SPAWN_DEV_NULL, SPAWN_DEV_NULL, HELPER_STDERR, [HELPER_CONTROL_FD] = theirs},
        .fd_count = HELPER_CONTROL_FD + 1,
        .has_own_session = true,
        .cgroup = helper->cgroup,
    };
    TRY(spawn(&program, &helper->pid, &helper->pidfd, error));
    close_on_fork(helper->pidfd);
    helper->control = take_fd(&ours);
    return THAW_OK;
}

int32_t helper_spawn_in(struct helper *helper, const char *support, const char *name, char *cgroup,
                        thaw_error *error)
{
    *helper = HELPER_NONE;
    helper->cgroup = cgroup;
    int32_t status = start(helper, support, name, error);
    if (status != THAW_OK)
        remove_cgroup(helper);
    return status;
}

int32_t helper_spawn(struct helper *helper, const char *support, const char *name,
                     thaw_error *error)
{
    return helper_spawn_in(helper, support, name, NULL, error);
}

void helper_kill(const struct helper *helper)
{
    if (helper->pidfd >= 0)
        syscall(SYS_pidfd_send_signal, helper->pidfd, SIGKILL, NULL, 0);
}

bool helper_has_ended(const struct helper *helper, siginfo_t *how)
{
    /* A caller that reaps all its children leaves nothing to be read. */
    *how = (siginfo_t){0};
    return waitid(P_PIDFD, (id_t)helper->pidfd, how, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           how->si_pid != 0;
}

static void reap(struct helper *helper)
{
    siginfo_t how;
    TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)helper->pidfd, &how, WEXITED));
    close_fd(&helper->pidfd);
    remove_cgroup(helper);
}

static void *reap_and_free(void *helper)
{
    reap(helper);
    free(helper);
    return NULL;
}

void helper_close(struct helper *helper)
{
    if (helper->pidfd < 0)
        return;
    helper_kill(helper);
    close_fd(&helper->control);
    pthread_t thread;
    struct helper *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *helper;
    if (copy && start_thread(&thread, reap_and_free, copy, NULL) == THAW_OK) {
        pthread_detach(thread);
    } else {
        free(copy);
        reap(helper);
    }
    *helper = HELPER_NONE;
}
