#include "guest-init/events.h"

#include <limits.h>
#include <time.h>

#include "base/clock.h"
#include "base/util.h"

static int epoll = -1;
static struct timer *timers; /* the earliest first */

bool events_open(void)
{
    epoll = epoll_create1(EPOLL_CLOEXEC);
    return epoll >= 0;
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * MS_PER_SECOND + now.tv_nsec / NS_PER_MS;
}

void events_run_once(void)
{
    int64_t wait_ms = timers ? MAX(timers->due_ms - now_ms(), 0) : -1;
    if (timers && wait_ms == 0) {
        struct timer *timer = timers;
        timers = timer->next;
        timer->expired = true;
        timer->owner.notify(timer->owner.self);
        return;
    }
    struct epoll_event event;
    if (epoll_wait(epoll, &event, 1, (int)MIN(wait_ms, INT_MAX)) == 1) {
        struct source *source = event.data.ptr;
        source->ready |= event.events;
        source->owner.notify(source->owner.self);
    }
}

void source_want(struct source *source, uint32_t events)
{
    if (source->fd < 0 || events == source->wanted)
        return;
    struct epoll_event event = {.events = events, .data.ptr = source};
    int change = source->wanted ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(epoll, events ? change : EPOLL_CTL_DEL, source->fd, &event) == 0)
        source->wanted = events;
}

uint32_t source_take(struct source *source)
{
    uint32_t ready = source->ready;
    source->ready = 0;
    return ready;
}

void source_close(struct source *source)
{
    /* Closing alone would not do, as a young child may still share the file. */
    source_want(source, 0);
    source->ready = 0;
    close_fd(&source->fd);
}

void timer_start(struct timer *timer, uint64_t delay_ms, struct owner owner)
{
    timer_stop(timer);
    if (delay_ms == 0 || delay_ms > INT64_MAX / 2)
        return;
    /* One more, since the present millisecond is partly gone. */
    timer->due_ms = now_ms() + (int64_t)delay_ms + 1;
    timer->owner = owner;
    struct timer **place = &timers;
    while (*place && (*place)->due_ms <= timer->due_ms)
        place = &(*place)->next;
    timer->next = *place;
    *place = timer;
}

void timer_stop(struct timer *timer)
{
    timer->expired = false;
    for (struct timer **place = &timers; *place; place = &(*place)->next) {
        if (*place == timer) {
            *place = timer->next;
            return;
        }
    }
}
