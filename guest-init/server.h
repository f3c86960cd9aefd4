/* Takes the library's connections, and hands each request to the code that serves it. */
#ifndef GUEST_INIT_SERVER_H
#define GUEST_INIT_SERVER_H

#include <stdnoreturn.h>

#include "guest-init/client.h"

struct server_options {
    /* Non-blocking, listening sockets. */
    int control;
    int requests;
    /* What touches the whole machine, and so must not happen in a unit test. */
    void (*refresh)(const struct guest_frame *wake);
    void (*sync)(void);
    request_handler *network;
    request_handler *audit;
    request_handler *mounts;
    request_handler *connect;
};

bool server_open(const struct server_options *options);

/* Starts out frozen. */
noreturn void server_run(void);

#endif
