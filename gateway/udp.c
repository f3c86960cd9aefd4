#include "gateway/udp.h"

#include <netinet/ip_icmp.h>
#include <string.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "base/util.h"
#include "gateway/dial.h"
#include "gateway/nic.h"
#include "gateway/poller.h"
#include "gateway/report.h"

#define FLOWS_MAX 256
#define IDLE_NS (120 * NS_PER_SECOND)
#define EARLY_BYTES_MAX (64 * KIB)

struct udp_flow {
    struct endpoint guest;
    struct endpoint remote;
    struct dial dial;
    struct buffer early; /* datagrams that wait for the dial, each behind its length */
    int slot;
    uint64_t sent;
    uint64_t received;
    int64_t opened;
    int64_t used;
};

static struct udp_flow *flows[FLOWS_MAX];
static size_t count;

static void end_flow(size_t index)
{
    struct udp_flow *flow = flows[index];
    flows[index] = flows[--count];
    if (flow->dial.state == DIAL_CONNECTED)
        report_close(&flow->dial.to, flow->sent, flow->received, flow->opened);
    dial_clear(&flow->dial);
    buffer_free(&flow->early);
    free(flow);
}

static struct udp_flow *flow_for(const struct packet *packet)
{
    size_t oldest = 0;
    for (size_t i = 0; i < count; i++) {
        struct udp_flow *flow = flows[i];
        if (flow->guest.port == packet->from.port && flow->remote.port == packet->to.port &&
            flow->remote.address == packet->to.address)
            return flow;
        if (flow->used < flows[oldest]->used)
            oldest = i;
    }
    if (count == FLOWS_MAX)
        end_flow(oldest);
    struct udp_flow *flow = flows[count++] = allocate(sizeof *flow);
    flow->guest = packet->from;
    flow->remote = packet->to;
    flow->opened = poller_now();
    dial_start(&flow->dial, packet->to, true);
    return flow;
}

/* "Port unreachable" is the refusal that a guest's connected socket reports at once. */
static void refuse_flow(const struct udp_flow *flow)
{
    uint8_t quoted[PACKET_SMALL];
    uint8_t frame[PACKET_SMALL];
    struct packet refused =
        packet_parse(quoted, packet_build_udp(quoted, flow->guest, flow->remote, "", 0));
    nic_send(frame, packet_build_unreachable(frame, &refused, ICMP_PORT_UNREACH));
}

static void forward(struct udp_flow *flow, const uint8_t *data, size_t length)
{
    if (send(flow->dial.fd, data, length, 0) >= 0)
        flow->sent += length;
    else if (errno == ECONNREFUSED)
        refuse_flow(flow);
}

void udp_flows_input(const struct packet *packet)
{
    struct udp_flow *flow = flow_for(packet);
    flow->used = poller_now();
    if (flow->dial.state == DIAL_CONNECTED) {
        forward(flow, packet->data, packet->length);
    } else if (flow->early.length < EARLY_BYTES_MAX) {
        buffer_add(&flow->early, &packet->length, sizeof packet->length);
        buffer_add(&flow->early, packet->data, packet->length);
    }
}

void udp_flows_prepare(void)
{
    for (size_t i = 0; i < count; i++) {
        struct udp_flow *flow = flows[i];
        if (flow->dial.state == DIAL_PENDING)
            dial_prepare(&flow->dial);
        else
            flow->slot = poller_add(flow->dial.fd, nic_is_congested() ? 0 : POLLIN);
        poller_wake_by(flow->used + IDLE_NS);
    }
}

static void receive(struct udp_flow *flow)
{
    static uint8_t data[PACKET_UDP_DATA_MAX];
    static uint8_t frame[PACKET_MAX];
    ssize_t length = recv(flow->dial.fd, data, sizeof data, MSG_TRUNC);
    if (length < 0 && errno == ECONNREFUSED)
        refuse_flow(flow);
    if (length < 0 || (size_t)length > sizeof data)
        return;
    flow->received += length;
    flow->used = poller_now();
    nic_send(frame, packet_build_udp(frame, flow->remote, flow->guest, data, length));
}

/* False when the flow is over. */
static bool run_flow(struct udp_flow *flow)
{
    dial_run(&flow->dial);
    if (flow->dial.state == DIAL_FAILED) {
        refuse_flow(flow);
        return false;
    }
    while (flow->dial.state == DIAL_CONNECTED && flow->early.length > 0) {
        size_t length;
        memcpy(&length, flow->early.data, sizeof length);
        forward(flow, flow->early.data + sizeof length, length);
        buffer_consume(&flow->early, sizeof length + length);
    }
    if (poller_result(flow->slot))
        receive(flow);
    return poller_now() < flow->used + IDLE_NS;
}

void udp_flows_run(void)
{
    for (size_t i = count; i-- > 0;) {
        if (!run_flow(flows[i]))
            end_flow(i);
    }
}

void udp_flows_recheck(void)
{
    for (size_t i = count; i-- > 0;) {
        if (!dial_is_still_allowed(&flows[i]->dial))
            end_flow(i);
    }
}

void udp_flows_close(void)
{
    while (count > 0)
        end_flow(0);
}
