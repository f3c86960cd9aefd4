/* Threads and locks, as a library inside someone else's process may use them. */
#ifndef LIB_HOST_THREADS_H
#define LIB_HOST_THREADS_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/clock.h"
#include "base/error.h"

/* Starts a thread that takes none of the caller's signals. */
int32_t start_thread(pthread_t *thread, void *(*run)(void *), void *argument, thaw_error *error);

/* A deadline as the timed calls of pthreads take it. */
struct timespec wall_time_of(deadline_t deadline);

/* False when the deadline passes first. */
bool lock_mutex(pthread_mutex_t *mutex, deadline_t deadline);

/*
 * Fails in a child of fork, given the process that made a handle. The child has none of the
 * handle's threads or descriptors, and its mutexes may be locked for good, so this comes before
 * taking one.
 */
int32_t check_not_forked(pid_t owner, thaw_error *error);

#endif
