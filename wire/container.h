/*
 * What thaw-runtime says to thaw-container, which makes and enters a container in the guest. The
 * two always come from one build, since the guest's image is named after that build.
 *
 * thaw-container runs once for each process, and connects to the port of the host that its argument
 * gives. A message is a 32-bit length and that many bytes, in words that each end with NUL. From
 * the host they are steps: a name and a fixed number of arguments.
 *
 * The first message makes the process, which then waits. It is answered with the reason for a
 * failure, or with nothing. So is each later one, unless it starts with a step that signals. If
 * the kernel has killed the process for its memory, CONTAINER_OUT_OF_MEMORY comes last, unasked.
 */
#ifndef WIRE_CONTAINER_H
#define WIRE_CONTAINER_H

#include "base/buffer.h"
#include "base/io.h"
#include "base/util.h"

#define CONTAINER_PROGRAM "/bin/thaw-container"
#define CONTAINER_MESSAGE_MAX (8 * MIB)
#define CONTAINER_OUT_OF_MEMORY "the container has run out of memory"

/* The one share: the container's root, and each bind mount's source under its number. */
#define CONTAINER_SHARE "/shared"
#define CONTAINER_ROOT_NAME "root"

/* The container's own CAs and the gateway's. */
#define CONTAINER_CA_BUNDLE "/dev/thaw-ca.crt"

/* A source is a path in the guest without its first slash. Any other path is the container's. */
#define STEP_LIMIT "limit"             /* FILE VALUE, of the container's cgroup */
#define STEP_SYSCTL "sysctl"           /* PATH VALUE, below /proc/sys */
#define STEP_HOST_NAME "host-name"     /* NAME */
#define STEP_DOMAIN_NAME "domain-name" /* NAME */
#define STEP_ROUTE "route"             /* ADDRESS, of the loopback range, which is the host's */
#define STEP_POD_INIT "pod-init"       /* adds a pid 1 that only waits, as `pause` does */
#define STEP_CREATE "create"           /* the steps after these two are the new process's */
#define STEP_JOIN "join"
#define STEP_MOUNT "mount"         /* TYPE PATH FLAGS OPTIONS NAME, which the mount table shows */
#define STEP_COPY_UP "copy-up"     /* the same, and then it holds what it hides */
#define STEP_BIND "bind"           /* SOURCE PATH FLAGS */
#define STEP_LINK "link"           /* TARGET PATH */
#define STEP_CONSOLE "console"     /* PATH */
#define STEP_DIRECTORY "directory" /* PATH, which is made */
#define STEP_TRUST "trust"         /* makes CONTAINER_CA_BUNDLE */
#define STEP_MASK "mask"           /* PATH */
#define STEP_READ_ONLY "read-only" /* PATH */
#define STEP_PIVOT "pivot"
#define STEP_OOM_SCORE "oom-score" /* NUMBER */
#define STEP_RLIMIT "rlimit"       /* NAME NUMBER SOFT HARD */
#define STEP_UMASK "umask"         /* NUMBER */
#define STEP_ENTER "enter"         /* PATH */
#define STEP_ARGUMENT "argument"   /* TEXT */
#define STEP_VARIABLE "variable"   /* NAME=VALUE */
#define STEP_INHERIT "inherit"     /* NAME, of a variable that the library has set */
#define STEP_GROUP "group"         /* GID */
#define STEP_SECCOMP "seccomp"     /* HEX, an instruction of the filter */
#define STEP_NO_NEW_PRIVILEGES "no-new-privileges"
#define STEP_USER "user" /* UID GID BOUNDING EFFECTIVE PERMITTED INHERITABLE AMBIENT */
#define STEP_START "start"
#define STEP_SIGNAL "signal"         /* NUMBER */
#define STEP_SIGNAL_ALL "signal-all" /* NUMBER */

/*
 * The host opens this port of the guest with a container_port. For the number 0, the guest sends a
 * message that lists the listening ones at each change. For any other, it joins the stream to that
 * port and sends one byte first, or else closes it. For UDP, a stream is one client's datagrams.
 */
#define CONTAINER_PORTS_PORT 1024

struct container_port {
    uint16_t number;
    uint8_t is_loopback; /* the address that is listened on, or that a client has come to */
    uint8_t is_udp;
};

static inline bool container_send(int socket, const struct buffer *message, deadline_t deadline)
{
    uint32_t length = (uint32_t)message->length;
    return !message->failed && io_send_all(socket, &length, sizeof length, deadline) &&
           io_send_all(socket, message->data, length, deadline);
}

/* Replaces the content of `message`. */
static inline bool container_receive(int socket, struct buffer *message, deadline_t deadline)
{
    uint32_t length;
    buffer_consume(message, message->length);
    if (!io_receive_all(socket, &length, sizeof length, deadline))
        return false;
    errno = EMSGSIZE;
    uint8_t *room = length <= CONTAINER_MESSAGE_MAX ? buffer_reserve(message, length + 1) : NULL;
    if (!room || !io_receive_all(socket, room, length, deadline))
        return false;
    room[length] = '\0';
    message->length = length;
    return true;
}

#endif
