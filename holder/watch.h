/* The holder's main thread: it keeps the timers, and mends what has died. */
#ifndef HOLDER_WATCH_H
#define HOLDER_WATCH_H

#include <stdnoreturn.h>

#include "holder/held.h"

/* `signals` is a signalfd for those that stop the sandbox. */
noreturn void watch_until_stopped(struct held *held, int signals);

#endif
