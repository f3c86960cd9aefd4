/* The caller's side of the lab, in parts. */
#ifndef DEV_LAB_CALLER_H
#define DEV_LAB_CALLER_H

#include <sys/types.h>

#include "dev/lab/job.h"
#include "dev/lab/lab.h"
#include "dev/lab/link.h"

#ifdef __aarch64__
#define LAB_OWN_ARCH "arm64"
#else
#define LAB_OWN_ARCH "amd64"
#endif

struct lab_machine {
    pid_t pid;
    int lifeline; /* the machine ends when this closes */
    int log;      /* its console, and QEMU's complaints */
};

/* Prints one line on stderr, and returns LAB_FAILED. */
int lab_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Returns the link's descriptor, or -1 after saying why. */
int lab_machine_start(struct lab_machine *machine, const struct lab_options *options);
/* If it `ended_early`, says why. */
void lab_machine_stop(struct lab_machine *machine, bool ended_early);

/* Completes `job`, whose stdio is filled in, and sends it. */
void lab_send_job(struct link *link, struct lab_job *job, const struct lab_options *options,
                  const char *directory, char *const argv[]);

#endif
