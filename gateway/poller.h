/*
 * One pass of the loop: every part says what it waits for, all wait together, and every part then
 * does what it can. That is how libslirp and c-ares want to be driven.
 */
#ifndef GATEWAY_POLLER_H
#define GATEWAY_POLLER_H

#include <poll.h>

#include "base/clock.h"

/* What a descriptor has that was not added in this pass. */
#define POLLER_NO_SLOT 0

void poller_begin(void);
int poller_add(int fd, short events);
void poller_wake_by(deadline_t deadline);
void poller_wait(void);
short poller_result(int slot);

/* When the last wait ended. */
int64_t poller_now(void);

#endif
