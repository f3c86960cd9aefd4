#include "devices/vsock_table.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/io.h"

#define BACKLOG_MAX 64

/*
 * A snapshot holds no connection, only the guest's ends that a restore must reset. Those resets
 * travel in order with new requests, so unlike a transport reset event they need no waiting for.
 */
#define VSOCK_FIELDS(FIELD)                                                                        \
    FIELD(uint32_t, next_host_port, )                                                              \
    FIELD(uint32_t, stale_count, )                                                                 \
    FIELD(struct ports, stale, [SIGNALS_MAX])
STATE_STRUCT(vsock_state, VSOCK_FIELDS);
STATE_LAYOUT(vsock_state, VSOCK_FIELDS);

bool vsock_has_room(const struct vsock *vsock)
{
    return vsock->signal_count + vsock->live_count + 2 <= SIGNALS_MAX;
}

void vsock_signal(struct vsock *vsock, struct ports ports, uint32_t operation)
{
    if (vsock->signal_count == 0)
        vsock->first_signal = 0; /* stay within the pages that are already in use */
    if (vsock->signal_count < SIGNALS_MAX)
        vsock->signals[(vsock->first_signal + vsock->signal_count++) % SIGNALS_MAX] =
            (struct signal){.ports = ports, .operation = operation};
}

static bool is_known_to_guest(const struct connection *connection)
{
    return connection->phase == PHASE_BACKLOGGED || connection->phase == PHASE_CONNECTING ||
           connection->phase == PHASE_OPEN;
}

struct connection *vsock_find(struct vsock *vsock, struct ports ports)
{
    for (uint32_t i = 0; i < vsock->table_end; i++) {
        struct connection *connection = &vsock->table[i];
        if (is_known_to_guest(connection) && connection->ports.guest == ports.guest &&
            connection->ports.host == ports.host)
            return connection;
    }
    return NULL;
}

/* Counts those in `phase` on the host's `port`, and finds the first. */
static uint32_t find_waiting(struct vsock *vsock, enum phase phase, uint32_t port,
                             struct connection **first)
{
    uint32_t count = 0;
    *first = NULL;
    for (uint32_t i = 0; i < vsock->table_end; i++) {
        if (vsock->table[i].phase == phase && vsock->table[i].ports.host == port && count++ == 0)
            *first = &vsock->table[i];
    }
    return count;
}

static bool keeps_busy(const struct connection *connection)
{
    return connection->fd >= 0 && connection->phase != PHASE_OFFERED &&
           !(connection->flags & STREAM_QUIET);
}

/* A guest can keep a stream that the host has closed for ever, so that does not count as work. */
static void notice_host_is_done(struct connection *connection)
{
    if (keeps_busy(connection) && io_wait(connection->fd, 0, clock_now_ns())) {
        connection->flags |= STREAM_QUIET;
        connection->vsock->last_busy = clock_now_ns();
    }
}

static void on_socket(struct watch *watch, uint32_t events)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, watch);
    struct device *device = &connection->vsock->device;
    pthread_mutex_lock(&device->lock);
    connection->may_read |= (events & ~(uint32_t)EPOLLOUT) != 0;
    connection->may_write |= (events & ~(uint32_t)EPOLLIN) != 0;
    connection->host_hung_up |= (events & EPOLLHUP) != 0;
    if (events & EPOLLHUP)
        notice_host_is_done(connection);
    bool is_waiting = connection->phase == PHASE_CONNECTING || connection->phase == PHASE_OFFERED;
    pthread_mutex_unlock(&device->lock);
    /* Serving waits for the loop's next pass, when no event can be left for a slot that it frees.
     */
    if (!is_waiting)
        device_kick(device);
}

static struct connection *allocate(struct vsock *vsock, enum phase phase, struct ports ports)
{
    uint32_t index = 0;
    while (index < vsock->table_end && vsock->table[index].phase != PHASE_FREE)
        index++;
    if (index == VSOCK_CONNECTIONS_MAX || !vsock_has_room(vsock))
        return NULL;
    vsock->table_end = MAX(vsock->table_end, index + 1);
    vsock->live_count++;
    struct connection *connection = &vsock->table[index];
    *connection = (struct connection){
        .watch.ready = on_socket, .vsock = vsock, .phase = phase, .ports = ports, .fd = -1};
    return connection;
}

