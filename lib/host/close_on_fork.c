/*
 * Linux has no such flag, so the mark is the file's F_SETSIG signal, which does nothing without
 * O_ASYNC. Unlike a list of descriptors, it needs no lock and cannot outlast its file.
 */
#include "lib/host/close_on_fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "base/util.h"

/* The C library keeps this signal to itself, so no file of the program's has it. */
#define MARK __SIGRTMIN

static atomic_int highest_marked = -1;

/* Their numbers stay taken, so that freeing a handle closes nothing of the child's own. */
static void replace_marked(void)
{
    int saved = errno;
    int placeholder = -1;
    for (int fd = 0; fd <= highest_marked; fd++) {
        if (fcntl(fd, F_GETSIG) != MARK)
            continue;
        /* First, to make room in a process that is at its limit. */
        close(fd);
        if (placeholder >= 0) {
            dup3(placeholder, fd, O_CLOEXEC);
            continue;
        }
        int made = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        placeholder = made == fd ? fd : dup3(made, fd, O_CLOEXEC);
        if (made != fd)
            close_fd(&made);
    }
    errno = saved;
}

static void install_handler(void)
{
    pthread_atfork(NULL, NULL, replace_marked);
}

void close_on_fork(int fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (fd < 0)
        return;
    pthread_once(&once, install_handler);
    int highest = highest_marked;
    while (highest < fd && !atomic_compare_exchange_weak(&highest_marked, &highest, fd))
        continue;
    fcntl(fd, F_SETSIG, MARK);
}

void keep_on_fork(int fd)
{
    fcntl(fd, F_SETSIG, 0);
}
