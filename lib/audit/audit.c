/* One thread for each sandbox whose log is on reads the gateway and the guest, and writes the file.
 */
#include "lib/audit/audit.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/loop.h"
#include "base/util.h"
#include "lib/audit/log.h"
#include "lib/host/api.h"
#include "lib/host/close_on_fork.h"
#include "lib/host/threads.h"

#define LOG_VERSION 1
#define KNOWN_FLAGS (THAW_AUDIT_STREAM | THAW_AUDIT_HOST_ONLY)
#define DEFAULT_FILE_LIMIT GIB
#define STREAM_LIMIT (8 * MIB)
#define REPORTS_PER_PASS 512
#define GATEWAY_READ_BYTES (2 * MIB)
/* Together these keep a destroy within a second, whatever the guest does. */
#define SETTLE_MS 500
#define LAST_WORDS_MS 300

struct audit {
    pid_t owner; /* the process that made it */
    uint32_t flags;
    int file;
    int wake;     /* an eventfd for the thread */
    int readable; /* an eventfd for the stream's reader */
    struct loop loop;
    struct watch end_watch;
    pthread_t thread;
    struct audit_event_storage event;

    pthread_mutex_t lock; /* over what follows */
    pthread_cond_t changed;
    struct audit_log log;
    int ended; /* our copy of the descriptor that tells of the sandbox's end */
    int gateway;
    struct buffer from_gateway;
    int guest;
    struct buffer from_guest;
    bool guest_was_missed;
    uint64_t pings, pongs;
    uint64_t flushes_asked, flushes_done;
    int write_error;
    bool sandbox_ended;
    deadline_t stop_by;
    bool stopped;
};

static void release(struct audit *audit)
{
    int *fds[] = {&audit->file,    &audit->wake,  &audit->readable, &audit->loop.epoll,
                  &audit->gateway, &audit->guest, &audit->ended};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close_fd(fds[i]);
    buffer_free(&audit->from_gateway);
    buffer_free(&audit->from_guest);
    buffer_free(&audit->log.file.lines);
    buffer_free(&audit->log.stream.lines);
    free(audit);
}

/* ---- The thread. All but write_lines and run are called with the lock held. ---- */

static void close_source(struct audit *audit, int *fd, struct buffer *input)
{
    if (*fd >= 0) {
        loop_remove(&audit->loop, *fd);
        shutdown(*fd, SHUT_RDWR);
    }
    close_fd(fd);
    buffer_free(input);
}

static void add_own(struct audit *audit, struct record *record)
{
    audit_log_add(&audit->log, THAW_SOURCE_HOST, record_finish(record));
    eventfd_write(audit->wake, 1);
}

static void read_gateway(struct audit *audit)
{
    struct buffer *input = &audit->from_gateway;
    for (size_t total = 0; audit->gateway >= 0 && total < GATEWAY_READ_BYTES; total += RECORD_MAX) {
        char data[RECORD_MAX];
        ssize_t length = recv(audit->gateway, data, sizeof data, MSG_DONTWAIT);
        if (length < 0 && errno == EAGAIN)
            return;
        bool sound = length > 0;
        if (sound)
            buffer_add(input, data, length);
        for (uint8_t *end;
             sound && input->length > 0 && (end = memchr(input->data, '\n', input->length));) {
            *end = '\0';
            sound = audit_log_add_gateway_line(&audit->log, (char *)input->data);
            buffer_consume(input, end + 1 - input->data);
        }
        if (!sound || input->failed || input->length > RECORD_MAX)
            close_source(audit, &audit->gateway, input);
    }
}

static void read_guest(struct audit *audit)
{
    for (int count = 0; audit->guest >= 0 && count < REPORTS_PER_PASS; count++) {
        struct guest_frame frame;
        enum guest_read result = guest_read(audit->guest, &audit->from_guest, &frame);
        if (result == GUEST_READ_WAIT)
            return;
        if (result == GUEST_READ_FRAME && frame.type == GUEST_OK)
            audit->pongs++;
        else if (result != GUEST_READ_FRAME || !audit_log_add_report(&audit->log, &frame))
            close_source(audit, &audit->guest, &audit->from_guest);
    }
    /* Frames that were read ahead would not wake the thread. */
    if (audit->guest >= 0)
        eventfd_write(audit->wake, 1);
}

/* One write for many whole lines, so sandboxes can share a file. Returns errno's value, or 0. */
static int write_lines(int file, struct buffer *lines)
{
    while (lines->length > 0) {
        ssize_t written = write(file, lines->data, lines->length);
        if (written > 0)
            buffer_consume(lines, written);
        else if (errno != EAGAIN || !io_wait(file, POLLOUT, deadline_after_ms(LAST_WORDS_MS)))
            return errno;
    }
    return 0;
}

