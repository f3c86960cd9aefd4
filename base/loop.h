/* A small epoll loop. One thread runs it; any thread may change what it watches. */
#ifndef BASE_LOOP_H
#define BASE_LOOP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "base/clock.h"

/*
 * Embed one in its owner, and find the owner with CONTAINER_OF. A handler may be called when there
 * is nothing to do, also just after loop_remove, so a watch's memory must outlast that pass.
 */
struct watch {
    void (*ready)(struct watch *watch, uint32_t events);
};

struct loop {
    int epoll;
};

bool loop_open(struct loop *loop);
bool loop_add(struct loop *loop, int fd, uint32_t events, struct watch *watch);
void loop_remove(struct loop *loop, int fd);

/* Waits once, and calls the handlers that are ready. */
void loop_run_once(struct loop *loop, deadline_t deadline);

#endif
