/* The process that owns a kept lab, in parts. */
#ifndef DEV_LAB_KEEPER_KEEPER_H
#define DEV_LAB_KEEPER_KEEPER_H

#include <sys/queue.h>

#include "base/clock.h"
#include "dev/lab/caller.h"
#include "dev/lab/kept.h"

struct caller {
    LIST_ENTRY(caller) entry;
    uint32_t stream;
    int socket; /* to notice that it has gone, and -1 from then on */
    struct lab_greeting greeting;
};

struct port {
    LIST_ENTRY(port) entry;
    uint16_t number;
    int listener;
};

struct keeper {
    struct lab_options options;
    struct link link;
    uint32_t next_stream;
    LIST_HEAD(, caller) callers;
    LIST_HEAD(, port) ports;
    bool is_up;
    bool is_empty; /* the lab has no process but its init */
    bool must_end;
    deadline_t end_of_keeping;
};

/* callers.c */
void callers_accept(struct keeper *keeper, int listener);
void caller_has_gone(struct keeper *keeper, struct caller *caller);
void callers_end_session(struct keeper *keeper, uint32_t stream);

/* ports.c. Opening is all or nothing, and tells the verdict why not. */
void ports_open(struct keeper *keeper, const struct lab_greeting *greeting,
                struct lab_verdict *verdict);
/* Closes those that no caller asks for and that are not among `listened`. */
void ports_close_unused(struct keeper *keeper, const void *listened, size_t length);

#endif
