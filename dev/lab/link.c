#include "dev/lab/link.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/util.h"

enum {
    CHUNK = 64 * 1024,
    WINDOW = 4 * CHUNK
};

struct link_stream {
    struct link_stream *next;
    uint32_t id;
    int source, sink;
    size_t sink_chunk; /* what the sink takes without blocking once it polls writable */
    size_t credit;
    size_t delivered; /* and not yet credited */
    bool ended;
    struct buffer pending;
};

void link_send(struct link *link, struct link_frame frame, const void *payload)
{
    buffer_add(&link->outgoing, &frame, sizeof frame);
    buffer_add(&link->outgoing, payload, frame.length);
}

static void tell(struct link *link, const struct link_stream *stream, enum link_type type,
                 uint32_t value)
{
    link_send(link, (struct link_frame){.type = type, .stream = stream->id, .value = value}, NULL);
}

void link_add_stream(struct link *link, uint32_t id, int source, int sink)
{
    struct link_stream *stream = allocate(sizeof *stream);
    /* The caller's stdio is shared with other programs, so it has to stay blocking. */
    bool blocks = sink >= 0 && !(fcntl(sink, F_GETFL) & O_NONBLOCK);
    *stream = (struct link_stream){
        .next = link->streams,
        .id = id,
        .source = source,
        .sink = sink,
        .sink_chunk = blocks ? PIPE_BUF : WINDOW,
        .credit = WINDOW,
    };
    link->streams = stream;
}

bool link_has_streams(const struct link *link, uint32_t limit)
{
    for (const struct link_stream *stream = link->streams; stream; stream = stream->next) {
        if (stream->id < limit && (stream->source >= 0 || stream->sink >= 0))
            return true;
    }
    return false;
}

static void close_sink(struct link_stream *stream)
{
    if (stream->sink < 0)
        return;
    if (stream->id >= LINK_FIRST_CONNECTION)
        shutdown(stream->sink, SHUT_WR);
    close(stream->sink);
    stream->sink = -1;
    stream->pending.length = 0;
}

void link_close_sinks(struct link *link)
{
    for (struct link_stream *stream = link->streams; stream; stream = stream->next)
        close_sink(stream);
}

void link_close_sources(struct link *link)
{
    for (struct link_stream *stream = link->streams; stream; stream = stream->next)
        close_fd(&stream->source);
}

static void read_source(struct link *link, struct link_stream *stream)
{
    char bytes[CHUNK];
    ssize_t length = read(stream->source, bytes, stream->credit < CHUNK ? stream->credit : CHUNK);
    if (length > 0) {
        struct link_frame frame = {.type = LINK_DATA, .stream = stream->id, .length = length};
        link_send(link, frame, bytes);
        stream->credit -= length;
    } else if (length == 0 || errno != EAGAIN || link->draining) {
        close_fd(&stream->source);
        tell(link, stream, LINK_END, 0);
    }
}

static void write_sink(struct link *link, struct link_stream *stream)
{
    size_t length = stream->pending.length;
    ssize_t written = write(stream->sink, stream->pending.data,
                            length < stream->sink_chunk ? length : stream->sink_chunk);
    if (written < 0) {
        if (errno != EAGAIN) {
            close_sink(stream);
            tell(link, stream, LINK_REFUSE, 0);
        }
        return;
    }
    buffer_consume(&stream->pending, written);
    stream->delivered += written;
    if (stream->delivered >= CHUNK) {
        tell(link, stream, LINK_CREDIT, stream->delivered);
        stream->delivered = 0;
    }
}

static void dispatch(struct link *link, const struct link_frame *frame, const void *payload)
{
    if (frame->type >= LINK_HELLO) {
        link->on_message(link->owner, frame, payload);
        return;
    }
    struct link_stream *stream = link->streams;
    while (stream && stream->id != frame->stream)
        stream = stream->next;
    if (!stream)
        return;
    if (frame->type == LINK_DATA && stream->sink >= 0)
        buffer_add(&stream->pending, payload, frame->length);
    else if (frame->type == LINK_END)
        stream->ended = true;
    else if (frame->type == LINK_CREDIT)
        stream->credit += frame->value;
    else if (frame->type == LINK_REFUSE)
        close_fd(&stream->source);
}

static void receive(struct link *link)
{
    char bytes[CHUNK];
    ssize_t length = read(link->fd, bytes, sizeof bytes);
    if (length <= 0) {
        link->broken = length == 0 || errno != EAGAIN;
        return;
    }
    buffer_add(&link->incoming, bytes, length);

    struct link_frame frame;
    while (link->incoming.length >= sizeof frame) {
        memcpy(&frame, link->incoming.data, sizeof frame);
        if (link->incoming.length - sizeof frame < frame.length)
            break;
        dispatch(link, &frame, link->incoming.data + sizeof frame);
        buffer_consume(&link->incoming, sizeof frame + frame.length);
    }
}

static void transmit(struct link *link)
{
    if (link->outgoing.length == 0)
        return;
    ssize_t written = write(link->fd, link->outgoing.data, link->outgoing.length);
    if (written > 0)
        buffer_consume(&link->outgoing, written);
}

static void drop_finished_streams(struct link *link)
{
    for (struct link_stream **place = &link->streams; *place;) {
        struct link_stream *stream = *place;
        if (stream->ended && stream->pending.length == 0)
            close_sink(stream);
        if (stream->source >= 0 || stream->sink >= 0) {
            place = &stream->next;
            continue;
        }
        *place = stream->next;
        buffer_free(&stream->pending);
        free(stream);
    }
}

bool link_step(struct link *link, struct pollfd *others, size_t other_count, int timeout_ms)
{
    size_t count = other_count + 1;
    for (struct link_stream *stream = link->streams; stream; stream = stream->next)
        count += 2;
    struct pollfd *fds = allocate(count * sizeof *fds);
    struct pollfd *own = fds + other_count, *next = own + 1;
    for (size_t i = 0; i < other_count; i++)
        fds[i] = others[i];
    *own = (struct pollfd){link->fd, link->outgoing.length ? POLLIN | POLLOUT : POLLIN, 0};

    bool must_read = false;
    for (struct link_stream *stream = link->streams; stream; stream = stream->next) {
        *next++ = (struct pollfd){stream->credit ? stream->source : -1, POLLIN, 0};
        *next++ = (struct pollfd){stream->pending.length ? stream->sink : -1, POLLOUT, 0};
        must_read |= link->draining && stream->credit && stream->source >= 0;
    }
    int ready = poll(fds, count, must_read ? 0 : timeout_ms);
    for (size_t i = 0; i < other_count; i++)
        others[i].revents = fds[i].revents;

    next = own + 1;
    for (struct link_stream *stream = link->streams; stream; stream = stream->next, next += 2) {
        if (next[0].revents || (link->draining && next[0].fd >= 0))
            read_source(link, stream);
        if (next[1].revents)
            write_sink(link, stream);
    }
    if (own->revents & ~POLLOUT)
        receive(link);
    free(fds);
    transmit(link);
    drop_finished_streams(link);
    return ready != 0 || must_read;
}

void link_close(struct link *link)
{
    link_close_sources(link);
    link_close_sinks(link);
    drop_finished_streams(link);
    buffer_free(&link->incoming);
    buffer_free(&link->outgoing);
    close(link->fd);
}
