/* PID 1 of the lab, in parts. */
#ifndef DEV_LAB_INIT_INIT_H
#define DEV_LAB_INIT_INIT_H

#include <sys/types.h>

#include "dev/lab/job.h"
#include "dev/lab/link.h"

struct command {
    const struct lab_job *job;
    const gid_t *groups;
    const char *directory;
    char **argv, **variables;
    pid_t pid;
    int terminal; /* the master side, or -1 */
};

/* Returns `result`. If it is negative, ends the lab with `what` and errno on the console. */
int must(long result, const char *what);

/* What is the same for every caller, and so is part of the saved machine. */
void system_boot(void);
/* The rest: the clock, randomness and the caller's files, with `user_space`, if any, as /usr. */
void system_adopt(const struct lab_job *job, const char *user_space);

/* Starts the command, with its stdio as streams of `link`. */
void command_start(struct command *command, struct link *link);

#endif
