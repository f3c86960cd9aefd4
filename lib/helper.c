#include "lib/helper.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/monitor_wire.h"
#include "lib/host_files.h"
#include "lib/threads.h"

#ifdef __SANITIZE_THREAD__
#define LAST_SILENCED_FD STDOUT_FILENO /* the sanitizer's reports must be seen */
#else
#define LAST_SILENCED_FD STDERR_FILENO
#endif

static int spawn(pid_t *pid, const char *path, const char *name, int control)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int failure = posix_spawn_file_actions_adddup2(&actions, control, HELPER_CONTROL_FD);
    if (!failure)
        failure = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    for (int fd = STDOUT_FILENO; fd <= LAST_SILENCED_FD && !failure; fd++)
        failure = posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, fd);

    /* Its own session keeps a terminal's Ctrl-C from it. */
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    char *const arguments[] = {(char *)name, NULL};
    char *const environment[] = {NULL};
    if (!failure)
        failure = posix_spawn(pid, path, &actions, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

int32_t helper_spawn(struct helper *helper, const char *support, const char *name,
                     thaw_error *error)
{
    path_t path;
    int pair[2];
    *helper = HELPER_NONE;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return fail_errno(error, "cannot start %s", name);
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    errno = spawn(&helper->pid, path_format(path, "%s/%s", support, name), name, theirs);
    if (errno != 0)
        return fail(error, THAW_E_SYSTEM, "cannot start %s: %s", path, strerrordesc_np(errno));

    /* It waits for its first message, so the id is still its own. */
    helper->pidfd = (int)syscall(SYS_pidfd_open, helper->pid, 0);
    if (helper->pidfd < 0) {
        int32_t status = fail_errno(error, "cannot watch %s", name);
        kill(helper->pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(helper->pid, NULL, 0));
        return status;
    }
    helper->control = take_fd(&ours);
    return THAW_OK;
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
    if (helper->cgroup)
        rmdir(helper->cgroup);
    free(helper->cgroup);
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
    if (copy && start_thread(&thread, reap_and_free, copy) == 0) {
        pthread_detach(thread);
    } else {
        free(copy);
        reap(helper);
    }
    *helper = HELPER_NONE;
}
