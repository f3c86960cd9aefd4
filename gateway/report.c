#include "gateway/report.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/string_list.h"
#include "base/util.h"
#include "gateway/poller.h"

#define BACKLOG_MAX MIB
#define DENIALS_KEPT 32

static int events = -1;
static struct buffer backlog;
static uint64_t dropped;

/* The latest, oldest first, with no two alike. */
static struct denial {
    char text[NET_NAME_SIZE + REASON_SIZE + sizeof "denied []:65535: "];
    bool taken;
} denials[DENIALS_KEPT];
static size_t denial_count;
static uint64_t denials_lost;

void report_open(int events_fd)
{
    events = events_fd;
}

bool report_is_on(void)
{
    return events >= 0;
}

void report(struct record *record)
{
    if (!report_is_on())
        return;
    if (backlog.length >= BACKLOG_MAX)
        dropped++;
    else
        buffer_print(&backlog, "%s\n", record_finish(record));
}

static void report_dropped(void)
{
    if (dropped == 0 || backlog.length >= BACKLOG_MAX)
        return;
    struct record record;
    record_start(&record, "dropped");
    record_number(&record, "count", dropped);
    record_text(&record, "where", "gateway");
    dropped = 0;
    report(&record);
}

static void send_backlog(void)
{
    if (backlog.length == 0)
        return;
    ssize_t sent = send(events, backlog.data, backlog.length, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0)
        buffer_consume(&backlog, sent);
    else if (errno != EAGAIN)
        buffer_consume(&backlog, backlog.length);
    report_dropped();
}

void report_prepare(void)
{
    send_backlog();
    poller_add(events, backlog.length ? POLLOUT : 0);
}

void report_flush(deadline_t deadline)
{
    while (backlog.length > 0 && io_wait(events, POLLOUT, deadline))
        send_backlog();
}

void report_start(struct record *record, const char *type, const struct destination *to)
{
    char text[INET6_ADDRSTRLEN];
    record_start(record, type);
    record_text(record, "host", destination_host(to, text));
    if (to->port)
        record_number(record, "port", to->port);
}

static void remember_denial(const struct destination *to, const struct reason *reason)
{
    struct denial denial = {0};
    char text[INET6_ADDRSTRLEN];
    char port[sizeof ":65535"] = "";
    if (to->port)
        snprintf(port, sizeof port, ":%u", to->port);
    snprintf(denial.text, sizeof denial.text, "denied %s%s: %s", destination_host(to, text), port,
             reason->text);
    text_make_printable(denial.text);

    size_t old = 0;
    while (old < denial_count && strcmp(denials[old].text, denial.text) != 0)
        old++;
    if (old == DENIALS_KEPT) {
        old = 0;
        denials_lost += !denials[0].taken;
    }
    if (old < denial_count)
        memmove(&denials[old], &denials[old + 1], (--denial_count - old) * sizeof denial);
    denials[denial_count++] = denial;
}

void report_denial(const char *what, const struct destination *to, const struct reason *reason)
{
    remember_denial(to, reason);
    if (!report_is_on())
        return;
    struct record record;
    report_start(&record, "denied", to);
    record_text(&record, "protocol", what);
    record_text(&record, "cause", reason->cause);
    record_text(&record, "reason", reason->text);
    report(&record);
}

static void start_connection(struct record *record, const char *type, const struct destination *to)
{
    char text[INET6_ADDRSTRLEN];
    report_start(record, type, to);
    record_text(record, "protocol", to->udp ? "udp" : "tcp");
    record_text(record, "proxy", to->route.kind == ROUTE_DIRECT ? NULL : to->route.proxy);
    if (IN6_IS_ADDR_UNSPECIFIED(&to->address))
        return;
    record_text(record, "address", net_address_format(&to->address, text));
    record_text(record, "scope", policy_scope(&to->address));
}

void report_connect(const struct destination *to, const char *error)
{
    if (!report_is_on())
        return;
    struct record record;
    start_connection(&record, "connect", to);
    record_text(&record, "error", error);
    report(&record);
}

void report_close(const struct destination *to, uint64_t sent, uint64_t received, int64_t opened)
{
    if (!report_is_on())
        return;
    struct record record;
    start_connection(&record, "close", to);
    record_number(&record, "sent", sent);
    record_number(&record, "received", received);
    record_number(&record, "duration_ms", (poller_now() - opened) / NS_PER_MS);
    report(&record);
}

char **report_take_denials(void)
{
    char **lines = NULL;
    if (denials_lost > 0) {
        char line[REASON_SIZE];
        snprintf(line, sizeof line, "denied %llu more before these",
                 (unsigned long long)denials_lost);
        strings_add(&lines, line);
    }
    denials_lost = 0;
    for (size_t i = 0; i < denial_count; i++) {
        if (!denials[i].taken)
            strings_add(&lines, denials[i].text);
        denials[i].taken = true;
    }
    return lines;
}

void report_list_denials(struct buffer *text)
{
    for (size_t i = 0; i < denial_count; i++)
        buffer_print(text, "%s\n", denials[i].text);
}
