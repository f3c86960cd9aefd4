/* guest-init's one event loop: descriptors and timers, each of which tells its owner. */
#ifndef GUEST_INIT_EVENTS_H
#define GUEST_INIT_EVENTS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

/* The loop hands out one event at a time, so an owner may free anything when it is told. */
struct owner {
    void (*notify)(void *self);
    void *self;
};

struct source {
    int fd;
    uint32_t wanted;
    uint32_t ready; /* what happened since source_take */
    struct owner owner;
};

struct timer {
    int64_t due_ms;
    bool expired;
    struct owner owner;
    struct timer *next;
};

bool events_open(void);
void events_run_once(void);

/* With no events, not even a hang-up is reported. A closed source is left alone. */
void source_want(struct source *source, uint32_t events);
uint32_t source_take(struct source *source);
void source_close(struct source *source);

/* A delay of 0 never passes. */
void timer_start(struct timer *timer, uint64_t delay_ms, struct owner owner);
void timer_stop(struct timer *timer);

#endif
