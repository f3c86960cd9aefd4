/* Monotonic time and deadlines. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>

#define NS_PER_MS 1000000LL
#define NS_PER_SECOND 1000000000LL
#define MS_PER_SECOND 1000LL

/* A moment on the monotonic clock, in nanoseconds. */
typedef int64_t deadline_t;
#define DEADLINE_NEVER INT64_MAX

int64_t clock_now_ns(void);
double clock_now_ms(void);

/* A negative timeout never passes. */
deadline_t deadline_after_ms(int64_t timeout_ms);

/* For options structs, where 0 stands for `default_ms`. */
deadline_t deadline_from_option(uint64_t timeout_ms, int64_t default_ms);

/* What is left, rounded up, as poll takes it: -1 for a deadline that never passes. */
int deadline_left_ms(deadline_t deadline);

#endif
