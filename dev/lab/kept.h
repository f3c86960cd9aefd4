/*
 * A kept lab outlasts its command. Its keeper owns the machine and listens on a socket in the
 * store. A caller greets it and gets a verdict; from then on the socket is that caller's link.
 */
#ifndef DEV_LAB_KEPT_H
#define DEV_LAB_KEPT_H

#include <sys/un.h>

#include "dev/lab/lab.h"

#define LAB_PROTOCOL 1
#define LAB_GREETING_TIMEOUT_MS 10000

/* keeper SUPPORT FOLDER SOCKET_NAME MEMORY_BYTES NETWORK TENANCY, with its listener as 3. */
enum lab_keeper_argument {
    KEEPER_SUPPORT = 1,
    KEEPER_FOLDER,
    KEEPER_SOCKET_NAME,
    KEEPER_MEMORY_BYTES,
    KEEPER_NETWORK,
    KEEPER_TENANCY,
    KEEPER_ARGUMENT_COUNT
};

enum {
    KEEPER_LISTENER_FD = 3,
    LAB_IDENTITY_SIZE = 512
};

struct lab_greeting {
    char identity[LAB_IDENTITY_SIZE];
    uint64_t keep_ms;
    uint32_t port_count;
    uint16_t ports[LAB_MAX_FORWARDS];
};

struct lab_verdict {
    enum {
        LAB_ADMITTED,
        LAB_BUSY,
        LAB_FOREIGN, /* the identities differ */
        LAB_NO_PORT,
    } kind;
    int32_t port, port_errno;
};

/* What a lab takes from the process that starts it, and so must be the same for its callers. */
void lab_identify(char identity[LAB_IDENTITY_SIZE]);

/*
 * Gives a link to a kept lab, and starts that if `is_new` says so. The link is -1 if no reused lab
 * is to be had; a private one will then do.
 */
int32_t lab_join(const char *support, const struct lab_options *options, int *link, bool *is_new,
                 thaw_error *error);

#endif
