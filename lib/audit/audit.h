/* A sandbox's behaviour log, as the core drives it through the sandbox's life. */
#ifndef LIB_AUDIT_AUDIT_H
#define LIB_AUDIT_AUDIT_H

#include <stdbool.h>

#include "base/error.h"

struct audit;

/* Starts nothing, and is NULL when memory runs out. It must last as long as `sandbox`. */
struct audit *audit_new(thaw_sandbox *sandbox);
void audit_free(struct audit *audit);

int32_t audit_check(const thaw_audit_options *options, thaw_error *error);

/*
 * The three ways to start follow the monitor's start, and precede the network's start and the
 * guest's wake. They never wait for the guest. `options` may be NULL.
 */
int32_t audit_start(struct audit *audit, const thaw_audit_options *options, thaw_error *error);
int32_t audit_start_fork(struct audit *audit, struct audit *parent, thaw_error *error);
/* After a reset in place. */
int32_t audit_restart(struct audit *audit, thaw_error *error);

/* Collects the guest's last reports, briefly. Call it before freezing or ending a running guest. */
void audit_settle(struct audit *audit);

/* When the sandbox ends, after network_stop. Any number of times, from any thread. */
void audit_stop(struct audit *audit);

/* Logs a call of the API, if the log is on. Its `target` and `argv` may be NULL. */
void audit_call(thaw_sandbox *sandbox, const char *call, const char *target,
                const char *const *argv);

/* The stream into which a new gateway writes its events, or -1 if the log is off. */
int32_t audit_open_gateway(struct audit *audit, int *fd, thaw_error *error);

/* The core's. */
struct audit *sandbox_audit(const thaw_sandbox *sandbox);

#endif
