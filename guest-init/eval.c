#include "guest-init/eval.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/util.h"
#include "guest-init/python.h"

#define CAUSE_SIZE 128
/* SIGINT is repeated, since a cell may catch one, or be ignoring it while it starts a child. */
#define INTERRUPT_INTERVAL_MS 1000

struct cell {
    struct client *client; /* NULL once it has left */
    struct buffer request;
    struct timer timeout;
    enum guest_cell_end stopped_for; /* or 0 */
    struct cell *next;
};

/* Of a context's first cell. */
enum progress {
    WAITING,
    SENT,
    RUNNING, /* only now does the worker heed SIGINT */
    SIGNALED,
};

struct context {
    struct python *python;
    struct cell *cells; /* in the order in which they run */
    enum progress progress;
    struct timer grace;
    unsigned signals_left;
    bool lost_variables; /* with no client to hear of it, so the next cell is told */
    struct context *next;
    char name[];
};

static struct context *contexts;

static void advance(void *self);

static void remove_cell(struct context *context, struct cell **place)
{
    struct cell *cell = *place;
    if (place == &context->cells) {
        context->progress = WAITING;
        timer_stop(&context->grace);
    }
    *place = cell->next;
    timer_stop(&cell->timeout);
    buffer_free(&cell->request);
    free(cell);
}

static void end_cell(struct context *context, struct cell **place, enum guest_cell_end end,
                     const char *cause)
{
    struct client *client = (*place)->client;
    bool ran = context->python && place == &context->cells && context->progress != WAITING;
    if (client) {
        guest_begin(&client->output, GUEST_ENDED);
        guest_put_number(&client->output, TAG_END, end);
        guest_put_number(&client->output, TAG_CELL, ran ? context->python->cells : 0);
        guest_put_text(&client->output, TAG_MESSAGE, cause);
        client_finish(client);
    }
    remove_cell(context, place);
}

static void refuse_cell(struct context *context, int number, const char *why)
{
    if (context->cells->client)
        client_refuse(context->cells->client, number, "cannot start Python: %s", why);
    remove_cell(context, &context->cells);
}

/* Ends the interpreter, and the cell that is in it. */
static void drop_python(struct context *context, const char *cause)
{
    if (!context->python)
        return;
    const struct launch_failure *failure = context->python->program.failure;
    bool in_cell = context->progress != WAITING && context->cells;
    if (!in_cell || !context->cells->client)
        context->lost_variables = context->python->cells > 0;
    if (in_cell && failure)
        refuse_cell(context, failure->number, failure->message);
    else if (in_cell)
        end_cell(context, &context->cells, GUEST_CELL_CRASHED, cause);
    python_free(TAKE_POINTER(context->python));
}

/* The numpy that it had loaded ahead has been replaced, so its first cell gets a new one. */
static bool restart_if_stale(struct context *context)
{
    const struct python *python = context->python;
    int status = python->program.child.status;
    if (!python->was_prepared || python->cells != 1 || context->progress != SENT ||
        !WIFEXITED(status) || WEXITSTATUS(status) != GUEST_WORKER_STALE_STATUS)
        return false;
    python_free(TAKE_POINTER(context->python));
    context->progress = WAITING;
    return true;
}

static void explain_exit(struct context *context)
{
    const struct child *child = &context->python->program.child;
    char cause[CAUSE_SIZE];
    if (child_ran_out_of_memory(child))
        snprintf(cause, sizeof cause, "the interpreter ran out of memory");
    else if (WIFSIGNALED(child->status))
        snprintf(cause, sizeof cause, "the interpreter was killed by signal %d (%s)",
                 WTERMSIG(child->status), strsignal(WTERMSIG(child->status)));
    else
        snprintf(cause, sizeof cause, "the interpreter exited with status %d",
                 WEXITSTATUS(child->status));
    drop_python(context, cause);
}

static void stop(struct cell *cell, enum guest_cell_end reason)
{
    if (!cell->stopped_for)
        cell->stopped_for = reason;
}

static void lose_client(struct cell *cell)
{
    client_free(TAKE_POINTER(cell->client));
    stop(cell, GUEST_CELL_INTERRUPTED);
}

/* All that a client can say is GUEST_CANCEL. */
static void listen_to(struct cell *cell)
{
    struct client *client = cell->client;
    struct guest_frame frame;
    if (cell->timeout.expired)
        stop(cell, GUEST_CELL_TIMEOUT);
    if (!client || !(source_take(&client->socket) || guest_frame_waits(&client->input)))
        return;
    enum guest_read result = guest_read(client->socket.fd, &client->input, &frame);
    if (result == GUEST_READ_FRAME)
        stop(cell, GUEST_CELL_INTERRUPTED);
    else if (result != GUEST_READ_WAIT)
        lose_client(cell);
}

static void listen_to_clients(struct context *context)
{
    for (struct cell **place = &context->cells; *place;) {
        listen_to(*place);
        if ((*place)->stopped_for && (place != &context->cells || context->progress == WAITING))
            end_cell(context, place, (*place)->stopped_for, NULL);
        else
            place = &(*place)->next;
    }
}

