/* One running thaw-share. */
#ifndef LIB_SHARE_SERVER_H
#define LIB_SHARE_SERVER_H

#include "lib/host/helper.h"
#include "lib/host/threads.h"

struct share_server;

struct share_server_setup {
    const char *support;
    const char *host_path;
    bool is_writable;
    bool is_passthrough;
    uint32_t required_jail;
    int root; /* from share_open_root. Both stay the caller's. */
    int stream;
};

/*
 * `path` must hold no symbolic link. One that was put there later, perhaps by a guest through
 * another share, would lead to what was never given.
 */
int32_t share_open_root(const char *path, bool is_writable, int *root, bool *is_file,
                        thaw_error *error);

/* Returns once it is in its jail. */
int32_t share_server_start(const struct share_server_setup *setup, struct share_server **server,
                           deadline_t deadline, thaw_error *error);

/* Readable once it has ended. */
int share_server_fd(const struct share_server *server);

enum share_server_state {
    SHARE_SERVER_RUNS,
    SHARE_SERVER_DISMISSED, /* the guest has hung up */
    SHARE_SERVER_DIED,
};

enum share_server_state share_server_state(const struct share_server *server);

/* Also frees it. Takes NULL. */
void share_server_stop(struct share_server *server);

#endif