static void write_file(struct audit *audit)
{
    AUTO_BUFFER struct buffer lines = audit->log.file.lines;
    audit->log.file.lines = (struct buffer){0};
    pthread_mutex_unlock(&audit->lock);
    int cause = write_lines(audit->file, &lines);
    pthread_mutex_lock(&audit->lock);
    audit->write_error = audit->write_error ? audit->write_error : cause;
    for (size_t i = 0; i < lines.length; i++)
        audit->log.file.dropped += lines.data[i] == '\n';
}

/* Returns whether this was the last pass. */
static bool run_pass(struct audit *audit)
{
    eventfd_t ignored;
    eventfd_read(audit->wake, &ignored);
    uint64_t flushes = audit->flushes_asked;
    read_gateway(audit);
    read_guest(audit);
    bool last = audit->stop_by != DEADLINE_NEVER &&
                (audit->gateway < 0 || clock_now_ns() >= audit->stop_by);
    if (last) {
        struct record record;
        record_start(&record, "end");
        add_own(audit, &record);
    }
    if (last || flushes != audit->flushes_done)
        audit_log_admit_drops(&audit->log, &audit->log.file);
    write_file(audit);
    audit->flushes_done = flushes;
    audit->stopped = last;
    if (last || audit->log.stream.lines.length > 0)
        eventfd_write(audit->readable, 1);
    pthread_cond_broadcast(&audit->changed);
    return last;
}

static void *run(void *argument)
{
    struct audit *audit = argument;
    deadline_t deadline = DEADLINE_NEVER;
    for (bool last = false; !last;) {
        loop_run_once(&audit->loop, deadline);
        pthread_mutex_lock(&audit->lock);
        last = run_pass(audit);
        deadline = audit->stop_by;
        pthread_mutex_unlock(&audit->lock);
    }
    return NULL;
}

/* ---- Starting and stopping ---- */

static void do_nothing(struct watch *watch, uint32_t events)
{
    (void)watch, (void)events;
}

/* The thread looks at every source in each pass, so a watch only has to wake it. */
static bool watch_fd(struct audit *audit, int fd)
{
    static const struct watch waker = {do_nothing};
    return loop_add(&audit->loop, fd, EPOLLIN, (struct watch *)&waker);
}

static void announce_end(struct watch *watch, uint32_t events)
{
    (void)events;
    struct audit *audit = CONTAINER_OF(watch, struct audit, end_watch);
    pthread_mutex_lock(&audit->lock);
    /* The news may be of a monitor that has been replaced meanwhile. */
    audit->sandbox_ended = io_wait(audit->ended, POLLIN, clock_now_ns());
    eventfd_write(audit->readable, 1);
    pthread_mutex_unlock(&audit->lock);
}

/* With the lock held. False with errno set. */
static bool watch_for_end(struct audit *audit, int ended)
{
    AUTO_CLOSE int copy = fcntl(ended, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 || !loop_add(&audit->loop, copy, EPOLLIN | EPOLLONESHOT, &audit->end_watch))
        return false;
    if (audit->ended >= 0)
        loop_remove(&audit->loop, audit->ended);
    close_fd(&audit->ended);
    audit->ended = take_fd(&copy);
    audit->sandbox_ended = false;
    return true;
}

int32_t audit_follow_new_monitor(struct audit *audit, int ended, thaw_error *error)
{
    if (!audit)
        return THAW_OK;
    int32_t status = THAW_OK;
    pthread_mutex_lock(&audit->lock);
    if (audit->stop_by != DEADLINE_NEVER)
        status = fail(error, THAW_E_STOPPED, "the behaviour log has ended");
    else if (!watch_for_end(audit, ended))
        status = fail_errno(error, "cannot resume the behaviour log");
    pthread_mutex_unlock(&audit->lock);
    return status;
}

static int32_t replace_source(struct audit *audit, int *source, struct buffer *input, int *fd,
                              thaw_error *error)
{
    pthread_mutex_lock(&audit->lock);
    read_gateway(audit);
    close_source(audit, source, input);
    bool watched = watch_fd(audit, *fd);
    if (watched)
        *source = take_fd(fd);
    if (source == &audit->guest) {
        audit->guest_was_missed = false;
        audit->pings = audit->pongs = 0;
    }
    pthread_mutex_unlock(&audit->lock);
    return watched ? THAW_OK : fail_errno(error, "cannot start the behaviour log");
}

