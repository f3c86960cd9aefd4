/* The lab: an emulated machine with a real KVM, for hosts that have none. See docs/lab.md. */
#ifndef DEV_LAB_LAB_H
#define DEV_LAB_LAB_H

#include <stdbool.h>
#include <stdint.h>

enum {
    LAB_MAX_FORWARDS = 32
};

enum lab_clock {
    LAB_CLOCK_WALL,
    LAB_CLOCK_INSTRUCTIONS, /* a nanosecond for each, and idle time as on the wall clock */
};

/* Tells a command in the lab the name of its clock. */
#define LAB_CLOCK_VARIABLE "THAW_LAB_CLOCK"

const char *lab_clock_name(enum lab_clock clock);
bool lab_clock_from_name(const char *name, enum lab_clock *clock);

/* All zeroes is the default lab. */
struct lab_options {
    const char *arch;      /* "amd64" or "arm64"; NULL for this program's own */
    const char *kernel;    /* a series of Linux, such as "6.1"; NULL for the usual one */
    uint32_t cpus;         /* 0 for one */
    uint64_t memory_bytes; /* 0 for the default; the host pays only for what is touched */
    enum lab_clock clock;
    bool network;     /* add a user-mode network card */
    bool switch_user; /* run as `user` instead of as the caller */
    uint32_t user;
    /* Each of these TCP ports on the host's loopback leads to the same one in the lab. */
    uint16_t forwards[LAB_MAX_FORWARDS];
    uint32_t forward_count;
};

/*
 * Runs argv in a new lab, with the caller's files, directory, environment and stdio, and passes
 * signals on to it. Returns its exit status: 128+N for a signal, 126 or 127 if it cannot be run,
 * and 125, after a line on stderr, if the lab itself fails. It leaves those signals blocked, so
 * the caller should exit next.
 */
int lab_run(const struct lab_options *options, char *const argv[]);

/* `thaw lab`. argv[0] is "lab". Returns the exit status. */
int lab_main(int argc, char **argv);

#endif
