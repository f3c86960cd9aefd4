/* Carries a snapshot's learned profile to a new monitor, and the next one back to the store. */
#include <poll.h>

#include "base/io.h"
#include "lib/sandbox/sandbox.h"
#include "lib/store/learned_profile.h"

/* It holds up a kill, so a monitor that is stuck must not be waited for. */
#define RECORD_TIMEOUT_MS 2000

bool sandbox_begin_learning(thaw_sandbox *sandbox, struct snapshot *base)
{
    bool learns = profile_is_due(base);
    snapshot_release(atomic_exchange(&sandbox->learns_for, learns ? snapshot_retain(base) : NULL));
    return learns;
}

void sandbox_send_profile(thaw_sandbox *sandbox, const struct snapshot *base)
{
    AUTO_CLOSE int fd = profile_open(base);
    if (fd >= 0)
        monitor_send(&sandbox->monitor, &(struct monitor_request){.type = REQUEST_USE_PROFILE}, &fd,
                     1, NULL);
}

static bool can_be_asked(struct monitor *monitor)
{
    return monitor_check(monitor, NULL) == THAW_OK &&
           io_wait(monitor->helper.control, POLLOUT, clock_now_ns());
}

void sandbox_finish_learning(thaw_sandbox *sandbox)
{
    AUTO_RELEASE struct snapshot *snapshot = atomic_exchange(&sandbox->learns_for, NULL);
    AUTO_CLOSE int stream = -1;
    struct monitor_request request = {.type = REQUEST_RECORD_PROFILE};
    /* One that was never used has nothing to tell, and another clone may have been quicker. */
    if (!snapshot || !sandbox->has_woken || !profile_is_due(snapshot) ||
        !can_be_asked(&sandbox->monitor) ||
        monitor_send_stream(&sandbox->monitor, &request, NULL, &stream, NULL) != THAW_OK)
        return;

    uint32_t length;
    deadline_t deadline = deadline_after_ms(RECORD_TIMEOUT_MS);
    if (!io_receive_all(stream, &length, sizeof length, deadline) || length == 0 ||
        length > LEARNED_PROFILE_SIZE_MAX)
        return;
    AUTO_FREE uint8_t *profile = malloc(length);
    if (profile && io_receive_all(stream, profile, length, deadline))
        profile_replace(snapshot, profile, length);
}
