/* Finds what has changed on the host, and tells the guest. */
#ifndef SHARE_CHANGES_H
#define SHARE_CHANGES_H

#include "share/server.h"

enum cause {
    /* Each event counts, since two writes within one tick of the clock leave the same stamp. */
    CAUSED_BY_HOST,
    /* Just after a change of the guest's own, only a stamp that differs counts. */
    CAUSED_BY_GUEST,
};

/* Never blocks. */
void changes_read_events(struct server *server, enum cause cause);

/* Compares every node with the host, as after a restore. */
void changes_scan_all(struct server *server);

/* Polls what has no watch and refreshes an overlay, if it is time. Returns when it next is. */
deadline_t changes_run_timers(struct server *server);

#endif