static bool tell_guest(int fd, enum guest_type type)
{
    uint8_t header[GUEST_HEADER_SIZE];
    guest_header(header, type, 0);
    return send(fd, header, sizeof header, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof header;
}

bool audit_follows_guest(const struct audit *audit)
{
    return audit && !(audit->flags & THAW_AUDIT_HOST_ONLY);
}

int32_t audit_listen_to_guest(struct audit *audit, int stream, thaw_error *error)
{
    AUTO_CLOSE int fd = stream;
    tell_guest(fd, GUEST_AUDIT);
    return replace_source(audit, &audit->guest, &audit->from_guest, &fd, error);
}

int32_t audit_open_gateway(struct audit *audit, int *fd, thaw_error *error)
{
    *fd = -1;
    if (!audit)
        return THAW_OK;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, "cannot make a socket for the gateway's events");
    AUTO_CLOSE int ours = pair[0], theirs = pair[1];
    close_on_fork(ours);
    close_on_fork(theirs);
    TRY(replace_source(audit, &audit->gateway, &audit->from_gateway, &ours, error));
    *fd = take_fd(&theirs);
    return THAW_OK;
}

static int32_t open_log(uint32_t flags, int *file, uint64_t limit, const char *parent, int ended,
                        struct audit **opened, thaw_error *error)
{
    struct audit *audit = malloc(sizeof *audit);
    if (!audit)
        return fail_no_memory(error);
    *audit = (struct audit){
        .owner = getpid(),
        .flags = flags,
        .end_watch = {announce_end},
        .log = {.file.limit = *file < 0 ? 0 : limit,
                .stream.limit = flags & THAW_AUDIT_STREAM ? STREAM_LIMIT : 0},
        .wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
        .readable = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .ended = -1,
        .gateway = -1,
        .guest = -1,
        .stop_by = DEADLINE_NEVER,
    };
    audit->file = take_fd(file);
    uint64_t id = 0;
    bool ready = loop_open(&audit->loop) && audit->readable >= 0 && watch_fd(audit, audit->wake) &&
                 watch_for_end(audit, ended) && getentropy(&id, sizeof id) == 0;
    snprintf(audit->log.id, sizeof audit->log.id, "%016" PRIx64, id);
    struct record record;
    record_start(&record, "start");
    record_number(&record, "version", LOG_VERSION);
    record_text(&record, "parent", parent);
    add_own(audit, &record);
    int32_t status = ready ? start_thread(&audit->thread, run, audit, error)
                           : fail_errno(error, "cannot start the behaviour log");
    if (status != THAW_OK) {
        release(audit);
        return status;
    }
    int fds[] = {audit->file, audit->wake, audit->readable, audit->loop.epoll};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close_on_fork(fds[i]);
    *opened = audit;
    return THAW_OK;
}

static int32_t read_options(thaw_audit_options *own, const thaw_audit_options *options,
                            thaw_error *error)
{
    TRY(API_READ(own, options, error));
    if (own->flags & ~KNOWN_FLAGS)
        return fail_invalid(error, "the audit options have unknown flags");
    return THAW_OK;
}

int32_t audit_check(const thaw_audit_options *options, thaw_error *error)
{
    thaw_audit_options own;
    return read_options(&own, options, error);
}

int32_t audit_start(const thaw_audit_options *options, bool is_host_only, int ended,
                    struct audit **audit, thaw_error *error)
{
    thaw_audit_options own;
    TRY(read_options(&own, options, error));
    if (!own.path && !(own.flags & THAW_AUDIT_STREAM))
        return THAW_OK;
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    AUTO_CLOSE int file = own.path ? open(own.path, flags, 0600) : -1;
    if (own.path && file < 0)
        return fail_errno(error, "cannot write the behaviour log %s", own.path);
    return open_log(own.flags | (is_host_only ? THAW_AUDIT_HOST_ONLY : 0), &file,
                    own.max_bytes ?: DEFAULT_FILE_LIMIT, NULL, ended, audit, error);
}

int32_t audit_start_fork(const struct audit *parent, int ended, struct audit **audit,
                         thaw_error *error)
{
    if (!parent)
        return THAW_OK;
    AUTO_CLOSE int file = parent->file < 0 ? -1 : fcntl(parent->file, F_DUPFD_CLOEXEC, 0);
    if (parent->file >= 0 && file < 0)
        return fail_errno(error, "cannot share the behaviour log");
    return open_log(parent->flags, &file, parent->log.file.limit, parent->log.id, ended, audit,
                    error);
}

static bool wait_for_change(struct audit *audit, deadline_t deadline)
{
    struct timespec until = {deadline / NS_PER_SECOND, deadline % NS_PER_SECOND};
    return pthread_cond_clockwait(&audit->changed, &audit->lock, CLOCK_MONOTONIC, &until) == 0;
}

