/* Whichever listener runs out of output reads the next event, for all of them. */
#include "tools/server/shared_command.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tools/common/text.h"

/* A listener that lags this far behind another is dropped, so that it holds up nobody. */
#define BACKLOG_MAX (16 * MIB)

struct shared_command {
    thaw_process *process;
    uint32_t pid;
    uint32_t flags;
    pthread_mutex_t writing;

    /* Under the machine's lock. */
    unsigned shares;
    struct shared_command *next;

    pthread_mutex_t reading; /* over the rest, and the listeners' members */
    struct share *listeners;
    bool has_ended;
};

struct share {
    struct shared_command *command;
    int wake; /* -1 unless it listens */
    struct buffer backlog;
    bool is_done;
    thaw_error outcome;
    struct share *next;
};

static json_t *wrap(const char *kind, json_t *content)
{
    return json_pack("{s:{s:o}}", "event", kind, content);
}

static void release_share(struct request *request)
{
    struct share *share = request->state;
    struct shared_command *command = share->command;
    pthread_mutex_lock(&command->reading);
    struct share **listener = &command->listeners;
    while (*listener && *listener != share)
        listener = &(*listener)->next;
    if (*listener)
        *listener = share->next;
    pthread_mutex_unlock(&command->reading);
    if (share->wake >= 0)
        close(share->wake);
    buffer_free(&share->backlog);
    free(share);

    pthread_mutex_lock(&request->machine->lock);
    if (--command->shares == 0) {
        struct shared_command **place = &request->machine->commands;
        while (*place != command)
            place = &(*place)->next;
        *place = command->next;
        thaw_process_close(command->process);
        free(command);
    }
    pthread_mutex_unlock(&request->machine->lock);
}

/* This and add_share need the machine's lock. */
static struct shared_command *add_command(struct machine *machine, thaw_process *process,
                                          uint32_t pid, uint32_t flags)
{
    struct shared_command *command = allocate(sizeof *command);
    command->process = process;
    command->pid = pid;
    command->flags = flags;
    pthread_mutex_init(&command->reading, NULL);
    pthread_mutex_init(&command->writing, NULL);
    command->next = machine->commands;
    machine->commands = command;
    return command;
}

static int32_t add_share(struct request *request, struct shared_command *command, bool listens,
                         thaw_error *error)
{
    struct share *share = allocate(sizeof *share);
    share->command = command;
    share->wake = listens ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    command->shares++;
    request->state = share;
    request->release = release_share;
    if (listens && share->wake < 0)
        return fail_system(error, "cannot follow a command");

    pthread_mutex_lock(&command->reading);
    bool has_ended = command->has_ended;
    if (listens) {
        share->next = command->listeners;
        command->listeners = share;
    }
    pthread_mutex_unlock(&command->reading);
    if (has_ended)
        return fail(error, THAW_E_NOT_FOUND, "the command %u has ended", command->pid);
    if (listens)
        add_frame(&request->output, FRAME_MESSAGE,
                  wrap("start", json_pack("{s:I}", "pid", (json_int_t)command->pid)));
    return THAW_OK;
}

static int32_t fail_at_timeout(thaw_error *error)
{
    return fail(error, THAW_E_TIMEOUT, "the command was killed at its timeout");
}

static int32_t fail_to_start(const thaw_process_event *ended, thaw_error *error)
{
    if (ended->end == THAW_END_TIMEOUT)
        return fail_at_timeout(error);
    if (ended->length == 0)
        return fail(error, THAW_E_SYSTEM, "the command ended before it had started: %s",
                    command_end_name(ended->end));
    return fail_invalid(error, "cannot start the command: %.*s", (int)ended->length, ended->data);
}

int32_t share_new_command(struct request *request, const thaw_exec_options *options,
                          thaw_error *error)
{
    thaw_process *process;
    thaw_process_event event = {.size = sizeof event};
    TRY(thaw_process_start(request->sandbox, options, &process, error));
    int32_t status = thaw_process_read(process, GUEST_TIMEOUT_MS, &event, error);
    if (status == THAW_OK && event.type != THAW_PROCESS_STARTED)
        status = fail_to_start(&event, error);
    if (status != THAW_OK) {
        thaw_process_close(process);
        return status;
    }
    pthread_mutex_lock(&request->machine->lock);
    status = add_share(request, add_command(request->machine, process, event.pid, options->flags),
                       true, error);
    pthread_mutex_unlock(&request->machine->lock);
    return status;
}

static void note_flags(void *context, const thaw_process_info *info)
{
    thaw_process_info *wanted = context;
    if (info->pid == wanted->pid)
        wanted->flags = info->flags;
}

static int32_t find_or_attach(struct machine *machine, uint32_t pid, struct shared_command **found,
                              thaw_error *error)
{
    for (*found = machine->commands; *found; *found = (*found)->next) {
        if ((*found)->pid == pid)
            return THAW_OK;
    }
    thaw_process *process;
    thaw_process_info info = {.pid = pid};
    TRY(thaw_process_list(machine->sandbox, note_flags, &info, GUEST_TIMEOUT_MS, error));
    TRY(thaw_process_attach(machine->sandbox, pid, GUEST_TIMEOUT_MS, &process, error));
    *found = add_command(machine, process, pid, info.flags);
    return THAW_OK;
}

