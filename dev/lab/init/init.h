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
/* The rest: randomness and the caller's files, with `user_space`, if any, as /usr. */
void system_adopt(const struct lab_job *job, const char *user_space);
/* A resumed machine is far behind, and a kept one drifts. */
void system_set_clock(const struct lab_job *job);

/* Starts the command, with its stdio as streams of `link`. */
void command_start(struct command *command, struct link *link);

/* session.c. The first is for a link that is its own owner. */
void session_obey(void *owner, const struct link_frame *frame, const void *payload);
bool session_has_command(void);
/* Returns after the command, or its caller. If it `is_alone`, nothing in the lab outlasts it. */
void session_serve(struct link *caller, int children, bool is_alone);
/* A descriptor for the next function, which says whether a child has ended in this step. */
int watch_children(void);
bool step_until_child_ends(struct link *link, int children);

/* kept.c */
void kept_start_session(struct link *keeper, uint32_t stream, bool is_alone);
void kept_reap(struct link *keeper);

#endif
