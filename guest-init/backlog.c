#include "guest-init/backlog.h"

#include <sys/socket.h>

#include "base/util.h"

/* Drops whole frames from the front, up to `length` bytes. */
static size_t drop(struct backlog *backlog, size_t length)
{
    struct guest_frame rest = {.length = (uint32_t)length, .data = backlog->frames.data};
    struct guest_frame frame;
    while (guest_split(&rest, &frame))
        continue;
    buffer_consume(&backlog->frames, length - rest.length);
    return length - rest.length;
}

static void drop_sent(struct backlog *backlog, size_t length)
{
    size_t count = drop(backlog, MIN(length, backlog->sent));
    backlog->sent -= count;
    backlog->dropped += count;
}

static size_t excess(const struct backlog *backlog)
{
    size_t held = backlog->frames.length;
    return held > BACKLOG_KEPT_MAX ? held - BACKLOG_KEPT_MAX : 0;
}

void backlog_add(struct backlog *backlog, int fd, const struct guest_frame *output)
{
    uint8_t *frame = (uint8_t *)output->data - GUEST_HEADER_SIZE;
    size_t size = GUEST_HEADER_SIZE + output->length;
    guest_header(frame, output->type, output->length);
    ssize_t count = 0;
    if (fd >= 0 && !backlog->keep && !backlog_pending(backlog))
        count = send(fd, frame, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    count = MAX(count, 0);
    buffer_add(&backlog->frames, frame + count, size - (size_t)count);
    if (fd < 0)
        drop(backlog, excess(backlog));
}

bool backlog_send(struct backlog *backlog, int fd)
{
    if (!backlog->keep)
        return guest_flush(fd, &backlog->frames);
    struct buffer unsent = backlog->frames;
    buffer_consume(&unsent, backlog->sent);
    bool sound = guest_flush(fd, &unsent);
    backlog->sent = backlog->frames.length - unsent.length;
    drop_sent(backlog, excess(backlog));
    return sound;
}

void backlog_seen(struct backlog *backlog, uint64_t length)
{
    if (length > backlog->dropped)
        drop_sent(backlog, length - backlog->dropped);
}

void backlog_rewind(struct backlog *backlog)
{
    backlog->sent = 0;
    backlog->dropped = 0;
}