int32_t share_running_command(struct request *request, uint32_t pid, bool listens,
                              thaw_error *error)
{
    struct shared_command *command;
    pthread_mutex_lock(&request->machine->lock);
    int32_t status = find_or_attach(request->machine, pid, &command, error);
    if (status == THAW_OK)
        status = add_share(request, command, listens, error);
    pthread_mutex_unlock(&request->machine->lock);
    return status;
}

int32_t share_write(struct request *request, const struct buffer *input, thaw_error *error)
{
    struct shared_command *command = ((struct share *)request->state)->command;
    if (!(command->flags & (THAW_EXEC_STDIN | THAW_EXEC_PTY)))
        return fail_invalid(error, "the command %u was started without stdin", command->pid);
    int32_t status = THAW_OK;
    pthread_mutex_lock(&command->writing);
    for (uint64_t done = 0, written = 0; status == THAW_OK && done < input->length; done += written)
        status = thaw_process_write(command->process, buffer_text(input) + done,
                                    input->length - done, GUEST_TIMEOUT_MS, &written, error);
    pthread_mutex_unlock(&command->writing);
    return status;
}

int32_t share_close_input(struct request *request, thaw_error *error)
{
    struct shared_command *command = ((struct share *)request->state)->command;
    pthread_mutex_lock(&command->writing);
    int32_t status = thaw_process_close_stdin(command->process, GUEST_TIMEOUT_MS, error);
    pthread_mutex_unlock(&command->writing);
    return status;
}

/* In the words of E2B's own agent, which has no exit code for a signal. */
static json_t *describe_end(const thaw_process_event *event)
{
    bool exited = event->end == THAW_END_EXITED;
    AUTO_FREE char *status = exited ? formatted("exit status %d", event->status)
                             : event->end == THAW_END_OUT_OF_MEMORY
                                 ? formatted("signal: killed, out of memory")
                                 : formatted("signal: %s", sigdescr_np(event->signal) ?: "unknown");
    return json_pack("{s:i, s:b, s:s, s:s*}", "exitCode", exited ? event->status : -1, "exited",
                     exited, "status", status, "error", event->status ? status : NULL);
}

/* Leaves `frame` empty for an event that says nothing, and fails for one that ends in an error. */
static int32_t read_frame(struct shared_command *command, struct buffer *frame, thaw_error *error)
{
    thaw_process_event event = {.size = sizeof event};
    int32_t status = thaw_process_read(command->process, 0, &event, error);
    command->has_ended = status ? status != THAW_E_TIMEOUT : event.type == THAW_PROCESS_ENDED;
    TRY(status);
    const char *stream = event.type == THAW_PROCESS_STDERR ? "stderr" : "stdout";
    if (event.end == THAW_END_TIMEOUT)
        return fail_at_timeout(error);
    if (event.type == THAW_PROCESS_ENDED)
        add_frame(frame, FRAME_MESSAGE, wrap("end", describe_end(&event)));
    else if (event.type != THAW_PROCESS_STARTED)
        add_frame(frame, FRAME_MESSAGE,
                  wrap("data", json_pack("{s:o}", command->flags & THAW_EXEC_PTY ? "pty" : stream,
                                         json_base64(event.data, event.length))));
    return THAW_OK;
}

/* False if there is nothing to read yet. */
static bool read_for_all(struct shared_command *command, const struct share *reader)
{
    AUTO_BUFFER struct buffer frame = {0};
    thaw_error error;
    error.code = read_frame(command, &frame, &error);
    if (error.code && !command->has_ended)
        return false;
    for (struct share *share = command->listeners; share; share = share->next) {
        if (share->is_done)
            continue;
        share->is_done = command->has_ended || share->backlog.length > BACKLOG_MAX;
        if (error.code)
            share->outcome = error;
        else if (share->backlog.length > BACKLOG_MAX)
            error_set(&share->outcome, THAW_E_LIMIT,
                      "this client fell too far behind another of the same command");
        else
            buffer_add(&share->backlog, frame.data, frame.length);
        if (share != reader)
            eventfd_write(share->wake, 1);
    }
    return true;
}

int32_t relay_command(struct request *request, thaw_error *error)
{
    struct share *share = request->state;
    struct shared_command *command = share->command;
    eventfd_read(share->wake, &(eventfd_t){0});
    pthread_mutex_lock(&command->reading);
    bool has_news = share->backlog.length || share->is_done || read_for_all(command, share);
    buffer_add(&request->output, share->backlog.data, share->backlog.length);
    share->backlog.length = 0;
    request->is_finished = share->is_done;
    int64_t poll_ms = thaw_process_poll_ms(command->process);
    pthread_mutex_unlock(&command->reading);
    if (request->is_finished && share->outcome.code)
        return (*error = share->outcome).code;
    if (has_news)
        return THAW_OK;

    int64_t keepalive_ms = request_keepalive_ms(request);
    int32_t status =
        request_wait(request, thaw_process_fd(command->process), share->wake,
                     poll_ms == THAW_FOREVER ? keepalive_ms : MIN(poll_ms, keepalive_ms), error);
    if (status != THAW_E_TIMEOUT)
        return status;
    add_frame(&request->output, FRAME_MESSAGE, wrap("keepalive", json_object()));
    return poll_ms == THAW_FOREVER ? check_guest_answers(request, error) : THAW_OK;
}
