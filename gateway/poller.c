#include "gateway/poller.h"

#include "base/buffer.h"
#include "base/util.h"

static struct buffer slots;
static deadline_t earliest;
static int64_t now;

void poller_begin(void)
{
    buffer_consume(&slots, slots.length);
    earliest = DEADLINE_NEVER;
}

int poller_add(int fd, short events)
{
    if (fd < 0 || events == 0)
        return POLLER_NO_SLOT;
    struct pollfd slot = {.fd = fd, .events = events};
    buffer_add(&slots, &slot, sizeof slot);
    return slots.length / sizeof slot;
}

void poller_wake_by(deadline_t deadline)
{
    earliest = MIN(earliest, deadline);
}

void poller_wait(void)
{
    poll((struct pollfd *)slots.data, slots.length / sizeof(struct pollfd),
         deadline_left_ms(earliest));
    now = clock_now_ns();
}

short poller_result(int slot)
{
    return slot == POLLER_NO_SLOT ? 0 : ((struct pollfd *)slots.data)[slot - 1].revents;
}

int64_t poller_now(void)
{
    return now;
}
