/* One connection from the library, which carries one request. */
#ifndef GUEST_INIT_CLIENT_H
#define GUEST_INIT_CLIENT_H

#include "guest-init/events.h"
#include "wire/guest.h"

struct client {
    struct source socket;
    struct buffer input;
    struct buffer output;
};

/* Takes the client over. `request` is good until the client is next read, finished or freed. */
typedef void request_handler(struct client *client, const struct guest_frame *request);

/* Takes `fd`, also when it fails. */
struct client *client_new(int fd);
void client_free(struct client *client);

/* Whether the library has closed its end, or a restore has reset the connection. */
bool client_gone(const struct client *client);

/* These give the client up: its output is sent, and it is freed once the library has closed. */
void client_finish(struct client *client);
void client_succeed(struct client *client);
__attribute__((format(printf, 3, 4))) void client_refuse(struct client *client, int number,
                                                         const char *format, ...);

#endif
