/*
 * Serves one folder or file of the host to a guest, whose every message may be hostile.
 *
 * The guest caches names, attributes and data for as long as it likes, and is told what changes.
 * It never opens a file here: each request finds its file anew, from the root of the share.
 */
#ifndef SHARE_SERVER_H
#define SHARE_SERVER_H

#include "base/buffer.h"
#include "share/nodes.h"

struct server {
    int root; /* a directory, or the single file */
    bool is_single_file;
    bool is_writable;
    bool is_passthrough; /* files have their own owners and setuid bits */
    bool has_own_root;   /* no path leads out of the share, whatever link it follows */
    uint64_t root_device;

    enum {
        AWAITING_HELLO,
        AWAITING_TABLE,
        SERVING
    } phase;
    struct share_hello guest;
    struct nodes nodes;

    deadline_t next_poll;
    deadline_t next_refresh;

    struct buffer notices; /* go out ahead of the reply */
    struct buffer reply;
};

/*
 * Whether a node stands for whatever has its name, and not for one inode. A bind mount cannot look
 * its file up again, and overlayfs fails on a name that has come to mean another node.
 */
static inline bool server_follows_names(const struct server *server)
{
    return server->is_single_file || server->guest.overlay_since_ns;
}

/* Takes `root`. Close the server also after a failure, which sets errno. */
bool server_init(struct server *server, int root, bool is_writable);
void server_close(struct server *server);

/* Serves the whole messages in `input`, and sends the answers. False if the stream must end. */
bool server_take(struct server *server, struct buffer *input, int stream);
bool server_flush(struct server *server, int stream);

#endif
