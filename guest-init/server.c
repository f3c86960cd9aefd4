#include "guest-init/server.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/util.h"
#include "guest-init/child.h"
#include "guest-init/command.h"
#include "guest-init/eval.h"
#include "guest-init/file_job.h"
#include "guest-init/mounts.h"
#include "guest-init/python.h"

/* Out of descriptors or memory, accepting rests for this long. */
#define ACCEPT_RETRY_MS 50

static const struct {
    enum guest_type type;
    request_handler *serve;
} handlers[] = {
    {GUEST_EXEC, command_start},          {GUEST_ATTACH, command_attach},
    {GUEST_SIGNAL, command_signal},       {GUEST_RESIZE, command_resize},
    {GUEST_LIST_COMMANDS, commands_list}, {GUEST_EVAL, eval_start},
    {GUEST_FORGET, eval_forget},          {GUEST_READ, file_job_start},
    {GUEST_WRITE, file_job_start},        {GUEST_STAT, file_job_start},
    {GUEST_LIST, file_job_start},         {GUEST_MKDIR, file_job_start},
    {GUEST_MOVE, file_job_start},         {GUEST_REMOVE, file_job_start},
    {GUEST_WATCH, file_job_start},        {GUEST_COPY_IN, file_job_start},
    {GUEST_COPY_OUT, file_job_start},     {GUEST_CHANGES, file_job_start},
    {GUEST_PEEK, command_peek},
};

static struct server_options machine;
static struct source control;
static struct source requests;
static struct timer accept_retry;
static bool frozen;

static void refuse_unknown(struct client *client, const char *what, uint32_t number)
{
    client_refuse(client, ENOSYS,
                  "this sandbox's guest-init (protocol %d) is too old to know %s %u; "
                  "start from a newer snapshot",
                  GUEST_VERSION, what, number);
}

static request_handler *handler_for(uint32_t type)
{
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (handlers[i].type == type)
            return handlers[i].serve;
    }
    return type == GUEST_CONNECT ? machine.connect : NULL;
}

static void dispatch(struct client *client, const struct guest_frame *request)
{
    uint32_t tag;
    request_handler *serve = handler_for(request->type);
    if (!serve)
        refuse_unknown(client, "request", request->type);
    else if (guest_unknown_field(request, &tag))
        refuse_unknown(client, "field", tag);
    else
        serve(client, request);
}

static void read_request(void *self)
{
    struct client *client = self;
    struct guest_frame request;
    enum guest_read result = guest_read(client->socket.fd, &client->input, &request);
    if (result == GUEST_READ_FRAME)
        dispatch(client, &request);
    else if (result == GUEST_READ_WAIT)
        source_want(&client->socket, EPOLLIN | EPOLLRDHUP);
    else
        client_free(client);
}

static void freeze(bool sync)
{
    mounts_resume();
    /* Before the freeze, as a frozen FUSE server would hold it up for ever. */
    if (sync)
        machine.sync();
    cgroups_tidy();
    cgroups_freeze();
    mounts_park();
    frozen = true;
}

static void wake(const struct guest_frame *request)
{
    machine.refresh(request);
    if (guest_number(request, TAG_CLONE))
        python_note_clone();
    mounts_resume();
    commands_drop_orphans();
    if (frozen)
        cgroups_thaw();
    frozen = false;
}

static void wait_readable(int fd)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    poll(&watched, 1, -1);
}

static void obey_control(struct client *client, const struct guest_frame *request)
{
    uint32_t tag;
    if (request->type == GUEST_WAKE) {
        /* Nobody waits for an answer, so a wake is never refused. */
        wake(request);
        client_free(client);
    } else if (guest_unknown_field(request, &tag)) {
        refuse_unknown(client, "field", tag);
    } else if (request->type == GUEST_NETWORK && machine.network) {
        machine.network(client, request);
    } else if (request->type == GUEST_AUDIT && machine.audit) {
        machine.audit(client, request);
    } else if (request->type >= GUEST_SHARE_STREAM && request->type <= GUEST_UNMOUNT &&
               machine.mounts) {
        machine.mounts(client, request);
    } else if (request->type != GUEST_PING && request->type != GUEST_FREEZE) {
        refuse_unknown(client, "request", request->type);
    } else {
        if (request->type == GUEST_FREEZE)
            freeze(guest_number(request, TAG_SYNC));
        guest_begin(&client->output, GUEST_OK);
        guest_put_number(&client->output, TAG_VERSION, GUEST_VERSION);
        if (request->type == GUEST_PING)
            guest_put_number(&client->output, TAG_CPU_US, cgroups_cpu_us());
        guest_flush(client->socket.fd, &client->output);
        client_free(client);
    }
}

static struct client *accept_client(int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    return fd < 0 ? NULL : client_new(fd);
}

/* Waits for the request, which follows at once, so that a freeze cannot overtake a wake. */
static bool serve_one_control(void)
{
    struct client *client = accept_client(control.fd);
    if (!client)
        return false;
    struct guest_frame request;
    enum guest_read result;
    while ((result = guest_read(client->socket.fd, &client->input, &request)) == GUEST_READ_WAIT)
        wait_readable(client->socket.fd);
    if (result == GUEST_READ_FRAME)
        obey_control(client, &request);
    else
        client_free(client);
    return true;
}

/* Returns only when awake: while frozen, init does nothing else. */
static void serve_control(void *self)
{
    (void)self;
    for (;;) {
        if (serve_one_control())
            continue;
        if (!frozen)
            return;
        wait_readable(control.fd);
    }
}

static void accept_request(void *self)
{
    source_want(&requests, EPOLLIN);
    struct client *client = accept_client(requests.fd);
    if (!client) {
        if (errno != EAGAIN) {
            source_want(&requests, 0);
            timer_start(&accept_retry, ACCEPT_RETRY_MS, requests.owner);
        }
        return;
    }
    /* A wake that was sent earlier comes first, also after a mere pause. */
    serve_control(self);
    client->socket.owner = (struct owner){read_request, client};
    read_request(client);
}

bool server_open(const struct server_options *options)
{
    machine = *options;
    if (!events_open() || !children_open())
        return false;
    control = (struct source){.fd = options->control, .owner.notify = serve_control};
    requests = (struct source){.fd = options->requests, .owner.notify = accept_request};
    source_want(&control, EPOLLIN);
    source_want(&requests, EPOLLIN);
    freeze(false);
    return true;
}

noreturn void server_run(void)
{
    serve_control(NULL);
    for (;;)
        events_run_once();
}
