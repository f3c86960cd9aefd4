#include "lib/host/threads.h"

#include <signal.h>

#include "base/util.h"

#define THREAD_STACK_SIZE (512 * KIB)

int32_t start_thread(pthread_t *thread, void *(*run)(void *), void *argument, thaw_error *error)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (failure == EAGAIN)
        return fail(error, THAW_E_LIMIT, "cannot start a thread: " TASK_LIMIT_REACHED);
    errno = failure;
    return failure ? fail_errno(error, "cannot start a thread") : THAW_OK;
}

struct timespec wall_time_of(deadline_t deadline)
{
    struct timespec moment;
    clock_gettime(CLOCK_REALTIME, &moment);
    int64_t left_ns = deadline - clock_now_ns();
    int64_t nanoseconds = moment.tv_nsec + MAX(left_ns, 0) % NS_PER_SECOND;
    moment.tv_sec += MAX(left_ns, 0) / NS_PER_SECOND + nanoseconds / NS_PER_SECOND;
    moment.tv_nsec = nanoseconds % NS_PER_SECOND;
    return moment;
}

bool lock_mutex(pthread_mutex_t *mutex, deadline_t deadline)
{
    struct timespec until = wall_time_of(deadline);
    return pthread_mutex_timedlock(mutex, &until) == 0;
}

int32_t check_not_forked(pid_t owner, thaw_error *error)
{
    if (owner == getpid())
        return THAW_OK;
    return fail_invalid(error, "this handle belongs to the process that this one forked from");
}
