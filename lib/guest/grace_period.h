/*
 * Holds a guest to a timeout that it should enforce itself. Once that has passed, the guest gets a
 * little more of the reader's waiting and a bounded number of bytes. So a slow reader loses no
 * output, while neither silence, a trickle nor a flood goes on for ever.
 */
#ifndef LIB_GUEST_GRACE_PERIOD_H
#define LIB_GUEST_GRACE_PERIOD_H

#include "lib/guest/channel.h"

struct grace_period {
    deadline_t due;
    int64_t patience_ns;
    int64_t waiting_since; /* 0 unless the last read found nothing */
    uint64_t bytes;
    bool exhausted;
};

/* A timeout of 0 never passes. */
void grace_start(struct grace_period *grace, uint64_t timeout_ms, int64_t grace_ms);

/* As channel_read. When the guest's time is up, it fails and sets `exhausted`. */
int32_t grace_read(struct grace_period *grace, struct channel *channel, deadline_t deadline,
                   struct guest_frame *frame, thaw_error *error);

/* When the guest's time is up, if nothing more arrives. */
deadline_t grace_deadline(const struct grace_period *grace);

/* How long a caller may poll before it reads again, or THAW_FOREVER. */
int64_t grace_poll_ms(const struct grace_period *grace);

#endif
