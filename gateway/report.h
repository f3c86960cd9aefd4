/* Tells the library what happened: events for the log, and the latest denials. */
#ifndef GATEWAY_REPORT_H
#define GATEWAY_REPORT_H

#include "base/buffer.h"
#include "base/clock.h"
#include "gateway/policy.h"
#include "wire/audit_record.h"

void report_open(int events_fd);
bool report_is_on(void);
void report_prepare(void);
void report_flush(deadline_t deadline);

/* Starts a record with the host and the port. */
void report_start(struct record *record, const char *type, const struct destination *to);
void report(struct record *record);

/* `what` is "dns", "tcp", "udp", "tls", "http" or "ip". */
void report_denial(const char *what, const struct destination *to, const struct reason *reason);

/* `error` is NULL for a connection that was made. */
void report_connect(const struct destination *to, const char *error);
void report_close(const struct destination *to, uint64_t sent, uint64_t received, int64_t opened);

/* The denials since the last call, one to a string. */
char **report_take_denials(void);
void report_list_denials(struct buffer *text);

#endif
