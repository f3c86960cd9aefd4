/*
 * The probe guest: a bare-metal program that answers over vsock. It spends its time in user mode,
 * so it runs at full speed on a software KVM too, where snapshots can then be tested and timed.
 */
#ifndef WIRE_PROBE_H
#define WIRE_PROBE_H

#include <stdint.h>

#define PROBE_PORT 1024      /* takes requests, and answers each */
#define PROBE_ECHO_PORT 1025 /* sends back what it gets, and closes after the end of that */
#define PROBE_CONNECTIONS 64

/* Pages are counted from 16 MiB into memory, and reach to 7 GiB. */
#define PROBE_PAGE_SIZE 4096

enum probe_operation {
    /* Adds 1 to the counter, and stores that in `amount` pages from `start`. Answers their old sum.
     */
    PROBE_WRITE = 1,
    PROBE_READ, /* answers the sum */
    /* Answers how often the timer has fired. With an `amount` of cycles, starts it. */
    PROBE_TICKS,
    PROBE_CHATTER, /* prints the letters a to z on the console, over and over */
    PROBE_CALL,    /* connects to the host's port `start`, and takes requests there too */
    PROBE_POKE,    /* writes `amount` at the offset `start` from the first device's registers */
    PROBE_SPIN,    /* these two do not answer */
    PROBE_CRASH,
    PROBE_CYCLES, /* answers the CPU's cycle counter */
};

struct probe_request {
    uint64_t operation;
    uint64_t start;
    uint64_t amount;
};

struct probe_reply {
    uint64_t counter;
    uint64_t value;
};

#endif
