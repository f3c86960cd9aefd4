/* A command's frames on their way to whichever client is attached. */
#ifndef GUEST_INIT_BACKLOG_H
#define GUEST_INIT_BACKLOG_H

#include "wire/guest.h"

/* How much a background command keeps of what nobody has seen. Older output is dropped. */
#define BACKLOG_KEPT_MAX (256U << 10)

struct backlog {
    struct buffer frames;
    bool keep;        /* sent frames stay for the next client, until this one has seen them */
    size_t sent;      /* of `frames`, to this client */
    uint64_t dropped; /* of what was sent to this client */
};

static inline bool backlog_pending(const struct backlog *backlog)
{
    return backlog->sent < backlog->frames.length;
}

/* Adds a frame from program_read, sending it straight to `fd` where it can. That may be -1. */
void backlog_add(struct backlog *backlog, int fd, const struct guest_frame *output);

/* Sends what the socket takes at once. False if it has failed. */
bool backlog_send(struct backlog *backlog, int fd);

/* Drops the first `length` bytes that this client was sent. */
void backlog_seen(struct backlog *backlog, uint64_t length);

/* The next client starts from the oldest frame that is left. */
void backlog_rewind(struct backlog *backlog);

#endif
