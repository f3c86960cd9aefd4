#include "guest-init/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/io.h"
#include "guest-init/notice_queue.h"
#include "guest-init/overlay.h"
#include "guest-init/placement.h"
#include "guest-init/setting.h"

#include <linux/vm_sockets.h>

#define MESSAGE_SIZE 512
#define RECEIVE_SIZE (64 * KIB)
#define STREAM_WINDOW (2 * MIB)
/* The journal may need a lock that is held by a task which waits for us. */
#define JOURNAL_WAIT_MS 1000

static struct {
    int control;
    int stream;
    struct placement placement;
    struct buffer input;
    struct buffer output;
    struct buffer *pages; /* by index, each as the message that gives it to the next server */
    size_t page_count;

    bool wants_to_park;
    uint32_t park_serial;
    unsigned checkpoints_due;

    /* An invalidation waits for tasks, which wait for replies. So it has a thread of its own. */
    struct notice_queue invalidator;
    struct notice_queue journal;
    /* For the invalidator, which finishes a mount. */
    _Atomic int client;
    _Atomic bool is_writable;
} relay = {.stream = -1, .client = -1};

void relay_answer(int client, int failure, const char *action)
{
    AUTO_BUFFER struct buffer answer = {0};
    guest_begin(&answer, failure ? GUEST_ERROR : GUEST_OK);
    if (failure) {
        char message[MESSAGE_SIZE];
        snprintf(message, sizeof message, "cannot %s: %s", action, strerror(failure));
        guest_put_number(&answer, TAG_ERRNO, (uint64_t)failure);
        guest_put_text(&answer, TAG_MESSAGE, message);
    }
    io_send_all(client, answer.data, answer.length, DEADLINE_NEVER);
    close(client);
}

static noreturn void end(void)
{
    placement_abandon(&relay.placement);
    _exit(EXIT_SUCCESS);
}

static noreturn void refuse(int client)
{
    relay_answer(client, errno, relay.placement.action);
    end();
}

/* ---- On the threads of the queues ---- */

static void obey_notice(const struct fuse_out_header *header, const uint8_t *message)
{
    if (header->error == SHARE_READY) {
        int client = relay.client;
        if (!placement_finish(&relay.placement, relay.is_writable))
            refuse(client);
        relay_answer(client, 0, NULL);
    } else if (header->error == SHARE_REFRESH) {
        placement_refresh(&relay.placement);
    } else if (write(relay.placement.fuse, message, header->len) < 0) {
        /* The kernel no longer has what was to be dropped. */
    }
}

static void record_version(const struct fuse_out_header *header, const uint8_t *message)
{
    uint64_t stamp;
    size_t path_offset = sizeof *header + sizeof stamp;
    if (header->len <= path_offset || message[header->len - 1] != '\0')
        return;
    memcpy(&stamp, message + sizeof *header, sizeof stamp);
    overlay_record_version(relay.placement.path, (const char *)message + path_offset, stamp);
}

/* ---- From the server ---- */

static void add_request(struct buffer *buffer, enum share_code code, const void *body,
                        size_t length)
{
    struct fuse_in_header header = {.len = (uint32_t)(sizeof header + length), .opcode = code};
    buffer_add(buffer, &header, sizeof header);
    buffer_add(buffer, body, length);
}

static void keep_page(const uint8_t *body, size_t length)
{
    struct share_page page = {SHARE_PAGES_MAX};
    memcpy(&page, body, MIN(length, sizeof page));
    if (page.index >= SHARE_PAGES_MAX)
        end();
    relay.page_count = MAX(relay.page_count, page.index + 1);
    buffer_free(&relay.pages[page.index]);
    add_request(&relay.pages[page.index], SHARE_PAGE, body, length);
    if (relay.pages[page.index].failed)
        end();
}

static bool is_parked(void)
{
    return relay.wants_to_park && relay.checkpoints_due == 0;
}

static void take_notice(const struct fuse_out_header *header, const uint8_t *message)
{
    switch (header->error) {
    case SHARE_PAGE:
        keep_page(message + sizeof *header, header->len - sizeof *header);
        break;
    case SHARE_CHECKPOINT:
        relay.checkpoints_due--;
        if (is_parked())
            io_send_message(relay.control, &relay.park_serial, sizeof relay.park_serial, NULL, 0,
                            0);
        break;
    case SHARE_SEEN:
    case SHARE_GONE:
        /* Before the reply that follows lets a task change that file. */
        if (!notice_queue_add(&relay.journal, message, header->len))
            end();
        notice_queue_await_idle(&relay.journal, JOURNAL_WAIT_MS);
        break;
    default:
        if (!notice_queue_add(&relay.invalidator, message, header->len))
            end();
    }
}

