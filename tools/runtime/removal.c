/* The end of a container. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "tools/runtime/cgroup.h"

#define END_TIMEOUT_MS 30000

int32_t container_end(struct container *container, int64_t grace_ms, thaw_error *error)
{
    container_look(container);
    AUTO_CLOSE int keeper =
        container->keeper ? (int)syscall(SYS_pidfd_open, container->keeper, 0) : -1;
    /* If it still holds the lock, that was its own pid. */
    container_look(container);
    if (container->status != STOPPED &&
        !io_wait(keeper, POLLIN, deadline_after_ms(keeper < 0 ? 0 : grace_ms)) &&
        ((syscall(SYS_pidfd_send_signal, keeper, SIGKILL, NULL, 0) < 0 && errno != ESRCH) ||
         !io_wait(keeper, POLLIN, deadline_after_ms(END_TIMEOUT_MS))))
        return fail_errno(error, "cannot kill container %s", container->id);
    container_look(container);
    return THAW_OK;
}

int32_t container_remove(struct container *container, thaw_error *error)
{
    path_t cgroup;
    thaw_error cause;
    TRY(container_end(container, 0, error));
    if (container_read_path(container, OWN_CGROUP_FILE, cgroup))
        TRY(cgroup_remove(cgroup, error));
    if (hooks_run(container, "poststop", &cause) != THAW_OK)
        log_warning(container->runtime, "%s", cause.message);
    remove_tree(AT_FDCWD, container->path);
    return THAW_OK;
}
