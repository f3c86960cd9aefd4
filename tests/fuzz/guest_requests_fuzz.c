/*
 * guest-init's end of the wire. The input is what a client sends to a background `cat`, and each of
 * its frames is also given to the requests that start nothing and touch no file. The tree
 * receiver is the one that guest_copy_fuzz.c covers.
 */
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/util.h"
#include "guest-init/child.h"
#include "guest-init/command.h"
#include "guest-init/eval.h"
#include "tests/support/fuzz.h"

#define TURNS 16

static uint64_t cat;

static void do_nothing(void *self)
{
    (void)self;
}

static void open_loop(void)
{
    /* Always ready, so that no turn waits. */
    static struct source busy = {.owner.notify = do_nothing};
    if (!events_open() || !children_open())
        abort();
    busy.fd = eventfd(1, EFD_CLOEXEC);
    source_want(&busy, EPOLLIN);
}

/* Returns the library's end. */
static int ask(request_handler *serve, const struct guest_frame *request)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        abort();
    serve(client_new(ends[1]), request);
    return ends[0];
}

static void settle(void)
{
    /* libFuzzer's own thread may have taken the signal. */
    raise(SIGCHLD);
    for (int i = 0; i < TURNS; i++)
        events_turn();
}

/* Sets `cat` to the pid in the answer, or to 0. */
static int join(request_handler *serve)
{
    AUTO_BUFFER struct guest_buffer buffer = {0};
    struct guest_frame frame;
    guest_begin(&buffer, GUEST_EXEC);
    guest_put_text(&buffer, TAG_ARGV, "cat");
    guest_put_number(&buffer, TAG_FLAGS, GUEST_EXEC_STDIN | GUEST_EXEC_BACKGROUND);
    guest_put_number(&buffer, TAG_PID, cat);
    struct guest_frame content = guest_content(&buffer);
    guest_split(&content, &frame);
    int fd = ask(serve, &frame);
    guest_consume(&buffer, guest_buffered(&buffer));
    enum guest_read result;
    while ((result = guest_read(fd, &buffer, &frame)) == GUEST_READ_WAIT)
        settle();
    cat = result == GUEST_READ_FRAME ? guest_number(&frame, TAG_PID) : 0;
    return fd;
}

static void offer_as_requests(const uint8_t *data, size_t size)
{
    static request_handler *const harmless[] = {command_attach, command_signal, command_resize,
                                                eval_forget};
    struct guest_frame rest = {.length = (uint32_t)size, .data = data};
    for (struct guest_frame frame; guest_split(&rest, &frame);) {
        uint32_t tag;
        guest_unknown_field(&frame, &tag);
        free(guest_texts(&frame, TAG_ARGV));
        close(ask(harmless[frame.type % COUNT_OF(harmless)], &frame));
        settle();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool opened;
    if (!opened)
        open_loop();
    opened = true;
    int fd = join(cat && kill((pid_t)cat, 0) == 0 ? command_attach : command_start);
    send(fd, data, size, MSG_NOSIGNAL);
    settle();
    close(fd);
    offer_as_requests(data, size);
    settle();
    return 0;
}
