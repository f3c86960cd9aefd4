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
#include "lib/network/network.h"
#include "lib/sandbox/sandbox.h"

#define LOG_VERSION 1
#define KNOWN_FLAGS (THAW_AUDIT_STREAM | THAW_AUDIT_HOST_ONLY)
#define DEFAULT_FILE_LIMIT GIB
#define STREAM_LIMIT (8 * MIB)
#define REPORTS_PER_TURN 512
#define GATEWAY_READ_BYTES (2 * MIB)
/* Together these keep a destroy within a second, whatever the guest does. */
#define SETTLE_MS 500
#define LAST_WORDS_MS 300

struct audit {
    thaw_sandbox *sandbox;
    struct audit_on *on; /* NULL while the log is off; set before anyone else has the sandbox */
};

struct audit_on {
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

struct audit *audit_new(thaw_sandbox *sandbox)
{
    struct audit *audit = calloc(1, sizeof *audit);
    if (audit)
        audit->sandbox = sandbox;
    return audit;
}

static void free_on(struct audit_on *on)
{
    int *fds[] = {&on->file, &on->wake, &on->readable, &on->loop.epoll, &on->gateway, &on->guest};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close_fd(fds[i]);
    buffer_free(&on->from_gateway);
    buffer_free(&on->from_guest);
    buffer_free(&on->log.file.lines);
    buffer_free(&on->log.stream.lines);
    free(on);
}

void audit_free(struct audit *audit)
{
    if (audit && audit->on) {
        audit_stop(audit);
        free_on(audit->on);
    }
    free(audit);
}

/* ---- The thread. All but write_lines and run are called with the lock held. ---- */

static void close_source(struct audit_on *on, int *fd, struct buffer *input)
{
    if (*fd >= 0) {
        loop_remove(&on->loop, *fd);
        shutdown(*fd, SHUT_RDWR);
    }
    close_fd(fd);
    buffer_free(input);
}

static void add_own(struct audit_on *on, struct record *record)
{
    audit_log_add(&on->log, THAW_SOURCE_HOST, record_finish(record));
    eventfd_write(on->wake, 1);
}

static void read_gateway(struct audit_on *on)
{
    struct buffer *input = &on->from_gateway;
    for (size_t total = 0; on->gateway >= 0 && total < GATEWAY_READ_BYTES; total += RECORD_MAX) {
        char data[RECORD_MAX];
        ssize_t length = recv(on->gateway, data, sizeof data, MSG_DONTWAIT);
        if (length < 0 && errno == EAGAIN)
            return;
        bool sound = length > 0;
        if (sound)
            buffer_add(input, data, length);
        for (uint8_t *end; sound && input->length > 0 &&
                           (end = memchr(input->data, '\n', input->length));) {
            *end = '\0';
            sound = audit_log_add_gateway_line(&on->log, (char *)input->data);
            buffer_consume(input, end + 1 - input->data);
        }
        if (!sound || input->failed || input->length > RECORD_MAX)
            close_source(on, &on->gateway, input);
    }
}

static void read_guest(struct audit_on *on)
{
    for (int count = 0; on->guest >= 0 && count < REPORTS_PER_TURN; count++) {
        struct guest_frame frame;
        enum guest_read result = guest_read(on->guest, &on->from_guest, &frame);
        if (result == GUEST_READ_WAIT)
            return;
        if (result == GUEST_READ_FRAME && frame.type == GUEST_OK)
            on->pongs++;
        else if (result != GUEST_READ_FRAME || !audit_log_add_report(&on->log, &frame))
            close_source(on, &on->guest, &on->from_guest);
    }
    /* Frames that were read ahead would not wake the thread. */
    if (on->guest >= 0)
        eventfd_write(on->wake, 1);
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

static void write_file(struct audit_on *on)
{
    AUTO_BUFFER struct buffer lines = on->log.file.lines;
    on->log.file.lines = (struct buffer){0};
    pthread_mutex_unlock(&on->lock);
    int cause = write_lines(on->file, &lines);
    pthread_mutex_lock(&on->lock);
    on->write_error = on->write_error ? on->write_error : cause;
    for (size_t i = 0; i < lines.length; i++)
        on->log.file.dropped += lines.data[i] == '\n';
}

/* Returns whether this was the last turn. */
static bool take_turn(struct audit_on *on)
{
    eventfd_t ignored;
    eventfd_read(on->wake, &ignored);
    uint64_t flushes = on->flushes_asked;
    read_gateway(on);
    read_guest(on);
    bool last = on->stop_by != DEADLINE_NEVER && (on->gateway < 0 || clock_now_ns() >= on->stop_by);
    if (last) {
        struct record record;
        record_start(&record, "end");
        add_own(on, &record);
    }
    if (last || flushes != on->flushes_done)
        audit_log_admit_drops(&on->log, &on->log.file);
    write_file(on);
    on->flushes_done = flushes;
    on->stopped = last;
    if (last || on->log.stream.lines.length > 0)
        eventfd_write(on->readable, 1);
    pthread_cond_broadcast(&on->changed);
    return last;
}

static void *run(void *argument)
{
    struct audit_on *on = argument;
    deadline_t deadline = DEADLINE_NEVER;
    for (bool last = false; !last;) {
        loop_turn(&on->loop, deadline);
        pthread_mutex_lock(&on->lock);
        last = take_turn(on);
        deadline = on->stop_by;
        pthread_mutex_unlock(&on->lock);
    }
    return NULL;
}

/* ---- Starting and stopping ---- */

static void do_nothing(struct watch *watch, uint32_t events)
{
    (void)watch, (void)events;
}

/* The thread looks at every source in each turn, so a watch only has to wake it. */
static bool watch_fd(struct audit_on *on, int fd)
{
    static const struct watch waker = {do_nothing};
    return loop_add(&on->loop, fd, EPOLLIN, (struct watch *)&waker);
}

static void announce_end(struct watch *watch, uint32_t events)
{
    (void)events;
    struct audit_on *on = CONTAINER_OF(watch, struct audit_on, end_watch);
    pthread_mutex_lock(&on->lock);
    on->sandbox_ended = true;
    eventfd_write(on->readable, 1);
    pthread_mutex_unlock(&on->lock);
}

static int32_t replace_source(struct audit_on *on, int *source, struct buffer *input, int *fd,
                              thaw_error *error)
{
    pthread_mutex_lock(&on->lock);
    read_gateway(on);
    close_source(on, source, input);
    bool watched = watch_fd(on, *fd);
    if (watched)
        *source = take_fd(fd);
    if (source == &on->guest) {
        on->guest_was_missed = false;
        on->pings = on->pongs = 0;
    }
    pthread_mutex_unlock(&on->lock);
    return watched ? THAW_OK : fail_errno(error, "cannot start the behaviour log");
}

static bool tell_guest(int fd, enum guest_type type)
{
    uint8_t header[GUEST_HEADER_SIZE];
    guest_header(header, type, 0);
    return send(fd, header, sizeof header, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof header;
}

int32_t audit_restart(struct audit *audit, thaw_error *error)
{
    struct audit_on *on = audit->on;
    if (!on || on->flags & THAW_AUDIT_HOST_ONLY)
        return THAW_OK;
    AUTO_CLOSE int fd = -1;
    TRY(sandbox_link(audit->sandbox, GUEST_CONTROL_PORT, LINK_QUIET, &fd, error));
    tell_guest(fd, GUEST_AUDIT);
    return replace_source(on, &on->guest, &on->from_guest, &fd, error);
}

int32_t audit_open_gateway(struct audit *audit, int *fd, thaw_error *error)
{
    *fd = -1;
    if (!audit->on)
        return THAW_OK;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, "cannot make a socket for the gateway's events");
    AUTO_CLOSE int ours = pair[0], theirs = pair[1];
    close_on_fork(ours);
    close_on_fork(theirs);
    TRY(replace_source(audit->on, &audit->on->gateway, &audit->on->from_gateway, &ours, error));
    *fd = take_fd(&theirs);
    return THAW_OK;
}

static int32_t turn_on(struct audit *audit, uint32_t flags, int *file, uint64_t limit,
                       const char *parent, thaw_error *error)
{
    struct audit_on *on = malloc(sizeof *on);
    if (!on)
        return fail_no_memory(error);
    *on = (struct audit_on){
        .flags = flags | (audit->sandbox->has_own_agent ? THAW_AUDIT_HOST_ONLY : 0),
        .end_watch = {announce_end},
        .log = {.file.limit = *file < 0 ? 0 : limit,
                .stream.limit = flags & THAW_AUDIT_STREAM ? STREAM_LIMIT : 0},
        .wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
        .readable = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .gateway = -1,
        .guest = -1,
        .stop_by = DEADLINE_NEVER,
    };
    on->file = take_fd(file);
    uint64_t id = 0;
    bool ready = loop_open(&on->loop) && on->readable >= 0 && watch_fd(on, on->wake) &&
                 loop_add(&on->loop, thaw_sandbox_fd(audit->sandbox), EPOLLIN | EPOLLONESHOT,
                          &on->end_watch) &&
                 getentropy(&id, sizeof id) == 0;
    snprintf(on->log.id, sizeof on->log.id, "%016" PRIx64, id);
    struct record record;
    record_start(&record, "start");
    record_number(&record, "version", LOG_VERSION);
    record_text(&record, "parent", parent);
    add_own(on, &record);
    int32_t status = ready ? start_thread(&on->thread, run, on, error)
                           : fail_errno(error, "cannot start the behaviour log");
    if (status != THAW_OK) {
        free_on(on);
        return status;
    }
    int fds[] = {on->file, on->wake, on->readable, on->loop.epoll};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close_on_fork(fds[i]);
    audit->on = on;
    return audit_restart(audit, error);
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

int32_t audit_start(struct audit *audit, const thaw_audit_options *options, thaw_error *error)
{
    thaw_audit_options own;
    TRY(read_options(&own, options, error));
    if (!own.path && !(own.flags & THAW_AUDIT_STREAM))
        return THAW_OK;
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    AUTO_CLOSE int file = own.path ? open(own.path, flags, 0600) : -1;
    if (own.path && file < 0)
        return fail_errno(error, "cannot write the behaviour log %s", own.path);
    return turn_on(audit, own.flags, &file, own.max_bytes ? own.max_bytes : DEFAULT_FILE_LIMIT,
                   NULL, error);
}

int32_t audit_start_fork(struct audit *audit, struct audit *parent, thaw_error *error)
{
    const struct audit_on *model = parent->on;
    if (!model)
        return THAW_OK;
    AUTO_CLOSE int file = model->file < 0 ? -1 : fcntl(model->file, F_DUPFD_CLOEXEC, 0);
    if (model->file >= 0 && file < 0)
        return fail_errno(error, "cannot share the behaviour log");
    return turn_on(audit, model->flags, &file, model->log.file.limit, model->log.id, error);
}

static bool wait_for_change(struct audit_on *on, deadline_t deadline)
{
    struct timespec until = {deadline / NS_PER_SECOND, deadline % NS_PER_SECOND};
    return pthread_cond_clockwait(&on->changed, &on->lock, CLOCK_MONOTONIC, &until) == 0;
}

void audit_stop(struct audit *audit)
{
    struct audit_on *on = audit->on;
    if (!on)
        return;
    pthread_mutex_lock(&on->lock);
    bool first = on->stop_by == DEADLINE_NEVER;
    if (first)
        on->stop_by = deadline_after_ms(LAST_WORDS_MS);
    eventfd_write(on->wake, 1);
    while (!on->stopped)
        wait_for_change(on, DEADLINE_NEVER);
    pthread_mutex_unlock(&on->lock);
    if (first)
        pthread_join(on->thread, NULL);
}

/* ---- While it runs ---- */

/* False if the guest took too long. A guest that has stopped reporting is logged as such. */
static bool hear_guest_out(struct audit_on *on, deadline_t deadline)
{
    pthread_mutex_lock(&on->lock);
    bool in_time = true;
    bool expected =
        !(on->flags & THAW_AUDIT_HOST_ONLY) && !on->sandbox_ended && on->stop_by == DEADLINE_NEVER;
    if (expected && on->guest >= 0)
        in_time = tell_guest(on->guest, GUEST_PING);
    on->pings += expected && in_time;
    for (uint64_t ping = on->pings;
         in_time && on->guest >= 0 && on->pongs < MIN(ping, on->pings) && !on->stopped;)
        in_time = wait_for_change(on, deadline);
    if (expected && (on->guest < 0 || !in_time) && !on->guest_was_missed) {
        struct record record;
        record_start(&record, "guest_silent");
        add_own(on, &record);
        on->guest_was_missed = on->guest < 0;
    }
    pthread_mutex_unlock(&on->lock);
    return in_time;
}

void audit_settle(struct audit *audit)
{
    if (audit->on)
        hear_guest_out(audit->on, deadline_after_ms(SETTLE_MS));
}

void audit_call(thaw_sandbox *sandbox, const char *call, const char *target,
                const char *const *argv)
{
    struct audit_on *on = sandbox_audit(sandbox)->on;
    if (!on || sandbox_check_owner(sandbox, NULL) != THAW_OK)
        return;
    struct record record;
    record_start(&record, "call");
    record_text(&record, "call", call);
    record_text(&record, "target", target);
    record_list(&record, "argv", argv);
    pthread_mutex_lock(&on->lock);
    if (!on->stopped)
        add_own(on, &record);
    pthread_mutex_unlock(&on->lock);
}

int32_t thaw_audit_flush(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_error *error)
{
    struct audit_on *on = sandbox_audit(sandbox)->on;
    deadline_t deadline = deadline_after_ms(timeout_ms);
    TRY(sandbox_check_owner(sandbox, error));
    if (!on)
        return THAW_OK;
    deadline_t guest_deadline =
        deadline == DEADLINE_NEVER ? sandbox_answer_deadline(sandbox, clock_now_ns()) : deadline;
    bool in_time = sandbox->is_paused || hear_guest_out(on, guest_deadline);
    TRY(network_flush(sandbox_network(sandbox), deadline, error));
    pthread_mutex_lock(&on->lock);
    uint64_t flush = ++on->flushes_asked;
    eventfd_write(on->wake, 1);
    while (in_time && on->flushes_done < flush && !on->stopped)
        in_time = wait_for_change(on, deadline);
    errno = on->write_error;
    pthread_mutex_unlock(&on->lock);
    if (errno)
        return fail_errno(error, "cannot write the behaviour log");
    return in_time ? THAW_OK : fail(error, THAW_E_TIMEOUT, "the behaviour log is still behind");
}

int32_t thaw_audit_fd(const thaw_sandbox *sandbox)
{
    const struct audit_on *on = sandbox_audit(sandbox)->on;
    return on && on->flags & THAW_AUDIT_STREAM ? on->readable : -1;
}

int32_t thaw_audit_read(thaw_sandbox *sandbox, int64_t timeout_ms, thaw_audit_event *event,
                        thaw_error *error)
{
    TRY(sandbox_check_owner(sandbox, error));
    if (thaw_audit_fd(sandbox) < 0)
        return fail(error, THAW_E_UNSUPPORTED, "this sandbox was started with no stream of events");
    struct audit_on *on = sandbox_audit(sandbox)->on;
    deadline_t deadline = deadline_after_ms(timeout_ms);
    thaw_audit_event own;
    bool found;
    pthread_mutex_lock(&on->lock);
    while (!(found = audit_log_take(&on->log, &on->event, &own)) && !on->stopped) {
        if (on->sandbox_ended) {
            /* It ended by itself, so nobody has yet asked the gateway for its last words. */
            pthread_mutex_unlock(&on->lock);
            network_stop(sandbox_network(sandbox));
            audit_stop(sandbox_audit(sandbox));
            pthread_mutex_lock(&on->lock);
            continue;
        }
        eventfd_read(on->readable, &(eventfd_t){0});
        if (!wait_for_change(on, deadline))
            break;
    }
    bool stopped = on->stopped;
    pthread_mutex_unlock(&on->lock);
    if (found)
        return API_WRITE(event, &own, error);
    return stopped ? fail(error, THAW_E_STOPPED, "the sandbox has ended, and its log with it")
                   : fail(error, THAW_E_TIMEOUT, "no event came in time");
}
