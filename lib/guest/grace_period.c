#include "lib/guest/grace_period.h"

#include "base/util.h"

/* More than the pipes and sockets between a command and the library can hold. */
#define LATE_BYTES_MAX (16 * MIB)
/* Between two calls, a frame may have waited for the caller and not the caller for the frame. */
#define UNWATCHED_CHARGE_MAX_NS (250 * NS_PER_MS)

void overtime_start(struct overtime *overtime, uint64_t timeout_ms, int64_t grace_ms)
{
    *overtime = (struct overtime){
        .due = deadline_from_option(timeout_ms, THAW_FOREVER),
        .patience_ns = grace_ms * NS_PER_MS,
    };
}

deadline_t overtime_deadline(const struct overtime *overtime)
{
    int64_t from = MAX(overtime->due, overtime->waiting_since ?: clock_now_ns());
    return from > DEADLINE_NEVER - overtime->patience_ns ? DEADLINE_NEVER
                                                         : from + overtime->patience_ns;
}

static void charge(struct overtime *overtime, int64_t called_at, const struct guest_frame *frame)
{
    int64_t now = clock_now_ns();
    if (now > overtime->due) {
        int64_t from = MAX(overtime->waiting_since, called_at - UNWATCHED_CHARGE_MAX_NS);
        overtime->patience_ns -= MIN(now - MAX(from, overtime->due), overtime->patience_ns);
        overtime->bytes += GUEST_HEADER_SIZE + frame->length;
    }
    overtime->waiting_since = 0;
}

int32_t overtime_read(struct overtime *overtime, struct channel *channel, deadline_t deadline,
                      struct guest_frame *frame, thaw_error *error)
{
    if (overtime->due == DEADLINE_NEVER)
        return channel_read(channel, deadline, frame, error);
    if (overtime->bytes > LATE_BYTES_MAX) {
        overtime->exhausted = true;
        return fail(error, THAW_E_TIMEOUT, "the guest went on past its timeout");
    }
    int64_t called_at = clock_now_ns();
    if (!overtime->waiting_since)
        overtime->waiting_since = called_at;
    deadline_t last = overtime_deadline(overtime);
    int32_t status = channel_read(channel, MIN(deadline, last), frame, error);
    if (status == THAW_OK)
        charge(overtime, called_at, frame);
    overtime->exhausted = status == THAW_E_TIMEOUT && clock_now_ns() >= last;
    return status;
}

int64_t overtime_poll_ms(const struct overtime *overtime)
{
    return deadline_left_ms(overtime_deadline(overtime));
}
