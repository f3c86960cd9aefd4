/* PID 1 of the lab: boots, waits to be saved and resumed, and serves one caller or a keeper. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "dev/lab/init/init.h"

enum {
    PORT_POLL_US = 10 * 1000
};

static void on_message(void *host, const struct link_frame *frame, const void *payload)
{
    if (frame->type == LINK_SESSION)
        kept_start_session(host, frame->stream, frame->value);
    else
        session_obey(host, frame, payload);
}

/* The kernel adds the port, and then learns that it is connected, in the background. */
static int open_port(void)
{
    glob_t ports;
    while (glob("/dev/vport*", 0, NULL, &ports) != 0)
        usleep(PORT_POLL_US);
    struct pollfd port = {must(open(ports.gl_pathv[0], O_RDWR | O_NONBLOCK), "the port"), 0, 0};
    globfree(&ports);
    while (poll(&port, 1, 0) != 0)
        usleep(PORT_POLL_US);
    return port.fd;
}

int main(void)
{
    if (getpid() != 1) {
        fputs("This is the lab's init, which only `thaw lab` can start.\n", stderr);
        return EXIT_FAILURE;
    }
    memory_exit_on_failure(LAB_FAILED);
    int children = watch_children();
    system_boot();
    struct link host = {.fd = open_port(), .on_message = on_message, .owner = &host};
    fputs("lab init: ready\n", stderr); /* machine.sh saves the machine on reading this */

    /* Only a private lab's init ever gets a command of its own. */
    while (!session_has_command()) {
        if (step_until_child_ends(&host, children))
            kept_reap(&host);
    }
    host.broken = false; /* the port may have hung up while the machine was resumed */
    session_serve(&host, children, true);
    for (;;)
        link_step(&host, NULL, 0, -1);
}
