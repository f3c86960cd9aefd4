/* Prints the rate in kHz of the counter that QEMU's emulator uses as an x86 TSC. */
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    NS_PER_S = 1000000000,
    KHZ_PER_GHZ = 1000000,
    TRIES = 100,
    SPAN_US = 200000
};

struct reading {
    uint64_t ticks, nanoseconds;
};

static uint64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

static uint64_t ticks(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return nanoseconds();
#endif
}

/* The closest of many pairs, since a busy host may run something else in the midst of one. */
static struct reading read_both(void)
{
    struct reading best = {0};
    uint64_t best_gap = UINT64_MAX;
    for (int i = 0; i < TRIES; i++) {
        struct reading reading;
        reading.ticks = ticks();
        reading.nanoseconds = nanoseconds();
        uint64_t gap = ticks() - reading.ticks;
        if (gap < best_gap) {
            best_gap = gap;
            best = reading;
        }
    }
    return best;
}

int main(void)
{
    struct reading first = read_both();
    usleep(SPAN_US);
    struct reading last = read_both();
    double ghz =
        (double)(last.ticks - first.ticks) / (double)(last.nanoseconds - first.nanoseconds);
    printf("%.0f\n", ghz * KHZ_PER_GHZ);
    return 0;
}
