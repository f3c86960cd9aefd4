/* One Python process that runs thaw_worker/, and init's link to it. */
#ifndef GUEST_INIT_PYTHON_H
#define GUEST_INIT_PYTHON_H

#include "guest-init/program.h"

struct python {
    struct program program;
    struct source link;
    struct buffer input;
    struct buffer output;
    struct guest_frame held; /* waits behind the output that was written before it */
    struct buffer launch_key;
    uint64_t life;
    uint32_t cells;
    bool broken; /* the link is of no more use, and the process is being killed */
    bool was_prepared;
    bool parked; /* frozen until its first cell, so that no restore wakes it */
};

/* Call it before the root is switched, which hides the file. */
bool python_find_worker(const char *path);

/* Says that this guest is a new clone, so each interpreter reseeds before its next cell. */
void python_note_clone(void);

/* NULL, with errno set, if no process could be made. */
struct python *python_start(const struct guest_frame *cell, struct owner owner);

/* False if `cell` has another user, or if the process is unused and has another search path. */
bool python_suits(const struct python *python, const struct guest_frame *cell);

void python_run(struct python *python, const struct guest_frame *cell);

/* Gives the worker's frames and its output in order. Each is good until the next call. */
bool python_read(struct python *python, struct guest_frame *frame);
void python_want_frames(struct python *python, bool wanted);

/* Whether it has died, and all that it said has been read. */
bool python_finished(const struct python *python);

/* What it has started is killed too, unless it has died already. */
void python_free(struct python *python);

#endif
