/* How often a monitor's guest has stopped, and why. The peers' helper links this too. */
#ifndef DEV_BENCH_COUNTS_H
#define DEV_BENCH_COUNTS_H

#include <sys/types.h>

/* Since the process began. Each is negative if the host does not tell. */
struct counts {
    double exits;  /* KVM has these in debugfs, which only root can read */
    double faults; /* in the host's page tables, whoever touched the page */
};

struct counts counts_of(pid_t monitor);

#endif
