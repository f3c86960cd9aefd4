/* System calls that older headers lack. Their numbers are the same on every architecture. */
#ifndef SHARE_SYSCALLS_H
#define SHARE_SYSCALLS_H

#include <sys/syscall.h>

#include "base/beneath.h"

#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

#endif
