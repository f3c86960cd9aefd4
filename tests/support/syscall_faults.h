/* Makes one system call fail, in the test's own thread or in a helper that it has started. */
#pragma once

enum fault_side {
    FAULT_IN_CALLER,
    FAULT_IN_HELPER,
    FAULT_SIDES,
};

struct fault {
    enum fault_side side;
    unsigned position; /* counts that side's calls that can fail, from 1; 0 fails none */
    int number;        /* the errno value */
};

struct fault_report {
    unsigned calls[FAULT_SIDES];
    const char *failed; /* the name of the one that failed, or NULL if its side made too few */
};

/* Runs `work` on a thread whose system calls, and those of its children, can be made to fail. */
void faults_run(void (*work)(void));

/* Only `work` may call these. */
void fault_arm(struct fault fault);
struct fault_report fault_disarm(void);
