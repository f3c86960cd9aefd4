/* The sandbox's CA, and the two TLS halves of a connection to the host of a secret. */
#ifndef GATEWAY_TLS_H
#define GATEWAY_TLS_H

#include <openssl/ssl.h>

#include "gateway/policy.h"

/*
 * The CA's key follows from its seed, so a program that loaded the certificate before a suspension
 * or a fork still trusts the next gateway.
 */
bool tls_set_seed(const char *hex);

/* Takes descriptors of PEM files. They are read when first needed, since that is slow. */
void tls_set_trusted(int *fds, size_t count);

/* The CA's certificate as PEM, to be freed; or NULL. It precedes the two calls below. */
char *tls_certificate(void);

/* Either may be NULL. `to` must outlast the first. */
SSL *tls_for_guest(int fd, const struct destination *to);
SSL *tls_for_server(int fd, const struct destination *to);

/* Just after a handshake has failed. */
void tls_explain_server(SSL *tls, const struct destination *to, struct reason *reason);
void tls_report_guest(const struct destination *to);

#endif