/* Returns the length of the message that has begun to arrive, or 0. */
static size_t take_messages(void)
{
    struct buffer *input = &relay.input;
    struct fuse_out_header header;
    while (input->length >= sizeof header) {
        memcpy(&header, input->data, sizeof header);
        if (header.len < sizeof header || header.len > SHARE_MESSAGE_MAX)
            end();
        if (header.len > input->length)
            return header.len;
        if (header.unique == 0)
            take_notice(&header, input->data);
        else if (write(relay.placement.fuse, input->data, header.len) < 0 && errno == ENODEV)
            end();
        buffer_consume(input, header.len);
    }
    /* Every page that is used in turn would be one more to copy in a clone. */
    if (input->length == 0)
        input->data = input->memory;
    return 0;
}

static void receive(void)
{
    static size_t awaited;
    struct buffer *input = &relay.input;
    size_t wanted =
        awaited > input->length && input->length ? awaited - input->length : RECEIVE_SIZE;
    uint8_t *room = buffer_reserve(input, wanted);
    ssize_t count = room ? recv(relay.stream, room, wanted, MSG_DONTWAIT) : 0;
    if (count == 0 || (count < 0 && errno != EAGAIN))
        end();
    input->length += (size_t)MAX(count, 0);
    awaited = take_messages();
}

/* ---- From the kernel, and from init ---- */

static void take_request(void)
{
    uint8_t *room = buffer_reserve(&relay.output, SHARE_MESSAGE_MAX);
    ssize_t count = room ? read(relay.placement.fuse, room, SHARE_MESSAGE_MAX) : 0;
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != ENOENT))
        end();
    relay.output.length += (size_t)MAX(count, 0);
}

static void attach(const int fds[RELAY_FDS], bool is_writable)
{
    if (relay.placement.fuse < 0 && !placement_begin(&relay.placement, is_writable))
        refuse(fds[RELAY_CLIENT_FD]);
    close_fd(&relay.stream);
    relay.stream = fds[RELAY_STREAM_FD];
    relay.client = fds[RELAY_CLIENT_FD];
    relay.is_writable = is_writable;
    relay.wants_to_park = false;
    uint64_t window = STREAM_WINDOW;
    setsockopt(relay.stream, AF_VSOCK, SO_VM_SOCKETS_BUFFER_MAX_SIZE, &window, sizeof window);
    setsockopt(relay.stream, AF_VSOCK, SO_VM_SOCKETS_BUFFER_SIZE, &window, sizeof window);

    buffer_free(&relay.input);
    buffer_free(&relay.output);
    add_request(&relay.output, SHARE_HELLO, &relay.placement.hello, sizeof relay.placement.hello);
    for (size_t i = 0; i < relay.page_count; i++) {
        if (!io_send_all(relay.stream, relay.output.data, relay.output.length, DEADLINE_NEVER) ||
            !io_send_all(relay.stream, relay.pages[i].data, relay.pages[i].length, DEADLINE_NEVER))
            end();
        buffer_consume(&relay.output, relay.output.length);
    }
    add_request(&relay.output, SHARE_READY, NULL, 0);
}

static void take_order(void)
{
    struct relay_order order;
    int fds[RELAY_FDS];
    size_t count = COUNT_OF(fds);
    if (io_receive_message(relay.control, &order, sizeof order, fds, &count) != sizeof order)
        end();
    if (order.type == RELAY_ATTACH && count == COUNT_OF(fds)) {
        attach(fds, order.is_writable);
    } else if (order.type == RELAY_PARK) {
        relay.wants_to_park = true;
        relay.park_serial = order.serial;
        relay.checkpoints_due++;
        add_request(&relay.output, SHARE_CHECKPOINT, NULL, 0);
    } else {
        relay.wants_to_park = false;
    }
}

static void run_once(void)
{
    bool is_sending = relay.output.length > 0;
    bool takes_requests = !relay.wants_to_park && !is_sending;
    struct pollfd watched[] = {
        {.fd = relay.control, .events = POLLIN},
        {.fd = is_parked() ? -1 : relay.stream, .events = POLLIN | (is_sending ? POLLOUT : 0)},
        {.fd = takes_requests ? relay.placement.fuse : -1, .events = POLLIN},
    };
    const struct pollfd *init = &watched[0], *server = &watched[1], *kernel = &watched[2];
    poll(watched, COUNT_OF(watched), -1);
    if (server->revents & ~POLLOUT)
        receive();
    if (kernel->revents)
        take_request();
    if (init->revents)
        take_order();
    if (!guest_flush(relay.stream, &relay.output))
        end();
}

noreturn void relay_run(int control, const struct guest_frame *mount_request)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, "thaw-relay", 0, 0, 0);
    setting_write(AT_FDCWD, "/proc/self/oom_score_adj", "-1000");
    relay.control = control;
    relay.placement = placement_for(mount_request);
    relay.pages = calloc(SHARE_PAGES_MAX, sizeof *relay.pages);
    if (!relay.pages || !notice_queue_start(&relay.invalidator, obey_notice) ||
        (relay.placement.is_overlay && !notice_queue_start(&relay.journal, record_version)))
        end();
    for (;;)
        run_once();
}
