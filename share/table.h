/* Carries the nodes over to another server, by way of the guest's memory. */
#ifndef SHARE_TABLE_H
#define SHARE_TABLE_H

#include "share/server.h"

/* Sends a page if it has changed since it was last sent. */
void table_save_page(struct server *server, uint64_t index);

/*
 * False for nonsense. A forged page can do no harm: it names files as a lookup would, and each is
 * still opened from the root of the share.
 */
bool table_load_page(struct server *server, const uint8_t *data, size_t length);

/* After the last page. */
bool table_finish(struct server *server);

#endif
