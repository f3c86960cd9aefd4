#include "guest-init/file_job.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "guest-init/child.h"
#include "guest-init/user.h"

/* A child whose client has left gets this long to notice and clear up. */
#define NOTICE_MS 1000
#define MESSAGE_SIZE 1024

struct supervisor {
    struct child child;
    struct client *client;
    struct timer notice;
};

static void wait_on_client(const struct file_job *job, short events)
{
    struct pollfd watched = {.fd = job->client->socket.fd, .events = events};
    poll(&watched, 1, -1);
}

void job_send(struct file_job *job, struct buffer *frames)
{
    for (;;) {
        if (!guest_flush(job->client->socket.fd, frames))
            _exit(1);
        if (frames->length == 0)
            return;
        wait_on_client(job, POLLOUT);
    }
}

bool job_receive(struct file_job *job, struct guest_frame *frame)
{
    enum guest_read result;
    while ((result = guest_read(job->client->socket.fd, &job->client->input, frame)) ==
           GUEST_READ_WAIT)
        wait_on_client(job, POLLIN);
    return result == GUEST_READ_FRAME;
}

void job_say(struct file_job *job, enum guest_type type)
{
    guest_begin(job->reply, type);
    job_send(job, job->reply);
}

void job_wait_for(struct file_job *job, int fd)
{
    struct pollfd watched[] = {{fd, POLLIN, 0}, {job->client->socket.fd, POLLIN, 0}};
    if (poll(watched, COUNT_OF(watched), -1) > 0 && watched[1].revents)
        _exit(1);
}

noreturn void job_refuse(struct file_job *job, int number, const char *action, const char *path,
                         const char *why)
{
    char message[MESSAGE_SIZE];
    snprintf(message, sizeof message, "cannot %s %.800s: %s", action, path, why);
    guest_begin(job->reply, GUEST_ERROR);
    guest_put_number(job->reply, TAG_ERRNO, (uint64_t)number);
    guest_put_text(job->reply, TAG_MESSAGE, message);
    job_send(job, job->reply);
    /* As client_finish would, which cannot take over in the middle of a frame. */
    for (struct guest_frame unwanted; job_receive(job, &unwanted);)
        continue;
    _exit(1);
}

void job_require(struct file_job *job, bool succeeded, const char *action, const char *path)
{
    if (!succeeded)
        job_refuse(job, errno, action, path, strerror(errno));
}

static noreturn void serve(struct client *client, const struct guest_frame *request)
{
    /* Reading the client would overwrite the request. */
    struct buffer kept = {0};
    buffer_add(&kept, request->data, request->length);
    struct file_job job = {client, &client->output, guest_content(&kept), NULL, 0};
    job.request.type = request->type;
    job.path = guest_text(&job.request, TAG_PATH) ?: "";
    job.flags = guest_number(&job.request, TAG_FLAGS);
    if (!child_keep_only(&client->socket.fd, 1))
        _exit(1);
    client->socket.fd = 0;

    const char *name = guest_text(request, TAG_USER) ?: "";
    struct user user;
    if (!user_find(name, &user))
        job_refuse(&job, EINVAL, "act as", name, "no such user or group");
    job_require(&job, user_become(&user), "act as", name);
    const char *workdir = guest_text(request, TAG_WORKDIR);
    const char *target = request->type == GUEST_MOVE ? guest_text(request, TAG_TARGET) : NULL;
    if (workdir && (job.path[0] != '/' || (target && target[0] != '/')))
        job_require(&job, chdir(workdir) == 0, "enter", workdir);
    umask(0);
    files_serve(&job);
    _exit(0);
}

static void supervise(void *self)
{
    struct supervisor *supervisor = self;
    struct client *client = supervisor->client;
    if (supervisor->child.ended) {
        timer_stop(&supervisor->notice);
        child_release(&supervisor->child);
        if (supervisor->child.status == 0)
            client_finish(client);
        else
            client_free(client);
        free(supervisor);
    } else if (supervisor->notice.expired) {
        child_kill(&supervisor->child);
    } else {
        source_want(&client->socket, 0);
        timer_start(&supervisor->notice, NOTICE_MS, client->socket.owner);
    }
}

void file_job_start(struct client *client, const struct guest_frame *request)
{
    struct supervisor *supervisor = calloc(1, sizeof *supervisor);
    struct owner owner = {supervise, supervisor};
    pid_t pid = supervisor ? child_fork(&supervisor->child, OOM_KILLS_ALL, owner) : -1;
    if (pid == 0)
        serve(client, request);
    if (pid < 0) {
        client_refuse(client, errno, "cannot start a process: %s", strerror(errno));
        free(supervisor);
        return;
    }
    supervisor->client = client;
    buffer_free(&client->input);
    client->socket.owner = owner;
    source_want(&client->socket, EPOLLRDHUP);
}
