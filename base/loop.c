#include "base/loop.h"

#include <stddef.h>

#define EVENTS_PER_PASS 32

bool loop_open(struct loop *loop)
{
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    return loop->epoll >= 0;
}

bool loop_add(struct loop *loop, int fd, uint32_t events, struct watch *watch)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};
    return epoll_ctl(loop->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

void loop_remove(struct loop *loop, int fd)
{
    epoll_ctl(loop->epoll, EPOLL_CTL_DEL, fd, NULL);
}

void loop_run_once(struct loop *loop, deadline_t deadline)
{
    struct epoll_event events[EVENTS_PER_PASS];
    int count = epoll_wait(loop->epoll, events, EVENTS_PER_PASS, deadline_left_ms(deadline));
    for (int i = 0; i < count; i++) {
        struct watch *watch = events[i].data.ptr;
        watch->ready(watch, events[i].events);
    }
}
