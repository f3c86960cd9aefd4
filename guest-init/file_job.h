/* Each file request is served by a child, as its user, so init never waits for a disk or FIFO. */
#ifndef GUEST_INIT_FILE_JOB_H
#define GUEST_INIT_FILE_JOB_H

#include <stdnoreturn.h>

#include "guest-init/client.h"

request_handler file_job_start;

/* The same for a connection to a port, which goes on after its client has stopped sending. */
request_handler tcp_port_start;

/* The rest is for that child. Its calls wait, and sending ends it if the library has gone. */
struct file_job {
    struct client *client;
    struct buffer *reply;
    struct guest_frame request;
    const char *path;
    uint64_t flags;
};

void job_send(struct file_job *job, struct buffer *frames);
bool job_receive(struct file_job *job, struct guest_frame *frame);
void job_say(struct file_job *job, enum guest_type type);

/* Waits for input on `fd`, unless the library goes first. */
void job_wait_for(struct file_job *job, int fd);

/* Ends the job with the errno `number` and "cannot ACTION PATH: WHY". */
noreturn void job_refuse(struct file_job *job, int number, const char *action, const char *path,
                         const char *why);

/* Unless `succeeded`, the same with errno and its text. */
void job_require(struct file_job *job, bool succeeded, const char *action, const char *path);

/* In files.c, watch.c, overlay_changes.c and tcp_port.c. */
void files_serve(struct file_job *job);
noreturn void watch_serve(struct file_job *job);
void overlay_serve_changes(struct file_job *job);
void tcp_port_serve(struct file_job *job);

/* In attributes.c. Both are for the extended attributes that have the request's prefix. */
void attributes_replace(struct file_job *job, int fd);
void attributes_describe(struct file_job *job, const char *path);

#endif
