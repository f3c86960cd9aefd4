/* What the server tells the guest unasked. */
#ifndef SHARE_NOTICES_H
#define SHARE_NOTICES_H

#include "share/server.h"

/* `code` is a fuse_notify_code or a share_code. */
void notice_add(struct server *server, int code, const void *fixed, size_t fixed_length,
                const void *rest, size_t rest_length);

/* Makes the guest drop a node's attributes and data, or a directory's listing. */
void notice_node_changed(struct server *server, struct node *node);

/* Makes it look the name up again, as it may remember that there was none. */
void notice_name_made(struct server *server, struct node *parent, const char *text);

/* The same for a name that is gone. It is removed from the table too. */
void notice_name_gone(struct server *server, struct name *name);

/* These two do nothing unless the share is an overlay's. */
void notice_version(struct server *server, int code, const struct node *node, uint64_t stamp);
void notice_refresh_by(struct server *server, deadline_t deadline);

#endif
