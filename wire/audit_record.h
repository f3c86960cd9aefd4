/*
 * Builds the members of one JSON object of the behaviour log, such as "type":"dns","name":"a.b".
 * The result is printable ASCII whatever goes in, so it is safe on a terminal too.
 */
#ifndef WIRE_AUDIT_RECORD_H
#define WIRE_AUDIT_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RECORD_MAX 16384
#define RECORD_TYPE_PREFIX "\"type\":\""

struct record {
    size_t length;
    bool truncated;
    char text[RECORD_MAX];
};

/* Types and keys are ours, and need no escaping. */
void record_start(struct record *record, const char *type);

/* These leave out a NULL value. What does not fit is cut, and record_finish says so. */
void record_text(struct record *record, const char *key, const char *value);
void record_list(struct record *record, const char *key, const char *const *values);
void record_number(struct record *record, const char *key, int64_t value);

const char *record_finish(struct record *record);

#endif
