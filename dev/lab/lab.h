/* The lab: an emulated machine with a real KVM, for hosts that have none. See docs/lab.md. */
#ifndef DEV_LAB_LAB_H
#define DEV_LAB_LAB_H

#include <stdbool.h>

#include "base/error.h"

#ifdef __aarch64__
#define LAB_OWN_ARCH "arm64"
#else
#define LAB_OWN_ARCH "amd64"
#endif

#define LAB_MAX_FORWARDS 32
#define LAB_DEFAULT_MEMORY (4ULL << 30)

/* Tells a command in the lab the name of its clock. */
#define LAB_CLOCK_VARIABLE "THAW_LAB_CLOCK"
#define LAB_CLOCK_WALL "wall"

enum lab_tenancy {
    LAB_PRIVATE, /* it ends with its one command */
    LAB_REUSED,  /* it is kept for the next command, and takes one at a time */
    LAB_SHARED,  /* it takes any number at once, and what they leave running keeps it alive */
};

/* All zeroes is the default lab. */
struct lab_options {
    const char *arch;      /* "amd64" or "arm64"; NULL for this program's own */
    const char *kernel;    /* a series of Linux, such as "6.1"; NULL for the usual one */
    const char *clock;     /* "instructions" to count a nanosecond for each; NULL for "wall" */
    uint32_t cpus;         /* 0 for one */
    uint64_t memory_bytes; /* 0 for the default; the host pays only for what is touched */
    bool network;          /* add a user-mode network card */
    bool switch_user;      /* run as `user` instead of as the caller */
    uint32_t user;
    /* Each of these TCP ports on the host's loopback leads to the same one in the lab. */
    const uint16_t *forwards;
    uint32_t forward_count;
    /* A kept lab belongs to a store. Of the choices above, it takes memory, network and ports. */
    enum lab_tenancy tenancy;
    const char *store;
    uint64_t keep_ms; /* how long it outlasts the last process in it */
};

/* Whether this user seems to have a shared lab for the store. */
bool lab_is_shared(const char *store);

/*
 * Runs argv in a lab, with the caller's files, directory, environment and stdio, and passes
 * signals on to it. Gives its exit status: 128+N for a signal, and 126 or 127 if it cannot be run.
 * It leaves those signals blocked, so the caller should exit next.
 */
int32_t lab_run(const struct lab_options *options, char *const argv[], int *status,
                thaw_error *error);

#endif
