#include "lib/guest/grace_period.h"

#include "base/util.h"

/* More than the pipes and sockets between a command and the library can hold. */
#define LATE_BYTES_MAX (16 * MIB)
/* Between two calls, a frame may have waited for the caller and not the caller for the frame. */
#define UNWATCHED_CHARGE_MAX_NS (250 * NS_PER_MS)

void grace_start(struct grace_period *grace, uint64_t timeout_ms, int64_t grace_ms)
{
    *grace = (struct grace_period){
        .due = deadline_from_option(timeout_ms, THAW_FOREVER),
        .patience_ns = grace_ms * NS_PER_MS,
    };
}

deadline_t grace_deadline(const struct grace_period *grace)
{
    int64_t from = MAX(grace->due, grace->waiting_since ?: clock_now_ns());
    return from > DEADLINE_NEVER - grace->patience_ns ? DEADLINE_NEVER : from + grace->patience_ns;
}

static void charge(struct grace_period *grace, int64_t called_at, const struct guest_frame *frame)
{
    int64_t now = clock_now_ns();
    if (now > grace->due) {
        int64_t from = MAX(grace->waiting_since, called_at - UNWATCHED_CHARGE_MAX_NS);
        grace->patience_ns -= MIN(now - MAX(from, grace->due), grace->patience_ns);
        grace->bytes += GUEST_HEADER_SIZE + frame->length;
    }
    grace->waiting_since = 0;
}

int32_t grace_read(struct grace_period *grace, struct channel *channel, deadline_t deadline,
                   struct guest_frame *frame, thaw_error *error)
{
    if (grace->due == DEADLINE_NEVER)
        return channel_read(channel, deadline, frame, error);
    if (grace->bytes > LATE_BYTES_MAX) {
        grace->exhausted = true;
        return fail(error, THAW_E_TIMEOUT, "the guest went on past its timeout");
    }
    int64_t called_at = clock_now_ns();
    if (!grace->waiting_since)
        grace->waiting_since = called_at;
    deadline_t last = grace_deadline(grace);
    int32_t status = channel_read(channel, MIN(deadline, last), frame, error);
    if (status == THAW_OK)
        charge(grace, called_at, frame);
    grace->exhausted = status == THAW_E_TIMEOUT && clock_now_ns() >= last;
    return status;
}

int64_t grace_poll_ms(const struct grace_period *grace)
{
    return deadline_left_ms(grace_deadline(grace));
}
