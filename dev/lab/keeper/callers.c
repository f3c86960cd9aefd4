/* Who may use the lab, and what follows when they leave. */
#include <fcntl.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/memory.h"
#include "base/util.h"
#include "dev/lab/keeper/keeper.h"

static struct lab_verdict judge(struct keeper *keeper, const struct lab_greeting *greeting)
{
    struct lab_verdict verdict = {.kind = LAB_ADMITTED};
    char own[LAB_IDENTITY_SIZE];
    bool has_callers = !LIST_EMPTY(&keeper->callers);
    lab_identify(own);
    if (keeper->options.tenancy == LAB_REUSED && has_callers) {
        verdict.kind = LAB_BUSY;
    } else if (strncmp(own, greeting->identity, sizeof own) != 0) {
        verdict.kind = LAB_FOREIGN;
        /* It then starts a lab of its own in this one's place. */
        keeper->must_end =
            keeper->options.tenancy == LAB_REUSED || (keeper->is_empty && !has_callers);
    } else {
        ports_open(keeper, greeting, &verdict);
    }
    return verdict;
}

static void start_session(struct keeper *keeper, int socket, const struct lab_greeting *greeting)
{
    struct caller *caller = allocate(sizeof *caller);
    *caller =
        (struct caller){.stream = keeper->next_stream++, .socket = socket, .greeting = *greeting};
    LIST_INSERT_HEAD(&keeper->callers, caller, entry);
    keeper->options.keep_ms = greeting->keep_ms;
    struct link_frame frame = {
        .type = LINK_SESSION,
        .stream = caller->stream,
        .value = keeper->options.tenancy == LAB_REUSED,
    };
    link_send(&keeper->link, frame, NULL);
    link_add_stream(&keeper->link, caller->stream, fcntl(socket, F_DUPFD_CLOEXEC, 0),
                    fcntl(socket, F_DUPFD_CLOEXEC, 0));
}

void callers_accept(struct keeper *keeper, int listener)
{
    AUTO_CLOSE int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    deadline_t deadline = deadline_after_ms(LAB_GREETING_TIMEOUT_MS);
    struct lab_greeting greeting;
    if (socket < 0 || !io_receive_all(socket, &greeting, sizeof greeting, deadline))
        return;
    greeting.port_count = MIN(greeting.port_count, (uint32_t)LAB_MAX_FORWARDS);
    struct lab_verdict verdict = judge(keeper, &greeting);
    if (keeper->must_end) {
        /* It stays open until the socket's name is gone, so that the next attempt finds none. */
        take_fd(&socket);
        return;
    }
    io_send_all(socket, &verdict, sizeof verdict, deadline);
    if (verdict.kind == LAB_ADMITTED)
        start_session(keeper, take_fd(&socket), &greeting);
}

/*
 * A caller that was killed, or gave up, may have left the lab stuck. So the lab ends too, unless
 * others need it.
 */
void caller_has_gone(struct keeper *keeper, struct caller *caller)
{
    close_fd(&caller->socket);
    bool is_needed = keeper->options.tenancy == LAB_SHARED && keeper->is_up;
    LIST_FOREACH (caller, &keeper->callers, entry)
        is_needed |= caller->socket >= 0;
    keeper->must_end |= !is_needed;
}

void callers_end_session(struct keeper *keeper, uint32_t stream)
{
    struct caller *caller = LIST_FIRST(&keeper->callers);
    while (caller && caller->stream != stream)
        caller = LIST_NEXT(caller, entry);
    if (!caller)
        return;
    LIST_REMOVE(caller, entry);
    close_fd(&caller->socket);
    free(caller);
}
