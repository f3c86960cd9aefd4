/* In a kept lab, each caller gets a process of its own, and the keeper hears what still runs. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/util.h"
#include "dev/lab/init/init.h"

struct session {
    struct session *next;
    pid_t pid;
    uint32_t stream;
    int socket; /* its own end, held so that its stream ends after its census */
};

static struct session *sessions;
static bool is_shared;

static void become_session(int socket, bool is_alone)
{
    dup2(socket, STDIN_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, 0);
    struct link caller = {.fd = STDIN_FILENO, .on_message = session_obey, .owner = &caller};
    session_serve(&caller, watch_children(), is_alone);
    _exit(EXIT_SUCCESS);
}

void kept_start_session(struct link *keeper, uint32_t stream, bool is_alone)
{
    int ends[2];
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), "socketpair");
    pid_t pid = must(fork(), "fork");
    if (pid == 0)
        become_session(ends[1], is_alone);
    struct session *session = allocate(sizeof *session);
    *session = (struct session){sessions, pid, stream, ends[1]};
    sessions = session;
    is_shared = !is_alone;
    link_add_stream(keeper, stream, ends[0], must(dup(ends[0]), "dup"));
}

/* Each line has a number, the local ADDRESS:PORT, the remote one and the state. */
static void list_listeners(struct buffer *ports)
{
    FILE *table = fopen("/proc/net/tcp", "r");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    while (table && getline(&line, &capacity, table) > 0) {
        char port[NUMBER_SIZE], state[NUMBER_SIZE];
        if (sscanf(line, "%*s %*[0-9A-F]:%4s %*s %2s", port, state) == 2 &&
            strtoul(state, NULL, HEXADECIMAL) == TCP_LISTEN)
            buffer_add(ports, &(uint16_t){strtoul(port, NULL, HEXADECIMAL)}, sizeof(uint16_t));
    }
    if (table)
        fclose(table);
}

static void send_census(struct link *keeper, uint32_t stream)
{
    struct buffer ports = {0};
    siginfo_t child;
    bool is_empty = waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) != 0;
    if (is_shared)
        list_listeners(&ports);
    struct link_frame frame = {LINK_CENSUS, stream, is_empty, ports.length};
    link_send(keeper, frame, ports.data);
    buffer_free(&ports);
}

void kept_reap(struct link *keeper)
{
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
        struct session **place = &sessions;
        while (*place && (*place)->pid != pid)
            place = &(*place)->next;
        struct session *session = *place;
        send_census(keeper, session ? session->stream : LINK_NO_SESSION);
        if (!session)
            continue;
        *place = session->next;
        close(session->socket);
        free(session);
    }
}
