/* thaw vsock. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/cli/relay.h"
#include "tools/common/command.h"
#include "tools/common/output.h"
#include "tools/common/signals.h"

struct vsock_state {
    uint32_t port;
    bool listening;
};
#define OWN(member) struct vsock_state, member

static const struct flag listen_option[] = {
    {"-l, --listen", NULL, "wait for the guest to connect to PORT of the host",
     AS_SWITCH(OWN(listening))},
    {0},
};

struct link {
    int socket;
    bool input_open;
    size_t unsent_start, unsent_end;
    char unsent[64 << 10];
    char received[64 << 10];
};

static bool is_passing(ssize_t result)
{
    return result < 0 && (errno == EINTR || errno == EAGAIN);
}

static void move_input(struct link *link, bool readable)
{
    if (readable) {
        ssize_t length = read(STDIN_FILENO, link->unsent, sizeof link->unsent);
        link->unsent_start = 0;
        link->unsent_end = length > 0 ? (size_t)length : 0;
        link->input_open = length > 0 || is_passing(length);
        if (!link->input_open)
            shutdown(link->socket, SHUT_WR);
    }
    if (link->unsent_start == link->unsent_end)
        return;
    ssize_t sent = send(link->socket, link->unsent + link->unsent_start,
                        link->unsent_end - link->unsent_start, MSG_DONTWAIT);
    if (sent >= 0) {
        link->unsent_start += (size_t)sent;
    } else if (!is_passing(sent)) {
        link->unsent_start = link->unsent_end;
        link->input_open = false;
    }
}

static int32_t relay_socket(struct invocation *cli, struct link *link, thaw_error *error)
{
    struct output output = {.cli = cli};
    TRY(catch_signals(error));
    while (output_goes_on(&output)) {
        bool sending = link->unsent_start < link->unsent_end;
        struct pollfd fds[] = {
            {.fd = link->input_open && !sending ? STDIN_FILENO : -1, .events = POLLIN},
            {.fd = link->socket, .events = POLLIN | (sending ? POLLOUT : 0)},
        };
        poll_or_signal(fds, 2, -1);
        move_input(link, fds[0].revents);
        ssize_t length = recv(link->socket, link->received, sizeof link->received, MSG_DONTWAIT);
        if (length == 0)
            return thaw_sandbox_check(cli->sandbox, error);
        if (length > 0)
            TRY(output_write(&output, STDOUT_FILENO, link->received, (size_t)length, error));
        else if (!is_passing(length))
            return fail_system(error, "the connection broke");
    }
    cli->status = STATUS_SIGNALED + output.abandoned;
    return THAW_OK;
}

static int32_t accept_one(struct invocation *cli, int32_t *fd, thaw_error *error)
{
    struct vsock_state *own = cli->own;
    thaw_listener *listener;
    TRY(thaw_vsock_listen(cli->sandbox, own->port, &listener, error));
    int32_t code = thaw_listener_accept(listener, THAW_FOREVER, fd, error);
    thaw_listener_close(listener);
    return code;
}

static int32_t join_socket(struct invocation *cli, thaw_error *error)
{
    struct vsock_state *own = cli->own;
    struct link link = {.input_open = true};
    TRY(open_sandbox(cli, error));
    TRY(own->listening
            ? accept_one(cli, &link.socket, error)
            : thaw_vsock_connect(cli->sandbox, own->port, GUEST_TIMEOUT_MS, &link.socket, error));
    int32_t code = relay_socket(cli, &link, error);
    close(link.socket);
    return code;
}

static int32_t read_port(struct invocation *cli, thaw_error *error)
{
    struct vsock_state *own = cli->own;
    return parse_count(cli->operands.words[1], 0, UINT32_MAX - 1, &own->port, error);
}

const struct command vsock_entry = {
    .name = "vsock",
    .usage = "SANDBOX PORT [OPTIONS]",
    .summary = "join stdin and stdout to a vsock port in a sandbox",
    .help = "Connects to a program of your own in the guest, until that closes the connection.\n"
            "Ports below 1024 are thaw's, unless the sandbox was made with --own-agent.\n\n"
            "Examples:\n"
            "  echo ping | thaw vsock box 5000",
    .options = {listen_option, SANDBOX_OPTIONS, wait_option},
    .min_operands = 2,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .check = read_port,
    OWN_STATE(struct vsock_state, 0),
    .run = join_socket,
};
