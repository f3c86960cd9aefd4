/*
 * The one connection between the caller and the lab's init. It carries messages and any number of
 * byte streams. Each stream has its own credit, so a stalled one holds up no other. In a kept lab,
 * each caller's link is a stream of the keeper's. A change of the format needs a new LAB_PROTOCOL.
 */
#ifndef DEV_LAB_LINK_H
#define DEV_LAB_LINK_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

enum link_type {
    LINK_DATA,
    LINK_END,    /* no more data */
    LINK_CREDIT, /* value: bytes that have been delivered */
    LINK_REFUSE, /* the stream's reader is gone */
    /* The rest go to the link's owner. */
    LINK_HELLO,
    LINK_JOB, /* payload: struct lab_job */
    LINK_STARTED,
    LINK_SIGNAL,  /* value: the signal */
    LINK_RESIZE,  /* payload: struct winsize */
    LINK_CONNECT, /* value: a loopback port to join the stream to */
    LINK_EXIT,    /* value: the exit status */
    LINK_NUDGE,   /* means nothing, but comes with an interrupt */
    LINK_SESSION, /* the stream is a caller's link; value: whether it has the lab to itself */
    /*
     * A process has ended. stream: its session, or LINK_NO_SESSION; value: whether none is left;
     * payload: the TCP ports that still have a listener, as uint16_t.
     */
    LINK_CENSUS,
};

/* Streams 0 to 2 are stdio. */
enum {
    LINK_NO_SESSION = 0,
    LINK_FIRST_CONNECTION = 3
};

/*
 * QEMU can lose the lab's timer interrupt while a guest runs. The lab then sleeps for good, unless
 * another interrupt comes.
 */
#define LINK_NUDGE_MS 2000

struct link_frame {
    uint32_t type;
    uint32_t stream;
    uint32_t value;
    uint32_t length;
};

struct link_stream;

struct link {
    int fd; /* non-blocking */
    void (*on_message)(void *owner, const struct link_frame *frame, const void *payload);
    void *owner;
    bool broken;
    bool draining; /* a source with nothing to read has ended */
    struct buffer incoming, outgoing;
    struct link_stream *streams;
};

void link_send(struct link *link, struct link_frame frame, const void *payload);

/* Sends what `source` yields, and writes what arrives to `sink`. Takes both; either may be -1. */
void link_add_stream(struct link *link, uint32_t id, int source, int sink);

/* Whether any stream with an id below `limit` is still open. */
bool link_has_streams(const struct link *link, uint32_t limit);

/* Closes every stream's sink, or every source, and so leaves only the other direction. */
void link_close_sinks(struct link *link);
void link_close_sources(struct link *link);

/* Waits for the link, its streams or `others`, and moves what it can. False on a timeout. */
bool link_step(struct link *link, struct pollfd *others, size_t other_count, int timeout_ms);

void link_close(struct link *link);

#endif
