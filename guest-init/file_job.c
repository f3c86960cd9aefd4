#include "guest-init/file_job.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

#define MESSAGE_SIZE 1024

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
