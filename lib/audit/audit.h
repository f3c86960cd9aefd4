/* A sandbox's behaviour log. It is NULL while the log is off, which most calls here allow. */
#ifndef LIB_AUDIT_AUDIT_H
#define LIB_AUDIT_AUDIT_H

#include <stdbool.h>

#include "base/clock.h"
#include "base/error.h"

struct audit;

int32_t audit_check(const thaw_audit_options *options, thaw_error *error);

/* `ended` becomes readable when the sandbox has ended. `options` may be NULL. */
int32_t audit_start(const thaw_audit_options *options, bool is_host_only, int ended,
                    struct audit **audit, thaw_error *error);
int32_t audit_start_fork(const struct audit *parent, int ended, struct audit **audit,
                         thaw_error *error);

/*
 * When a sandbox goes on in a new monitor, with that monitor's `ended`, before
 * audit_listen_to_guest. Fails if the log has stopped, which audit_read does at a sandbox's end.
 */
int32_t audit_follow_new_monitor(struct audit *audit, int ended, thaw_error *error);

/* If it does, it takes a stream to guest-init's control port before each new life's wake. */
bool audit_follows_guest(const struct audit *audit);
int32_t audit_listen_to_guest(struct audit *audit, int stream, thaw_error *error);

/* The stream into which a new gateway writes its events, or -1 if the log is off. */
int32_t audit_open_gateway(struct audit *audit, int *fd, thaw_error *error);

/* Logs a call of the API. Its `target` and `argv` may be NULL. */
void audit_call(struct audit *audit, const char *call, const char *target, const char *const *argv);

/* `arguments` may be NULL. */
void audit_tool_call(struct audit *audit, const char *tool, const char *arguments);

/* Logs an event that has nothing but its type. */
void audit_note(struct audit *audit, const char *type);

/* Collects the guest's last reports, briefly. Call it before freezing or ending a running guest. */
void audit_settle(struct audit *audit);

/* When the sandbox ends, after its gateway has. Any number of times, from any thread. */
void audit_stop(struct audit *audit);
void audit_free(struct audit *audit);

/* Is readable when there are events, or is -1 without THAW_AUDIT_STREAM. */
int audit_fd(const struct audit *audit);

/* ---- For a log that is on ---- */

/* False if the guest took too long. A guest that has stopped reporting is logged as such. */
bool audit_await_guest(struct audit *audit, deadline_t deadline);

/* Waits for the file to be written, unless the sources were already not heard `in_time`. */
int32_t audit_flush(struct audit *audit, bool in_time, deadline_t deadline, thaw_error *error);

/* Calls `wind_up`, which should stop the gateway, if the sandbox has ended by itself. */
int32_t audit_read(struct audit *audit, deadline_t deadline, void (*wind_up)(void *), void *context,
                   thaw_audit_event *event, thaw_error *error);

#endif
