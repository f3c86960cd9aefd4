#ifndef BASE_RANDOM_H
#define BASE_RANDOM_H

#include <sys/syscall.h>
#include <unistd.h>

/* getrandom, for a jailed process: from 2.41 on, glibc's own maps memory that the jail forbids. */
static inline ssize_t random_fill(void *bytes, size_t length)
{
    return syscall(SYS_getrandom, bytes, length, 0);
}

#endif
