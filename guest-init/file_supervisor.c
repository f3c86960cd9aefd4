/* Starts the child for a file request, and sees it out. */
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/util.h"
#include "guest-init/child.h"
#include "guest-init/file_job.h"
#include "guest-init/user.h"

/* A child whose client has left gets this long to notice and clear up. */
#define NOTICE_MS 1000

struct supervisor {
    struct child child;
    struct client *client;
    struct timer notice;
};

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
    /* Root's capabilities then outlast the change of user. */
    if (guest_number(request, TAG_PRIVILEGED) && user.uid != 0)
        job_require(&job, prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) == 0, "act for", name);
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

static void start_child(struct client *client, const struct guest_frame *request, uint32_t events)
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
    source_want(&client->socket, events);
}

void file_job_start(struct client *client, const struct guest_frame *request)
{
    start_child(client, request, EPOLLRDHUP);
}

void tcp_port_start(struct client *client, const struct guest_frame *request)
{
    start_child(client, request, 0);
}
