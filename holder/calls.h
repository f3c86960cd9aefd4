/* Carries out the calls of wire/holder.h. */
#ifndef HOLDER_CALLS_H
#define HOLDER_CALLS_H

#include "holder/held.h"

/* Reads one request from `socket` and answers it. A call that stops the sandbox ends the process.
 */
void call_serve(struct session *session, int socket);

/* Makes `socket`, or with -1 nothing, the one that gets this thread's notices. */
void call_direct_notices(int socket);

/* The store's progress function. Its context is the `struct held`. */
void call_send_notice(void *held, const char *message);

/* With the failure's text, if `status` is one. False if the client has gone. */
bool call_send_reply(int socket, struct holder_message reply, int32_t status,
                     const thaw_error *error);

#endif
