/* A child that runs a program, and init's ends of its streams. */
#ifndef GUEST_INIT_PROGRAM_H
#define GUEST_INIT_PROGRAM_H

#include "guest-init/child.h"
#include "guest-init/launch.h"
#include "wire/guest.h"

#define PROGRAM_OUTPUTS 2

struct program {
    struct child child;
    struct source report; /* closed once it is known whether the program started */
    struct launch_failure *failure;
    struct source input;
    struct source outputs[PROGRAM_OUTPUTS];
    size_t owed[PROGRAM_OUTPUTS]; /* see program_mark_output */
    bool terminal;
};

struct program_options {
    const struct guest_frame *request;
    const char *const *argv; /* NULL for the request's */
    const int *extra_fds;    /* become 3 and up */
    size_t extra_count;
    enum oom_victim victim;
};

/* On failure errno is set, and nothing needs closing. */
bool program_start(struct program *program, const struct program_options *options,
                   struct owner owner);

/* Whether it has started, or else has left a `failure`. */
bool program_settled(struct program *program);

/*
 * Notes how much output waits now. Reading just that much loses nothing that a program wrote
 * before it ended, yet does not wait for its children, which may hold the pipes for ever.
 */
void program_mark_output(struct program *program);
bool program_owes_output(const struct program *program);

/*
 * Reads one GUEST_STDOUT or GUEST_STDERR frame: owed output, or unless `only_owed` any that is
 * ready. It is good until the next call, and has room for a header before its data.
 */
bool program_read(struct program *program, bool only_owed, struct guest_frame *output);
void program_want_output(struct program *program, bool wanted);

bool program_resize(const struct program *program, const struct guest_frame *request);

/* What its children write later is thrown away, so that they neither block nor die of it. */
void program_close(struct program *program);

#endif