static void pass_on(struct cell *cell, const struct guest_frame *frame)
{
    if (!cell->client)
        return;
    guest_begin(&cell->client->output, frame->type);
    guest_put_plain(&cell->client->output, frame->data, frame->length);
}

/* Whether the running cell's client has yet to take what it was sent. */
static bool stalled(struct context *context)
{
    struct client *client = context->progress == WAITING ? NULL : context->cells->client;
    if (client && !guest_flush(client->socket.fd, &client->output)) {
        lose_client(context->cells);
        return false;
    }
    return client && client->output.length > 0;
}

static void follow_python(struct context *context)
{
    struct guest_frame frame;
    while (!stalled(context) && python_read(context->python, &frame)) {
        /* What threads and children write between cells has no reader. */
        if (context->progress == WAITING)
            continue;
        if (frame.type == GUEST_STARTED) {
            context->progress = RUNNING;
        } else if (frame.type == GUEST_ENDED) {
            enum guest_cell_end end = (enum guest_cell_end)guest_number(&frame, TAG_END);
            /* Within os.system, the worker does not even see the signal. */
            if (context->progress == SIGNALED)
                end = context->cells->stopped_for;
            end_cell(context, &context->cells, end, NULL);
        } else {
            pass_on(context->cells, &frame);
        }
    }
    if (python_finished(context->python) && !restart_if_stale(context))
        explain_exit(context);
}

static void interrupt(struct context *context)
{
    /* A task of an earlier cell may be keeping the worker from starting this one. */
    bool may_be_held_up =
        context->progress == SENT && context->python && context->python->cells > 1;
    if (context->progress == RUNNING || may_be_held_up) {
        context->progress = SIGNALED;
        context->signals_left = GUEST_INTERRUPT_GRACE_MS / INTERRUPT_INTERVAL_MS;
    } else if (!context->grace.expired) {
        return;
    }
    if (context->signals_left == 0) {
        drop_python(context,
                    "the cell did not stop when interrupted, so its interpreter was killed");
        return;
    }
    /* A wait for the client is not the cell's fault. */
    if (!stalled(context))
        context->signals_left--;
    child_signal(&context->python->program.child, SIGINT);
    timer_start(&context->grace, INTERRUPT_INTERVAL_MS, (struct owner){advance, context});
}

static void send_next_cell(struct context *context)
{
    static const char notice[] = "thaw: the interpreter was restarted; its variables are gone\n";
    struct guest_frame request = guest_content(&context->cells->request);
    if (context->python && !python_suits(context->python, &request))
        drop_python(context, NULL);
    if (!context->python)
        context->python = python_start(&request, (struct owner){advance, context});
    if (!context->python) {
        refuse_cell(context, errno, strerror(errno));
        return;
    }
    if (context->lost_variables)
        pass_on(context->cells,
                &(struct guest_frame){GUEST_STDERR, sizeof notice - 1, (const uint8_t *)notice});
    context->lost_variables = false;
    python_run(context->python, &request);
    context->progress = SENT;
}

static struct context **find(const char *name)
{
    struct context **place = &contexts;
    while (*place && strcmp((*place)->name, name) != 0)
        place = &(*place)->next;
    return place;
}

static void advance(void *self)
{
    struct context *context = self;
    listen_to_clients(context);
    if (context->python)
        follow_python(context);
    if (context->progress != WAITING && context->cells->stopped_for)
        interrupt(context);
    while (context->progress == WAITING && context->cells)
        send_next_cell(context);
    for (struct cell *cell = context->cells; cell; cell = cell->next) {
        if (cell->client)
            source_want(&cell->client->socket,
                        EPOLLIN | (cell->client->output.length ? EPOLLOUT : 0));
    }
    if (context->python) {
        const struct client *client = context->cells ? context->cells->client : NULL;
        python_want_frames(context->python, !client || client->output.length == 0);
    } else if (!context->lost_variables) {
        *find(context->name) = context->next;
        free(context);
    }
}

static struct context *find_or_make(const char *name)
{
    struct context **place = find(name);
    size_t size = strlen(name) + 1;
    if (!*place) {
        *place = calloc(1, sizeof **place + size);
        if (*place)
            memcpy((*place)->name, name, size);
    }
    return *place;
}

void eval_start(struct client *client, const struct guest_frame *request)
{
    struct context *context = find_or_make(guest_text(request, TAG_CONTEXT) ?: "");
    struct cell *cell = context ? calloc(1, sizeof *cell) : NULL;
    if (!cell) {
        client_refuse(client, ENOMEM, "the guest is out of memory");
        return;
    }
    cell->client = client;
    client->socket.owner = (struct owner){advance, context};
    buffer_add(&cell->request, request->data, request->length);
    timer_start(&cell->timeout, guest_number(request, TAG_TIMEOUT_MS), client->socket.owner);
    struct cell **place = &context->cells;
    while (*place)
        place = &(*place)->next;
    *place = cell;
    advance(context);
}

void eval_forget(struct client *client, const struct guest_frame *request)
{
    struct context *context = *find(guest_text(request, TAG_CONTEXT) ?: "");
    if (context) {
        drop_python(context, "the interpreter was ended on request");
        context->lost_variables = false;
        advance(context);
    }
    client_succeed(client);
}
