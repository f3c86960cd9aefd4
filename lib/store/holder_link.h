/* A session with the holder of a started sandbox; wire/holder.h has the protocol. */
#ifndef LIB_STORE_HOLDER_LINK_H
#define LIB_STORE_HOLDER_LINK_H

#include <sys/un.h>

#include "base/util.h"
#include "thaw.h"
#include "wire/holder.h"

/*
 * In a started sandbox's directory. The holder has the lock of the second, which other kernels see
 * too, and removes both when it stops. So a file with no lock is left from a holder that died.
 */
#define HOLDER_SOCKET_FILE "socket"
#define HOLDER_MARK_FILE "started"

/* A THAW_RUN_ value. */
uint32_t holder_run_state(int directory);

/* By way of /proc, as a store's path may be too long for an address. */
struct sockaddr_un holder_address(int directory);

/* Any number of threads may use it. */
struct holder_link {
    const thaw_store *store; /* is told the holder's notices */
    char name[THAW_NAME_MAX + 1];
    int session;
};

#define HOLDER_LINK_NONE ((struct holder_link){.session = -1})
#define AUTO_LINK __attribute__((cleanup(holder_link_close)))

/* Fails with THAW_E_NOT_FOUND unless the sandbox in `directory` is started. */
int32_t holder_link_open(struct holder_link *link, const thaw_store *store, int directory,
                         const char *name, thaw_error *error);
void holder_link_close(struct holder_link *link);

/* THAW_OK while the session lasts, and otherwise why it is over. Does not wait. */
int32_t holder_link_check(const struct holder_link *link, thaw_error *error);

/* Makes a stream socket, and sends the holder its other end. */
int32_t holder_link_socket(const struct holder_link *link, enum holder_socket_use use,
                           uint32_t port, int *fd, thaw_error *error);

struct holder_call {
    int socket;
    struct holder_inbox inbox;
    struct holder_message reply;
};

#define HOLDER_CALL_NONE ((struct holder_call){.socket = -1})
#define AUTO_CALL __attribute__((cleanup(holder_call_close)))

/* Sends `request` with its timeout set, and waits for the reply. Always close the call. */
int32_t holder_call(struct holder_call *call, const struct holder_link *link,
                    struct holder_message request, deadline_t deadline, thaw_error *error);

/* The same on the socket that `call` has already. */
int32_t holder_call_on_socket(struct holder_call *call, const struct holder_link *link,
                              struct holder_message request, deadline_t deadline,
                              thaw_error *error);

/* For a call whose reply has no more than its code. */
int32_t holder_ask(const struct holder_link *link, struct holder_message request,
                   deadline_t deadline, thaw_error *error);
void holder_call_close(struct holder_call *call);

/* Fills a zeroed struct that only grows from the reply's bytes. */
void holder_call_copy(const struct holder_call *call, void *to, size_t size);

#endif
