#include "guest-init/command.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/util.h"
#include "guest-init/backlog.h"
#include "guest-init/program.h"
#include "guest-init/terminal_eof.h"

/* Background commands that have ended and wait for a client. Beyond this, the oldest go. */
#define UNCLAIMED_MAX 64
/* Of the stdin that departed clients have left for a background command. */
#define LEFT_INPUT_MAX (4 * MIB)
#define INPUT_PER_PASS MIB

enum stage {
    STARTING,
    RUNNING,
    DRAINING, /* it has ended, and its last output is being read */
    ENDED,    /* the backlog says so, and the program is closed */
};

struct command {
    struct program program;
    enum stage stage;
    struct buffer request; /* the fields, for the list */
    struct client *client;
    bool client_left; /* though its last input may be unread */
    struct buffer input;
    bool input_ended; /* of a pipe */
    struct terminal_eof terminal_eof;
    struct backlog backlog;
    uint64_t output_left;
    struct timer timeout;
    enum guest_end killed_for; /* or 0 */
    struct command *next;
};

static struct command *commands; /* the newest first */

static void advance(void *self);

static void stop_timers(struct command *command)
{
    timer_stop(&command->timeout);
    timer_stop(&command->terminal_eof.check);
}

static void destroy(struct command *command)
{
    struct command **place = &commands;
    while (*place != command)
        place = &(*place)->next;
    *place = command->next;
    stop_timers(command);
    if (command->stage != ENDED)
        program_close(&command->program);
    client_free(command->client);
    buffer_free(&command->request);
    buffer_free(&command->input);
    buffer_free(&command->backlog.frames);
    free(command);
}

static void kill_for(struct command *command, enum guest_end reason)
{
    if (!command->killed_for)
        command->killed_for = reason;
    child_kill(&command->program.child);
}

static void detach(struct command *command)
{
    client_free(TAKE_POINTER(command->client));
    command->client_left = false;
    backlog_rewind(&command->backlog);
}

static void feed(struct command *command)
{
    struct source *pipe = &command->program.input;
    struct buffer *input = &command->input;
    if (input->length > 0) {
        ssize_t count = write(pipe->fd, input->data, input->length);
        bool hung_up = source_take(pipe) & EPOLLHUP;
        if (count >= 0)
            buffer_consume(input, (size_t)count);
        else if (errno != EAGAIN || hung_up)
            buffer_free(input);
    }
    if (input->length == 0 && command->input_ended)
        source_close(pipe);
    else if (input->length == 0 && pipe->fd >= 0)
        terminal_eof_continue(&command->terminal_eof, pipe->fd);
    source_want(pipe, input->length > 0 ? EPOLLOUT : 0);
}

static void take_input(struct command *command, const struct guest_frame *data)
{
    buffer_add(&command->input, data->data, data->length);
    terminal_eof_note_input(&command->terminal_eof, data);
}

static void obey(struct command *command, const struct guest_frame *frame)
{
    if (frame->type == GUEST_DATA && command->input.length < LEFT_INPUT_MAX)
        take_input(command, frame);
    else if (frame->type == GUEST_END_OF_DATA && command->program.terminal)
        terminal_eof_begin(&command->terminal_eof, (struct owner){advance, command});
    else if (frame->type == GUEST_END_OF_DATA)
        command->input_ended = true;
    else if (frame->type == GUEST_SEEN && command->backlog.keep)
        backlog_seen(&command->backlog, guest_number(frame, TAG_LENGTH));
    else if (frame->type == GUEST_CANCEL)
        child_kill(&command->program.child);
}

static bool input_stalled(const struct command *command)
{
    return command->input.length > 0 && !command->client_left;
}

/* Reads until the client has no more, or the command takes no more. */
static void read_client(struct command *command)
{
    struct client *client = command->client;
    feed(command);
    if (input_stalled(command) && client->socket.ready && client_gone(client))
        command->client_left = true;
    for (size_t taken = 0; !input_stalled(command);) {
        /* What was read ahead raises no event. A fast sender must leave others their turn. */
        bool readable = client->socket.ready & ~(uint32_t)EPOLLOUT;
        if (!guest_frame_waits(&client->input) && (!readable || taken > INPUT_PER_PASS))
            return;
        struct guest_frame frame;
        enum guest_read result = guest_read(client->socket.fd, &client->input, &frame);
        if (result == GUEST_READ_WAIT) {
            source_take(&client->socket);
            return;
        }
        if (result != GUEST_READ_FRAME) {
            detach(command);
            return;
        }
        taken += frame.length;
        obey(command, &frame);
        feed(command);
    }
}