void audit_stop(struct audit *audit)
{
    if (!audit)
        return;
    pthread_mutex_lock(&audit->lock);
    bool first = audit->stop_by == DEADLINE_NEVER;
    if (first)
        audit->stop_by = deadline_after_ms(LAST_WORDS_MS);
    eventfd_write(audit->wake, 1);
    while (!audit->stopped)
        wait_for_change(audit, DEADLINE_NEVER);
    pthread_mutex_unlock(&audit->lock);
    if (first)
        pthread_join(audit->thread, NULL);
}

void audit_free(struct audit *audit)
{
    audit_stop(audit);
    if (audit)
        release(audit);
}

/* ---- While it runs ---- */

bool audit_await_guest(struct audit *audit, deadline_t deadline)
{
    pthread_mutex_lock(&audit->lock);
    bool in_time = true;
    bool expected = !(audit->flags & THAW_AUDIT_HOST_ONLY) && !audit->sandbox_ended &&
                    audit->stop_by == DEADLINE_NEVER;
    if (expected && audit->guest >= 0)
        in_time = tell_guest(audit->guest, GUEST_PING);
    audit->pings += expected && in_time;
    for (uint64_t ping = audit->pings;
         in_time && audit->guest >= 0 && audit->pongs < MIN(ping, audit->pings) && !audit->stopped;)
        in_time = wait_for_change(audit, deadline);
    if (expected && (audit->guest < 0 || !in_time) && !audit->guest_was_missed) {
        struct record record;
        record_start(&record, "guest_silent");
        add_own(audit, &record);
        audit->guest_was_missed = audit->guest < 0;
    }
    pthread_mutex_unlock(&audit->lock);
    return in_time;
}

void audit_settle(struct audit *audit)
{
    if (audit)
        audit_await_guest(audit, deadline_after_ms(SETTLE_MS));
}

static void add_from_caller(struct audit *audit, struct record *record)
{
    if (check_not_forked(audit->owner, NULL) != THAW_OK)
        return;
    pthread_mutex_lock(&audit->lock);
    if (!audit->stopped)
        add_own(audit, record);
    pthread_mutex_unlock(&audit->lock);
}

void audit_note(struct audit *audit, const char *type)
{
    if (!audit)
        return;
    struct record record;
    record_start(&record, type);
    add_from_caller(audit, &record);
}

void audit_tool_call(struct audit *audit, const char *tool, const char *arguments)
{
    if (!audit)
        return;
    struct record record;
    record_start(&record, "tool_call");
    record_text(&record, "tool", tool);
    record_text(&record, "arguments", arguments);
    if (arguments)
        record_number(&record, "bytes", (int64_t)strlen(arguments));
    add_from_caller(audit, &record);
}

void audit_call(struct audit *audit, const char *call, const char *target, const char *const *argv)
{
    if (!audit)
        return;
    struct record record;
    record_start(&record, "call");
    record_text(&record, "call", call);
    record_text(&record, "target", target);
    record_list(&record, "argv", argv);
    add_from_caller(audit, &record);
}

int32_t audit_flush(struct audit *audit, bool in_time, deadline_t deadline, thaw_error *error)
{
    pthread_mutex_lock(&audit->lock);
    uint64_t flush = ++audit->flushes_asked;
    eventfd_write(audit->wake, 1);
    while (in_time && audit->flushes_done < flush && !audit->stopped)
        in_time = wait_for_change(audit, deadline);
    errno = audit->write_error;
    pthread_mutex_unlock(&audit->lock);
    if (errno)
        return fail_errno(error, "cannot write the behaviour log");
    return in_time ? THAW_OK : fail(error, THAW_E_TIMEOUT, "the behaviour log is still behind");
}

int audit_fd(const struct audit *audit)
{
    return audit && audit->flags & THAW_AUDIT_STREAM ? audit->readable : -1;
}

int32_t audit_read(struct audit *audit, deadline_t deadline, void (*wind_up)(void *), void *context,
                   thaw_audit_event *event, thaw_error *error)
{
    thaw_audit_event own;
    bool found;
    pthread_mutex_lock(&audit->lock);
    while (!(found = audit_log_take(&audit->log, &audit->event, &own)) && !audit->stopped) {
        if (audit->sandbox_ended) {
            /* It ended by itself, so nobody has yet asked the gateway for its last words. */
            pthread_mutex_unlock(&audit->lock);
            wind_up(context);
            audit_stop(audit);
            pthread_mutex_lock(&audit->lock);
            continue;
        }
        eventfd_read(audit->readable, &(eventfd_t){0});
        if (!wait_for_change(audit, deadline))
            break;
    }
    bool stopped = audit->stopped;
    pthread_mutex_unlock(&audit->lock);
    if (found)
        return API_WRITE(event, &own, error);
    return stopped ? fail(error, THAW_E_STOPPED, "the sandbox has ended, and its log with it")
                   : fail(error, THAW_E_TIMEOUT, "no event came in time");
}
