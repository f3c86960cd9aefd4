/* The probe's connections and its answers. protocol.h says what it is for. */
#include <stddef.h>

#include "dev/probe/driver.h"
#include "dev/probe/machine.h"
#include "wire/probe.h"

#define GUEST_CID 3
#define HOST_CID 2
#define WINDOW 16384
#define FIRST_PAGE_OFFSET (16UL << 20)
#define LETTERS 26

struct connection {
    bool is_open;
    bool host_is_done;
    uint32_t port;
    uint32_t host_port;
    uint32_t received;
    uint32_t consumed;
    uint32_t sent;
    uint32_t host_limit; /* what `sent` may reach */
};

static struct connection connections[PROBE_CONNECTIONS];
static uint8_t inboxes[PROBE_CONNECTIONS][WINDOW];
static uint64_t counter;
static uint64_t timer_cycles;
static uint64_t armed_at_tick = UINT64_MAX;
static bool chatters;

static struct packet *draft(const struct connection *connection, uint16_t operation)
{
    struct packet *packet = driver_draft();
    packet->header = (struct virtio_vsock_hdr){
        .src_cid = GUEST_CID,
        .dst_cid = HOST_CID,
        .src_port = connection->port,
        .dst_port = connection->host_port,
        .type = VIRTIO_VSOCK_TYPE_STREAM,
        .op = operation,
        .buf_alloc = WINDOW,
        .fwd_cnt = connection->consumed,
    };
    return packet;
}

static void send_signal(const struct connection *connection, uint16_t operation)
{
    draft(connection, operation);
    driver_send();
}

static void send_data(struct connection *connection, const void *data, uint32_t length)
{
    struct packet *packet = draft(connection, VIRTIO_VSOCK_OP_RW);
    packet->header.len = length;
    for (uint32_t i = 0; i < length; i++)
        packet->data[i] = ((const uint8_t *)data)[i];
    connection->sent += length;
    driver_send();
}

static struct connection *open_connection(uint32_t port, uint32_t host_port, uint16_t operation)
{
    for (struct connection *each = connections; each < connections + PROBE_CONNECTIONS; each++) {
        if (!each->is_open) {
            *each = (struct connection){.is_open = true, .port = port, .host_port = host_port};
            send_signal(each, operation);
            return each;
        }
    }
    return NULL;
}

static uint64_t visit_pages(const struct probe_request *request)
{
    uint64_t sum = 0;
    for (uint64_t page = request->start; page < request->start + request->amount; page++) {
        volatile uint64_t *word = machine_memory(FIRST_PAGE_OFFSET + page * PROBE_PAGE_SIZE);
        /* One access, so that a page costs one fault. */
        sum += request->operation == PROBE_READ
                   ? *word
                   : __atomic_exchange_n(word, counter, __ATOMIC_RELAXED);
    }
    return sum;
}

static uint64_t obey(const struct probe_request *request)
{
    switch (request->operation) {
    case PROBE_WRITE:
        counter++;
        return visit_pages(request);
    case PROBE_READ:
        return visit_pages(request);
    case PROBE_TICKS:
        timer_cycles = request->amount ? request->amount : timer_cycles;
        return machine_ticks;
    case PROBE_CHATTER:
        chatters = true;
        return 0;
    case PROBE_CALL:
        return open_connection(PROBE_ECHO_PORT + 1 + (uint32_t)counter++, (uint32_t)request->start,
                               VIRTIO_VSOCK_OP_REQUEST) != NULL;
    case PROBE_POKE:
        *machine_device_register(request->start) = (uint32_t)request->amount;
        return 0;
    case PROBE_CYCLES:
        return machine_cycles();
    case PROBE_SPIN:
        for (;;)
            continue;
    default:
        machine_crash();
    }
}

/* Answers or echoes once, if there is enough to read and room to write. */
static bool serve(struct connection *connection)
{
    const uint8_t *inbox = inboxes[connection - connections];
    uint32_t waiting = connection->received - connection->consumed;
    uint32_t room = connection->host_limit - connection->sent;
    if (connection->port == PROBE_ECHO_PORT) {
        uint32_t start = connection->consumed % WINDOW;
        uint32_t limits[] = {room, WINDOW - start, PACKET_DATA_MAX};
        for (size_t i = 0; i < sizeof limits / sizeof limits[0]; i++)
            waiting = waiting < limits[i] ? waiting : limits[i];
        connection->consumed += waiting;
        if (waiting > 0)
            send_data(connection, inbox + start, waiting);
        return waiting > 0;
    }
    struct probe_request request;
    struct probe_reply reply;
    if (waiting < sizeof request || room < sizeof reply)
        return false;
    for (size_t i = 0; i < sizeof request; i++)
        ((uint8_t *)&request)[i] = inbox[connection->consumed++ % WINDOW];
    reply.value = obey(&request);
    reply.counter = counter;
    send_data(connection, &reply, sizeof reply);
    return true;
}

static struct connection *connection_for(const struct virtio_vsock_hdr *header)
{
    for (struct connection *each = connections; each < connections + PROBE_CONNECTIONS; each++) {
        if (each->is_open && each->port == header->dst_port && each->host_port == header->src_port)
            return each;
    }
    bool listens = header->dst_port == PROBE_PORT || header->dst_port == PROBE_ECHO_PORT;
    if (!listens || header->op != VIRTIO_VSOCK_OP_REQUEST)
        return NULL;
    return open_connection(header->dst_port, header->src_port, VIRTIO_VSOCK_OP_RESPONSE);
}

static void receive(const struct packet *packet)
{
    const struct virtio_vsock_hdr *header = &packet->header;
    struct connection *connection = connection_for(header);
    if (header->op == VIRTIO_VSOCK_OP_RST) {
        if (connection)
            connection->is_open = false;
        return;
    }
    if (!connection) {
        struct connection unknown = {.port = header->dst_port, .host_port = header->src_port};
        send_signal(&unknown, VIRTIO_VSOCK_OP_RST);
        return;
    }
    connection->host_limit = header->fwd_cnt + header->buf_alloc;
    for (uint32_t i = 0; i < header->len; i++)
        inboxes[connection - connections][connection->received++ % WINDOW] = packet->data[i];
    uint32_t shutdown = header->op == VIRTIO_VSOCK_OP_SHUTDOWN ? header->flags : 0;
    connection->host_is_done |= (shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND) != 0;

    while (serve(connection))
        continue;
    if ((connection->host_is_done && connection->received == connection->consumed) ||
        (shutdown & VIRTIO_VSOCK_SHUTDOWN_RCV)) {
        send_signal(connection, VIRTIO_VSOCK_OP_RST);
        connection->is_open = false;
    }
}

static void idle(void)
{
    uint64_t ticks = machine_ticks;
    bool arms = timer_cycles && armed_at_tick != ticks;
    armed_at_tick = arms ? ticks : armed_at_tick;
    driver_acknowledge_interrupt();
    machine_idle(arms ? timer_cycles : 0);
}

void probe_main(void)
{
    machine_start();
    driver_start();
    for (uint64_t letter = 0;;) {
        for (const struct packet *packet; (packet = driver_peek()) != NULL; driver_consume())
            receive(packet);
        driver_kick();
        if (chatters)
            machine_print((char)('a' + letter++ % LETTERS));
        else
            idle();
    }
}
