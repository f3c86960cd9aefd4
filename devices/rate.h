/* Holds a device to a number of bytes a second. */
#ifndef DEVICES_RATE_H
#define DEVICES_RATE_H

#include "devices/device.h"

/* How far a device may run ahead of its rate. */
#define RATE_BURST_NS (100 * NS_PER_MS)

struct rate {
    uint64_t bytes_per_second; /* 0 for no limit */
    int64_t paid_until_ns;
};

/* When it does not, the device is served again once it does. */
static inline bool rate_allows(const struct rate *rate, struct device *device)
{
    deadline_t allowed_at = rate->paid_until_ns - RATE_BURST_NS;
    if (rate->bytes_per_second == 0 || allowed_at <= clock_now_ns())
        return true;
    device_kick_at(device, allowed_at);
    return false;
}

static inline void rate_charge(struct rate *rate, uint32_t bytes)
{
    if (rate->bytes_per_second == 0)
        return;
    int64_t now = clock_now_ns();
    rate->paid_until_ns = MAX(rate->paid_until_ns, now) +
                          (int64_t)((uint64_t)bytes * NS_PER_SECOND / rate->bytes_per_second);
}

#endif
