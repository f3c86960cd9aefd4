/* Reports the guest's processes and files for the behaviour log, while its connection lasts. */
#ifndef GUEST_INIT_REPORTER_H
#define GUEST_INIT_REPORTER_H

#include "guest-init/client.h"

/* Also works while user code is frozen, and misses nothing that happens after it returns. */
request_handler reporter_start;

#endif
