/* Owns a kept lab's machine, until nothing has run in it for a while. See dev/lab/kept.h. */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/files.h"
#include "base/memory.h"
#include "dev/lab/keeper/keeper.h"

static int folder;
static const char *socket_name;
static ino_t own_socket;

static ino_t named_socket(void)
{
    struct stat status;
    return fstatat(folder, socket_name, &status, 0) == 0 ? status.st_ino : 0;
}

static void on_message(void *owner, const struct link_frame *frame, const void *payload)
{
    struct keeper *keeper = owner;
    if (frame->type == LINK_HELLO) {
        /* Whoever reads the first caller's stderr must not wait for this process. */
        dup2(STDOUT_FILENO, STDERR_FILENO);
        keeper->is_up = true;
    } else if (frame->type == LINK_CENSUS) {
        callers_end_session(keeper, frame->stream);
        ports_close_unused(keeper, payload, frame->length);
        keeper->is_empty = frame->value;
        keeper->end_of_keeping = deadline_after_ms((int64_t)keeper->options.keep_ms);
    }
}

static bool is_idle(const struct keeper *keeper)
{
    return keeper->is_empty && LIST_EMPTY(&keeper->callers);
}

static void watch(struct buffer *watched, int fd, short events)
{
    buffer_add(watched, &(struct pollfd){fd, events, 0}, sizeof(struct pollfd));
}

/* What the link brings may have closed a descriptor since it was polled. */
static void on_ready(struct keeper *keeper, int fd)
{
    struct caller *caller;
    struct port *port;
    LIST_FOREACH (caller, &keeper->callers, entry) {
        if (caller->socket == fd)
            caller_has_gone(keeper, caller);
    }
    LIST_FOREACH (port, &keeper->ports, entry) {
        if (port->listener == fd)
            lab_forward(&keeper->link, fd, port->number, keeper->next_stream++);
    }
    if (fd == KEEPER_LISTENER_FD && !keeper->must_end)
        callers_accept(keeper, fd);
}

static void step(struct keeper *keeper)
{
    struct buffer watched = {0};
    const struct caller *caller;
    const struct port *port;
    LIST_FOREACH (caller, &keeper->callers, entry)
        watch(&watched, caller->socket, 0);
    LIST_FOREACH (port, &keeper->ports, entry)
        watch(&watched, port->listener, POLLIN);
    watch(&watched, KEEPER_LISTENER_FD, POLLIN);

    struct pollfd *fds = (struct pollfd *)watched.data;
    size_t count = watched.length / sizeof *fds;
    if (!link_step(&keeper->link, fds, count, LINK_NUDGE_MS)) {
        /* Nobody could reach a lab whose store has been removed. */
        keeper->must_end |= named_socket() != own_socket;
        if (!is_idle(keeper))
            link_send(&keeper->link, (struct link_frame){.type = LINK_NUDGE}, NULL);
    }
    for (size_t i = 0; i < count; i++) {
        if (fds[i].revents)
            on_ready(keeper, fds[i].fd);
    }
    buffer_free(&watched);
}

static bool has_expired(const struct keeper *keeper)
{
    return is_idle(keeper) && !link_has_streams(&keeper->link, UINT32_MAX) &&
           deadline_left_ms(keeper->end_of_keeping) == 0;
}

static int32_t keep(struct keeper *keeper, const char *support, thaw_error *error)
{
    struct lab_machine machine;
    struct link *link = &keeper->link;
    TRY(lab_machine_start(&machine, support, &keeper->options, &link->fd, error));
    link_send(link, (struct link_frame){.type = LINK_HELLO}, NULL);
    lab_send_job(link, &(struct lab_job){0}, &keeper->options, "/", (char *[]){NULL});
    do
        step(keeper);
    while (!link->broken && !keeper->must_end && !has_expired(keeper));
    return lab_machine_stop(&machine, link->broken, error);
}

int main(int argc, char **argv)
{
    if (argc != KEEPER_ARGUMENT_COUNT)
        errx(EXIT_FAILURE, "only `thaw` can start this");
    memory_exit_on_failure(LAB_FAILED);
    raise_descriptor_limit();
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    folder = open(argv[KEEPER_FOLDER], O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        err(LAB_FAILED, "%s", argv[KEEPER_FOLDER]);
    socket_name = argv[KEEPER_SOCKET_NAME];
    own_socket = named_socket();

    static struct keeper keeper = {.next_stream = LINK_FIRST_CONNECTION, .is_empty = true};
    keeper.link = (struct link){.on_message = on_message, .owner = &keeper};
    keeper.options = (struct lab_options){
        .memory_bytes = strtoull(argv[KEEPER_MEMORY_BYTES], NULL, DECIMAL),
        .network = strtoul(argv[KEEPER_NETWORK], NULL, DECIMAL),
        .tenancy = strtoul(argv[KEEPER_TENANCY], NULL, DECIMAL),
    };
    thaw_error error;
    int32_t code = keep(&keeper, argv[KEEPER_SUPPORT], &error);
    if (code != THAW_OK)
        fprintf(stderr, "thaw: lab: %s\n", error.message);
    if (flock(folder, LOCK_EX) == 0 && named_socket() == own_socket)
        unlinkat(folder, socket_name, 0);
    return code == THAW_OK ? EXIT_SUCCESS : LAB_FAILED;
}
