/* Signals as events, for the time in which a guest is at work on the caller's behalf. */
#ifndef TOOLS_COMMON_SIGNALS_H
#define TOOLS_COMMON_SIGNALS_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>

#include "thaw.h"

/* From now on signals only interrupt system calls, and queue up for next_signal. */
int32_t catch_signals(thaw_error *error);

/* The next one, or 0. */
int next_signal(void);

/*
 * The signal for which the caller should wait no longer, or 0: a SIGTERM or SIGHUP of some seconds
 * ago, or the third Ctrl-C in quick succession.
 */
int insistent_signal(void);

/* Whether a Ctrl-C, a SIGTERM or a SIGHUP has come. */
bool stop_was_requested(void);

/* Shortens a wait for the guest, so that all of them end some seconds after an insistent signal. */
int64_t limit_by_signals(int64_t timeout_ms);

/*
 * For a save, which attends to no signal: once `delay_ms` have passed, an insistent one ends the
 * program. THAW_FOREVER takes that back.
 */
void exit_if_insisted_after(int64_t delay_ms);

/* Polls the `count` descriptors, at most three, and returns early for a signal. */
void poll_or_signal(struct pollfd *fds, size_t count, int64_t timeout_ms);

#endif
