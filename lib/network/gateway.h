/* The library's end of one thaw-gateway. The caller does the locking. */
#ifndef LIB_NETWORK_GATEWAY_H
#define LIB_NETWORK_GATEWAY_H

#include "lib/host/helper.h"
#include "lib/network/plan.h"
#include "wire/gateway.h"

struct gateway {
    struct helper helper;
    uint32_t serial;
};

#define GATEWAY_NONE ((struct gateway){.helper = HELPER_NONE})
#define AUTO_MESSAGE __attribute__((cleanup(gateway_message_clear)))

struct gateway_setup {
    const char *support;
    const char *seed;
    const char *names;      /* may be NULL */
    const char *ports;      /* the host ports to try where any will do; may be NULL */
    uint32_t deaths;        /* of the gateways before it */
    int events;             /* is taken; may be -1 */
    uint32_t required_jail; /* THAW_JAIL_ layers without which the start fails */
};

/* `nic` is the socket for the monitor. After a failure too, close it and stop the gateway. */
int32_t gateway_start(struct gateway *gateway, const struct gateway_setup *setup, int *nic,
                      deadline_t deadline, thaw_error *error);
int32_t gateway_rewind(struct gateway *gateway, const char *names, int *nic, deadline_t deadline,
                       thaw_error *error);
int32_t gateway_configure(struct gateway *gateway, const struct plan *plan,
                          struct gateway_message *reply, deadline_t deadline, thaw_error *error);

/* For the requests that carry nothing. Always clear the reply. */
int32_t gateway_ask(struct gateway *gateway, enum gateway_request code,
                    struct gateway_message *reply, deadline_t deadline, thaw_error *error);

bool gateway_is_running(const struct gateway *gateway);

/* Whether it has ended without a gateway_stop. If so, waits a moment for its ports to be free. */
bool gateway_has_died(const struct gateway *gateway);

/* Gives it a moment to log its last connections and to let go of its ports. */
void gateway_stop(struct gateway *gateway);

#endif
