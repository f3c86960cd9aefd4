#include "lib/audit/log.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/util.h"

#define NS_PER_MICROSECOND 1000
#define SOURCE_MEMBER "\"source\":\""

static size_t format_line(const struct audit_log *log, uint32_t source, const char *members,
                          char line[AUDIT_LINE_MAX])
{
    struct timespec now;
    struct tm parts;
    char seconds[sizeof "2000-01-01T00:00:00"] = "";
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    return snprintf(line, AUDIT_LINE_MAX,
                    "{\"time\":\"%s.%06dZ\",\"sandbox\":\"%s\"," SOURCE_MEMBER "%s\",%s}\n",
                    seconds, (int)(now.tv_nsec / NS_PER_MICROSECOND), log->id,
                    source == THAW_SOURCE_HOST ? "host" : "guest", members);
}

static void put(struct audit_sink *sink, const char *line, size_t length)
{
    buffer_add(&sink->lines, line, length);
    sink->dropped += sink->lines.failed;
    sink->used += sink->lines.failed ? 0 : length;
    sink->lines.failed = false;
}

void audit_log_add(struct audit_log *log, uint32_t source, const char *members)
{
    char line[AUDIT_LINE_MAX];
    size_t length = format_line(log, source, members, line);
    struct audit_sink *sinks[] = {&log->file, &log->stream};
    for (size_t i = 0; i < COUNT_OF(sinks); i++) {
        struct audit_sink *sink = sinks[i];
        if (range_fits(sink->used, length, sink->limit / (source == THAW_SOURCE_HOST ? 1 : 2)))
            put(sink, line, length);
        else if (sink->limit)
            sink->dropped++;
    }
}

void audit_log_admit_drops(struct audit_log *log, struct audit_sink *sink)
{
    if (sink->dropped == 0)
        return;
    struct record record;
    char line[AUDIT_LINE_MAX];
    record_start(&record, "dropped");
    record_number(&record, "count", sink->dropped);
    record_text(&record, "where", sink == &log->file ? "file" : "stream");
    sink->dropped = 0;
    put(sink, line, format_line(log, THAW_SOURCE_HOST, record_finish(&record), line));
}

static void copy_number(struct record *record, const char *key, const struct guest_frame *report,
                        uint32_t tag)
{
    record_number(record, key, (int64_t)(guest_number(report, tag) & INT32_MAX));
}

/* The guest chooses among these types and fills in values, but never writes a key. */
bool audit_log_add_report(struct audit_log *log, const struct guest_frame *report)
{
    static const char *const types[] = {
        [GUEST_REPORT_FORK] = "process_fork", [GUEST_REPORT_EXEC] = "process_start",
        [GUEST_REPORT_EXIT] = "process_end",  [GUEST_REPORT_OPEN] = "file_open",
        [GUEST_REPORT_WRITE] = "file_write",  [GUEST_REPORT_LOST] = "dropped",
    };
    uint64_t kind = guest_number(report, TAG_REPORT);
    if (report->type != GUEST_REPORT || kind >= COUNT_OF(types) || !types[kind])
        return false;
    struct record record;
    record_start(&record, types[kind]);
    if (kind == GUEST_REPORT_LOST) {
        record_number(&record, "count", 1);
        record_text(&record, "where", "guest");
    } else {
        copy_number(&record, "pid", report, TAG_PID);
        record_text(&record, "path", guest_text(report, TAG_PATH));
    }
    if (kind == GUEST_REPORT_FORK)
        copy_number(&record, "parent", report, TAG_PARENT);
    if (kind == GUEST_REPORT_EXIT && guest_number(report, TAG_SIGNAL))
        copy_number(&record, "signal", report, TAG_SIGNAL);
    else if (kind == GUEST_REPORT_EXIT)
        copy_number(&record, "status", report, TAG_STATUS);
    if (kind == GUEST_REPORT_EXEC) {
        AUTO_FREE const char **argv = guest_texts(report, TAG_ARGV);
        record_list(&record, "argv", argv);
    }
    audit_log_add(log, THAW_SOURCE_GUEST, record_finish(&record));
    return true;
}

bool audit_log_add_gateway_line(struct audit_log *log, const char *line)
{
    size_t length = 0;
    while (line[length] >= ' ' && line[length] <= '~')
        length++;
    if (line[length] || length >= RECORD_MAX || !starts_with(line, RECORD_TYPE_PREFIX))
        return false;
    audit_log_add(log, THAW_SOURCE_HOST, line);
    return true;
}

bool audit_log_take(struct audit_log *log, struct audit_event_storage *storage,
                    thaw_audit_event *event)
{
    struct buffer *lines = &log->stream.lines;
    if (lines->length == 0)
        audit_log_admit_drops(log, &log->stream);
    if (lines->length == 0)
        return false;
    size_t length = (uint8_t *)rawmemchr(lines->data, '\n') - lines->data;
    *(char *)mempcpy(storage->line, lines->data, length) = '\0';
    buffer_consume(lines, length + 1);
    log->stream.used -= length + 1;

    /* Both come before any text from elsewhere. */
    const char *source = strstr(storage->line, SOURCE_MEMBER) + strlen(SOURCE_MEMBER);
    const char *type = strstr(source, RECORD_TYPE_PREFIX) + strlen(RECORD_TYPE_PREFIX);
    snprintf(storage->type, sizeof storage->type, "%.*s", (int)strcspn(type, "\""), type);
    *event = (thaw_audit_event){.source = source[0] == 'h' ? THAW_SOURCE_HOST : THAW_SOURCE_GUEST,
                                .type = storage->type,
                                .json = storage->line};
    return true;
}