void connection_release(struct connection *connection)
{
    struct vsock *vsock = connection->vsock;
    if (keeps_busy(connection))
        vsock->last_busy = clock_now_ns();
    if (connection->fd >= 0)
        loop_remove(vsock->device.loop, connection->fd);
    close_fd(&connection->fd);
    free(TAKE_POINTER(connection->backlog));
    connection->phase = PHASE_FREE;
    vsock->live_count--;
    while (vsock->table_end > 0 && vsock->table[vsock->table_end - 1].phase == PHASE_FREE)
        vsock->table_end--;
}

void connection_abort(struct connection *connection)
{
    if (is_known_to_guest(connection))
        vsock_signal(connection->vsock, connection->ports, VIRTIO_VSOCK_OP_RST);
    connection_release(connection);
}

void connection_opened(struct connection *connection)
{
    static const uint8_t greeting = STREAM_GREETING;
    connection->phase = PHASE_OPEN;
    connection->may_read = connection->may_write = true;
    if (connection->host_hung_up)
        notice_host_is_done(connection);
    if (connection->flags & STREAM_GREET)
        send(connection->fd, &greeting, sizeof greeting, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Takes `fd`, or else ends the connection. */
static bool attach_socket(struct connection *connection, int *fd)
{
    /* With this, plain writes will do, and the jail can forbid sendmsg and its descriptors. */
    int on = 1;
    if (ioctl(*fd, FIONBIO, &on) != 0 ||
        !loop_add(connection->vsock->device.loop, *fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
                  &connection->watch)) {
        connection_abort(connection);
        return false;
    }
    connection->fd = take_fd(fd);
    return true;
}

static void answer_request(struct connection *connection)
{
    connection->flags = STREAM_GREET;
    vsock_signal(connection->vsock, connection->ports, VIRTIO_VSOCK_OP_RESPONSE);
    connection_opened(connection);
}

static uint32_t *find_listener(struct vsock *vsock, uint32_t port)
{
    for (uint32_t i = 0; i < vsock->listener_count; i++) {
        if (vsock->listeners[i] == port)
            return &vsock->listeners[i];
    }
    return NULL;
}

struct connection *vsock_admit(struct vsock *vsock, struct ports ports)
{
    struct connection *connection;
    if (find_waiting(vsock, PHASE_OFFERED, ports.host, &connection) > 0) {
        connection->ports = ports;
        answer_request(connection);
        return connection;
    }
    if (!find_listener(vsock, ports.host) ||
        find_waiting(vsock, PHASE_BACKLOGGED, ports.host, &connection) >= BACKLOG_MAX)
        return NULL;
    return allocate(vsock, PHASE_BACKLOGGED, ports);
}

void vsock_connect(struct device *device, uint32_t port, uint32_t flags, int fd)
{
    struct vsock *vsock = (struct vsock *)device;
    struct ports ports = {.guest = port};
    pthread_mutex_lock(&device->lock);
    do {
        ports.host = FIRST_DYNAMIC_PORT + vsock->next_host_port++ % FIRST_DYNAMIC_PORT;
    } while (vsock_find(vsock, ports));
    bool is_broken = device->transport.status & VIRTIO_CONFIG_S_NEEDS_RESET;
    struct connection *connection = is_broken ? NULL : allocate(vsock, PHASE_CONNECTING, ports);
    if (connection && attach_socket(connection, &fd)) {
        connection->flags = flags;
        vsock_signal(vsock, ports, VIRTIO_VSOCK_OP_REQUEST);
    }
    pthread_mutex_unlock(&device->lock);
    close_fd(&fd);
    device_serve(device);
}

void vsock_accept(struct device *device, uint32_t port, int fd)
{
    struct vsock *vsock = (struct vsock *)device;
    struct connection *connection;
    pthread_mutex_lock(&device->lock);
    if (!find_listener(vsock, port) && vsock->listener_count < LISTENERS_MAX)
        vsock->listeners[vsock->listener_count++] = port;
    if (find_waiting(vsock, PHASE_BACKLOGGED, port, &connection) == 0)
        connection = allocate(vsock, PHASE_OFFERED, (struct ports){.host = port});
    if (connection && attach_socket(connection, &fd) && connection->phase == PHASE_BACKLOGGED)
        answer_request(connection);
    pthread_mutex_unlock(&device->lock);
    close_fd(&fd);
    device_serve(device);
}

void vsock_stop_listening(struct device *device, uint32_t port)
{
    struct vsock *vsock = (struct vsock *)device;
    struct connection *connection;
    pthread_mutex_lock(&device->lock);
    uint32_t *listener = find_listener(vsock, port);
    if (listener)
        *listener = vsock->listeners[--vsock->listener_count];
    while (find_waiting(vsock, PHASE_OFFERED, port, &connection) > 0 ||
           find_waiting(vsock, PHASE_BACKLOGGED, port, &connection) > 0)
        connection_abort(connection);
    pthread_mutex_unlock(&device->lock);
    device_serve(device);
}

deadline_t vsock_idle_since(struct device *device)
{
    struct vsock *vsock = (struct vsock *)device;
    pthread_mutex_lock(&device->lock);
    deadline_t since = vsock->last_busy;
    for (uint32_t i = 0; i < vsock->table_end; i++) {
        if (keeps_busy(&vsock->table[i]))
            since = DEADLINE_NEVER;
    }
    pthread_mutex_unlock(&device->lock);
    return since;
}

/* Listeners belong to the host, so they last through whatever happens to the guest. */
void vsock_drop_connections(struct device *device)
{
    struct vsock *vsock = (struct vsock *)device;
    for (uint32_t i = 0; i < vsock->table_end; i++) {
        if (vsock->table[i].phase != PHASE_FREE && vsock->table[i].phase != PHASE_OFFERED)
            connection_release(&vsock->table[i]);
    }
    vsock->signal_count = 0;
}

void vsock_close(struct device *device)
{
    struct vsock *vsock = (struct vsock *)device;
    while (vsock->table_end > 0)
        connection_release(&vsock->table[vsock->table_end - 1]);
}

static void add_stale(struct vsock_state *state, struct ports ports)
{
    if (state->stale_count < SIGNALS_MAX)
        state->stale[state->stale_count++] = ports;
}

void vsock_save(struct device *device, struct buffer *encoder)
{
    const struct vsock *vsock = (struct vsock *)device;
    struct vsock_state state = {.next_host_port = vsock->next_host_port};
    for (uint32_t i = 0; i < vsock->signal_count; i++) {
        const struct signal *signal = &vsock->signals[(vsock->first_signal + i) % SIGNALS_MAX];
        if (signal->operation == VIRTIO_VSOCK_OP_RST)
            add_stale(&state, signal->ports);
    }
    for (uint32_t i = 0; i < vsock->table_end; i++) {
        if (is_known_to_guest(&vsock->table[i]))
            add_stale(&state, vsock->table[i].ports);
    }
    encode_state(encoder, &vsock_state_layout, &state);
}

int32_t vsock_load(struct device *device, struct decoder *decoder, thaw_error *error)
{
    struct vsock *vsock = (struct vsock *)device;
    struct vsock_state state;
    TRY(decode_state(decoder, &vsock_state_layout, &state, error));
    if (state.stale_count > SIGNALS_MAX)
        return fail(error, THAW_E_CORRUPT, "the snapshot has too many vsock connections");
    vsock_drop_connections(device);
    vsock->next_host_port = state.next_host_port;
    for (uint32_t i = 0; i < state.stale_count; i++)
        vsock_signal(vsock, state.stale[i], VIRTIO_VSOCK_OP_RST);
    return THAW_OK;
}
