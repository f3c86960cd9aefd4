/* The caller's side of the lab, in parts. */
#ifndef DEV_LAB_CALLER_H
#define DEV_LAB_CALLER_H

#include <sys/types.h>

#include "dev/lab/job.h"
#include "dev/lab/lab.h"
#include "dev/lab/link.h"

#define LAB_STOPPED_EARLY "the emulated machine stopped before the command had ended"

struct lab_machine {
    pid_t pid;
    int lifeline; /* the machine ends when this closes */
    int log;      /* its console, and QEMU's complaints */
};

int32_t lab_machine_start(struct lab_machine *machine, const char *support,
                          const struct lab_options *options, int *link, thaw_error *error);
/* If it `ended_early`, this fails with the reason, unless the machine has printed that itself. */
int32_t lab_machine_stop(struct lab_machine *machine, bool ended_early, thaw_error *error);

/* Completes `job`, whose stdio is filled in, and sends it. */
void lab_send_job(struct link *link, struct lab_job *job, const struct lab_options *options,
                  const char *directory, char *const argv[]);

/* Returns a listener on the host's loopback, or -1. */
int lab_listen(uint16_t port);
/* Takes a connection from such a listener, and leads it to `port` in the lab as `stream`. */
void lab_forward(struct link *link, int listener, uint16_t port, uint32_t stream);

#endif
