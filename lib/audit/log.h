/* Turns records into lines, for the log's file and its stream. The caller does the locking. */
#ifndef LIB_AUDIT_LOG_H
#define LIB_AUDIT_LOG_H

#include "base/error.h"
#include "wire/audit_record.h"
#include "wire/guest.h"

#define AUDIT_ID_SIZE sizeof "0123456789abcdef"
#define AUDIT_LINE_MAX (RECORD_MAX + 128)

/* The guest's reports may fill half, so that a flood of them cannot push out what the host saw. */
struct audit_sink {
    uint64_t limit; /* 0 if it is not in use */
    uint64_t used;
    uint64_t dropped;
    struct buffer lines;
};

struct audit_log {
    char id[AUDIT_ID_SIZE];
    struct audit_sink file;
    struct audit_sink stream;
};

void audit_log_add(struct audit_log *log, uint32_t source, const char *members);

/* Adds a line with the count of what `sink` has dropped, if any, even beyond its limit. */
void audit_log_admit_drops(struct audit_log *log, struct audit_sink *sink);

/* These take what others sent. False for nonsense, which is not logged. */
bool audit_log_add_report(struct audit_log *log, const struct guest_frame *report);
bool audit_log_add_gateway_line(struct audit_log *log, const char *line);

/* Takes the stream's next line. The event points into `storage`. */
struct audit_event_storage {
    char type[32];
    char line[AUDIT_LINE_MAX];
};

bool audit_log_take(struct audit_log *log, struct audit_event_storage *storage,
                    thaw_audit_event *event);

#endif
