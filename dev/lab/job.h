/* What the caller asks the lab's init to run. */
#ifndef DEV_LAB_JOB_H
#define DEV_LAB_JOB_H

#include <stdint.h>
#include <sys/ioctl.h>
#include <time.h>

#define LAB_SCRATCH_DIR "/dev/scratch"

enum {
    LAB_FAILED = 125,
    LAB_CANNOT_RUN = 126,
    LAB_NOT_FOUND = 127,
    LAB_SIGNALLED = 128
};

enum lab_stdio {
    LAB_PIPE,
    LAB_TERMINAL,
    LAB_SAME_AS_STDOUT, /* for stderr, so that the two stay in order */
};

/*
 * Followed by group_count uint32_t, then by strings that each end in NUL: the directory, the
 * arguments and the environment. A job with no arguments makes the lab a kept one.
 */
struct lab_job {
    struct timespec now;
    uint8_t seed[32];
    struct winsize window;
    uint32_t stdio[3]; /* enum lab_stdio */
    uint32_t uid, gid, kvm_gid, umask;
    uint32_t group_count, argument_count, variable_count;
};

#endif