static bool listening(const struct command *command)
{
    return command->client && !command->client_left;
}

static bool output_stalled(const struct command *command)
{
    return listening(command) &&
           (command->client->output.length > 0 || backlog_pending(&command->backlog));
}

static void send_output(struct command *command)
{
    if (!listening(command))
        return;
    struct client *client = command->client;
    if (!guest_flush(client->socket.fd, &client->output) ||
        (!client->output.length && !backlog_send(&command->backlog, client->socket.fd)))
        command->client_left = true;
}

static void relay_output(struct command *command)
{
    struct guest_frame output;
    while (!output_stalled(command) &&
           program_read(&command->program, command->stage == DRAINING, &output)) {
        if (output.length > command->output_left) {
            output.length = (uint32_t)command->output_left;
            kill_for(command, GUEST_END_OUTPUT_LIMIT);
        }
        command->output_left -= output.length;
        /* A client that is leaving has yet to say what it saw, so nothing may be dropped. */
        if (output.length > 0)
            backlog_add(&command->backlog, command->client ? command->client->socket.fd : -1,
                        &output);
        send_output(command);
    }
}

static void put_ending(struct command *command)
{
    const struct program *program = &command->program;
    struct buffer *frames = &command->backlog.frames;
    int status = program->child.status;
    enum guest_end end = WIFSIGNALED(status) ? GUEST_END_SIGNALED : GUEST_END_EXITED;
    if (program->failure)
        end = program->failure->number == ENOENT ? GUEST_END_NOT_FOUND : GUEST_END_CANNOT_RUN;
    else if (command->killed_for)
        end = command->killed_for;
    else if (child_ran_out_of_memory(&program->child))
        end = GUEST_END_OUT_OF_MEMORY;
    guest_begin(frames, GUEST_ENDED);
    guest_put_number(frames, TAG_END, end);
    guest_put_number(frames, TAG_STATUS, WIFEXITED(status) ? WEXITSTATUS(status) : 0);
    guest_put_number(frames, TAG_SIGNAL, WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    guest_put_text(frames, TAG_MESSAGE, program->failure ? program->failure->message : NULL);
}

static void announce(struct command *command)
{
    if (!command->client || command->program.failure)
        return;
    guest_begin(&command->client->output, GUEST_STARTED);
    guest_put_number(&command->client->output, TAG_PID, (uint64_t)command->program.child.pid);
}

static void follow_program(struct command *command)
{
    struct program *program = &command->program;
    if (command->timeout.expired && !program->child.reaped)
        kill_for(command, GUEST_END_TIMEOUT);
    if (command->stage == STARTING && program_settled(program)) {
        command->stage = RUNNING;
        announce(command);
    }
    if (command->stage == RUNNING && program->child.ended) {
        command->stage = DRAINING;
        program_mark_output(program);
    }
    send_output(command);
    if (command->stage == RUNNING || command->stage == DRAINING)
        relay_output(command);
    if (command->stage == DRAINING && !program_owes_output(program)) {
        command->stage = ENDED;
        put_ending(command);
        send_output(command);
        stop_timers(command);
        program_close(program);
    }
}

static void choose_events(struct command *command)
{
    program_want_output(&command->program, command->stage == RUNNING && !output_stalled(command) &&
                                               !command->client_left);
    if (!command->client)
        return;
    /* While stdin is stalled, only an edge can tell that the client has left. */
    source_want(&command->client->socket, EPOLLIN | EPOLLRDHUP |
                                              (input_stalled(command) ? EPOLLET : 0) |
                                              (output_stalled(command) ? EPOLLOUT : 0));
}

static void forget_oldest_unclaimed(void)
{
    struct command *oldest = NULL;
    size_t count = 0;
    for (struct command *command = commands; command; command = command->next) {
        if (command->stage == ENDED && !command->client) {
            oldest = command;
            count++;
        }
    }
    if (count > UNCLAIMED_MAX)
        destroy(oldest);
}

static void advance(void *self)
{
    struct command *command = self;
    if (command->client)
        read_client(command);
    else
        feed(command);
    follow_program(command);
    if (!command->backlog.keep && !listening(command)) {
        child_kill(&command->program.child);
        destroy(command);
    } else if (command->stage != ENDED || command->client) {
        choose_events(command);
    } else if (command->backlog.frames.length == 0) {
        destroy(command);
    } else {
        forget_oldest_unclaimed();
    }
}

static void adopt(struct command *command, struct client *client)
{
    command->client = client;
    client->socket.owner = (struct owner){advance, command};
    client->socket.ready = 0;
}

void command_start(struct client *client, const struct guest_frame *request)
{
    uint64_t flags = guest_number(request, TAG_FLAGS);
    struct program_options options = {
        .request = request,
        .victim = flags & GUEST_EXEC_PTY ? OOM_KILLS_LARGEST : OOM_KILLS_ALL,
    };
    struct command *command = calloc(1, sizeof *command);
    struct owner owner = {advance, command};
    if (!command || !program_start(&command->program, &options, owner)) {
        client_refuse(client, errno, "cannot start a process: %s", strerror(errno));
        free(command);
        return;
    }
    command->next = commands;
    commands = command;
    buffer_add(&command->request, request->data, request->length);
    command->backlog.keep = flags & GUEST_EXEC_BACKGROUND;
    command->output_left = guest_number(request, TAG_LIMIT) ?: UINT64_MAX;
    timer_start(&command->timeout, guest_number(request, TAG_TIMEOUT_MS), owner);
    adopt(command, client);
    advance(command);
}

/* Refuses the client if there is none. */
static struct command *find(struct client *client, const struct guest_frame *request, bool running)
{
    uint64_t pid = guest_number(request, TAG_PID);
    for (struct command *command = commands; command; command = command->next) {
        const struct child *child = &command->program.child;
        if ((uint64_t)child->pid == pid && !(running && child->reaped))
            return command;
    }
    client_refuse(client, ESRCH, "no %scommand has pid %" PRIu64, running ? "running " : "", pid);
    return NULL;
}

/* Takes what the present client has sent, as it may just have said goodbye, and drops it. */
static void dismiss_client(struct command *command)
{
    if (!command->client)
        return;
    command->client_left = true;
    command->client->socket.ready = EPOLLIN;
    read_client(command);
    detach(command);
}

static struct command *find_in_background(struct client *client, const struct guest_frame *request)
{
    struct command *command = find(client, request, false);
    if (!command || command->backlog.keep)
        return command;
    client_refuse(client, EINVAL, "only a background command can be attached to");
    return NULL;
}

void command_peek(struct client *client, const struct guest_frame *request)
{
    const struct command *command = find_in_background(client, request);
    if (!command)
        return;
    buffer_add(&client->output, command->backlog.frames.data, command->backlog.frames.length);
    client_succeed(client);
}

void command_attach(struct client *client, const struct guest_frame *request)
{
    struct command *command = find_in_background(client, request);
    if (!command)
        return;
    dismiss_client(command);
    if (command->stage == ENDED && command->backlog.frames.length == 0) {
        client_refuse(client, ESRCH, "that command has ended");
    } else {
        adopt(command, client);
        if (command->stage != STARTING)
            announce(command);
    }
    advance(command);
}

void command_signal(struct client *client, const struct guest_frame *request)
{
    int number = (int)guest_number(request, TAG_SIGNAL);
    struct command *command = find(client, request, true);
    if (!command)
        return;
    if (number == SIGKILL)
        child_kill(&command->program.child);
    else
        child_signal(&command->program.child, number);
    client_succeed(client);
}

void command_resize(struct client *client, const struct guest_frame *request)
{
    struct command *command = find(client, request, true);
    if (!command)
        return;
    if (program_resize(&command->program, request))
        client_succeed(client);
    else
        client_refuse(client, EINVAL, "that command has no terminal");
}

void commands_list(struct client *client, const struct guest_frame *request)
{
    (void)request;
    for (const struct command *command = commands; command; command = command->next) {
        if (command->stage == ENDED && !command->backlog.keep)
            continue;
        guest_begin(&client->output, GUEST_ENTRY);
        guest_put_number(&client->output, TAG_PID, (uint64_t)command->program.child.pid);
        guest_put_number(&client->output, TAG_RUNNING, !command->program.child.reaped);
        guest_put_plain(&client->output, command->request.data, command->request.length);
    }
    client_succeed(client);
}

void commands_drop_orphans(void)
{
    for (struct command *command = commands; command; command = command->next) {
        if (!command->backlog.keep && client_gone(command->client))
            child_kill(&command->program.child);
    }
}
