/*
 * What O_CLOEXEC is for exec, this is for fork. A helper ends when its socket closes and a lock
 * goes with its last descriptor, so a forked child with copies would keep them past their owner.
 */
#ifndef LIB_HOST_CLOSE_ON_FORK_H
#define LIB_HOST_CLOSE_ON_FORK_H

/*
 * In a child of fork, `fd` will be a socket that leads nowhere. This holds for its duplicates too,
 * so it must not be one that the caller gave. There is nothing to undo, and -1 is ignored.
 */
void close_on_fork(int fd);

/* Takes that back, for a descriptor that becomes the caller's own. */
void keep_on_fork(int fd);

#endif
