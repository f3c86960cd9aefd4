#include "base/clock.h"

#include <limits.h>
#include <time.h>

int64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

double clock_now_ms(void)
{
    return (double)clock_now_ns() / NS_PER_MS;
}

deadline_t deadline_after_ms(int64_t timeout_ms)
{
    if (timeout_ms < 0)
        return DEADLINE_NEVER;
    int64_t now = clock_now_ns();
    if (timeout_ms >= (DEADLINE_NEVER - now) / NS_PER_MS)
        return DEADLINE_NEVER;
    return now + timeout_ms * NS_PER_MS;
}

deadline_t deadline_from_option(uint64_t timeout_ms, int64_t default_ms)
{
    if (timeout_ms > INT64_MAX)
        return DEADLINE_NEVER;
    return deadline_after_ms(timeout_ms ? (int64_t)timeout_ms : default_ms);
}

int deadline_left_ms(deadline_t deadline)
{
    if (deadline == DEADLINE_NEVER)
        return -1;
    int64_t left_ns = deadline - clock_now_ns();
    if (left_ns <= 0)
        return 0;
    int64_t left_ms = (left_ns - 1) / NS_PER_MS + 1;
    return left_ms > INT_MAX ? INT_MAX : (int)left_ms;
}
