#include "gateway/tcp.h"

#include <netinet/tcp.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "gateway/dial.h"
#include "gateway/names.h"
#include "gateway/nic.h"
#include "gateway/poller.h"
#include "gateway/relay.h"
#include "gateway/report.h"
#include "gateway/stack.h"

#define FLOWS_MAX 1024
#define HANDSHAKE_NS (75 * NS_PER_SECOND)
#define PAGE_PORT 80
#define CONTROL_FLAGS (TH_SYN | TH_ACK | TH_RST | TH_FIN)

struct flow {
    enum {
        FLOW_DIALING,
        FLOW_SHAKING_HANDS,
        FLOW_RELAYING,
        FLOW_PUBLISHED, /* libslirp carries it alone */
        FLOW_OVER,
    } state;
    struct endpoint guest;
    struct endpoint remote;
    struct dial dial;
    struct relay *relay;
    bool has_secret;
    uint8_t syn[PACKET_SMALL];
    size_t syn_length;
    int64_t opened;
    int64_t used;

    /* Sequence numbers: the first of each side, and what each has acknowledged. */
    uint32_t guest_first;
    uint32_t stack_first;
    uint32_t stack_acknowledged;
    uint32_t guest_acknowledged;
    bool stack_has_spoken;

    /* Of a published connection. The counts include a FIN. */
    uint64_t sent;
    uint64_t received;
    bool guest_finished;
    bool stack_finished;
    uint32_t guest_end;
    uint32_t stack_end;
};

static struct flow *flows[FLOWS_MAX];
static size_t count;

static struct flow *find(struct endpoint guest, struct endpoint remote)
{
    for (size_t i = 0; i < count; i++) {
        struct flow *flow = flows[i];
        if (flow->guest.port == guest.port && flow->remote.port == remote.port &&
            flow->remote.address == remote.address && flow->guest.address == guest.address &&
            flow->state != FLOW_OVER)
            return flow;
    }
    return NULL;
}

static void reset_guest(struct endpoint guest, struct endpoint remote, uint32_t sequence,
                        uint32_t acknowledged)
{
    uint8_t frame[PACKET_SMALL];
    struct packet reset = {.from = remote,
                           .to = guest,
                           .flags = TH_RST | TH_ACK,
                           .sequence = sequence,
                           .acknowledged = acknowledged};
    card_send(frame, packet_build_tcp(frame, &reset));
}

/* So that libslirp holds a socket only while we hold a flow. It must not be running. */
static void reset_stack(const struct flow *flow)
{
    uint8_t frame[PACKET_SMALL];
    struct packet reset = {.from = flow->guest,
                           .to = flow->remote,
                           .flags = TH_RST,
                           .sequence = flow->stack_acknowledged};
    stack_input(frame, packet_build_tcp(frame, &reset));
}

static void report_published(const struct flow *flow)
{
    struct record record;
    record_start(&record, "inbound");
    record_number(&record, "port", flow->guest.port);
    record_number(&record, "sent", flow->sent - (flow->guest_finished && flow->sent));
    record_number(&record, "received", flow->received - (flow->stack_finished && flow->received));
    record_number(&record, "duration_ms", (poller_now() - flow->opened) / NS_PER_MS);
    report(&record);
}

static void end_flow(struct flow *flow)
{
    struct relay *relay = TAKE_POINTER(flow->relay);
    uint64_t sent = relay ? relay_sent(relay) : 0;
    uint64_t received = relay ? relay_received(relay) : 0;
    bool is_published = flow->state == FLOW_PUBLISHED;
    flow->state = FLOW_OVER;
    relay_free(relay);
    if (is_published)
        report_published(flow);
    else if (flow->stack_has_spoken)
        reset_stack(flow);
    if (flow->dial.state == DIAL_CONNECTED)
        report_close(&flow->dial.to, sent, received, flow->opened);
    dial_clear(&flow->dial);
}

static void reset_flow(struct flow *flow)
{
    bool is_published = flow->state == FLOW_PUBLISHED;
    if (flow->state == FLOW_DIALING || flow->state == FLOW_SHAKING_HANDS)
        reset_guest(flow->guest, flow->remote, 0, flow->guest_first + 1);
    else
        reset_guest(flow->guest, flow->remote, flow->guest_acknowledged, flow->stack_acknowledged);
    end_flow(flow);
    /* After an orderly end it would be left to deliver what it still holds. */
    if (is_published)
        reset_stack(flow);
}

static void sweep(void)
{
    for (size_t i = count; i-- > 0;) {
        if (flows[i]->state == FLOW_OVER) {
            free(flows[i]);
            flows[i] = flows[--count];
        }
    }
}

/* A server that never closes its half would otherwise fill the table. */
static void make_room(void)
{
    struct flow *oldest = NULL;
    for (size_t i = 0; i < count; i++) {
        struct flow *flow = flows[i];
        bool half_open = flow->relay ? relay_outcome(flow->relay) != RELAY_OPEN
                                     : flow->state == FLOW_PUBLISHED && flow->stack_finished;
        if (half_open && (!oldest || flow->used < oldest->used))
            oldest = flow;
    }
    if (oldest)
        reset_flow(oldest);
    sweep();
}

static struct flow *add_flow(struct endpoint guest, struct endpoint remote)
{
    if (count == FLOWS_MAX)
        return NULL;
    struct flow *flow = flows[count++] = allocate(sizeof *flow);
    flow->guest = guest;
    flow->remote = remote;
    flow->dial.fd = -1;
    flow->opened = flow->used = poller_now();
    return flow;
}

static void accept_syn(struct flow *flow)
{
    struct packet syn = packet_parse(flow->syn, flow->syn_length);
    flow->state = FLOW_SHAKING_HANDS;
    flow->used = poller_now();
    stack_input_handshake(&syn);
    if (flow->state != FLOW_OVER && !flow->stack_has_spoken)
        reset_flow(flow);
}

static bool start_flow(const struct packet *syn)
{
    if (syn->from.address != ADDRESS_GUEST || syn->frame_length > PACKET_SMALL)
        return false;
    if (count == FLOWS_MAX)
        sweep();
    if (count == FLOWS_MAX)
        make_room();
    struct flow *flow = add_flow(syn->from, syn->to);
    if (!flow) {
        struct destination to;
        struct reason reason;
        names_destination(syn->to, false, &to, &reason);
        refuse(&reason, "limit", "the sandbox has %d connections open already", FLOWS_MAX);
        report_denial("tcp", &to, &reason);
        return false;
    }
    memcpy(flow->syn, syn->frame, syn->frame_length);
    flow->syn_length = syn->frame_length;
    flow->guest_first = syn->sequence;
    if (syn->to.address == ADDRESS_GATEWAY && syn->to.port == PAGE_PORT)
        accept_syn(flow);
    else
        dial_start(&flow->dial, syn->to, false);
    return true;
}

static void shake_hands(struct flow *flow, const struct packet *segment)
{
    int guest = stack_input_handshake(segment);
    if (guest >= 0 && flow->state == FLOW_SHAKING_HANDS) {
        flow->state = FLOW_RELAYING;
        flow->has_secret = policy_has_secret_for(&flow->dial.to);
        flow->relay = relay_new(&flow->dial.to, take_fd(&guest), take_fd(&flow->dial.fd));
    }
    close_fd(&guest);
}

/* Moves an acknowledgement forward, and returns by how much. */
static uint32_t advance(uint32_t *known, const struct packet *segment)
{
    int32_t step = (int32_t)(segment->acknowledged - *known);
    if (!(segment->flags & TH_ACK) || step <= 0)
        return 0;
    *known = segment->acknowledged;
    return step;
}

void tcp_flows_from_guest(const struct packet *segment)
{
    bool is_syn = (segment->flags & CONTROL_FLAGS) == TH_SYN;
    struct flow *flow = find(segment->from, segment->to);
    /* The guest has forgotten the old connection between these ports. */
    if (flow && is_syn && segment->sequence != flow->guest_first)
        end_flow(TAKE_POINTER(flow));
    if (!flow) {
        if (!(segment->flags & TH_RST) && !(is_syn && start_flow(segment)))
            reset_guest(segment->from, segment->to, is_syn ? 0 : segment->acknowledged,
                        segment->sequence + segment->length + is_syn);
        return;
    }

    flow->used = poller_now();
    flow->received += advance(&flow->guest_acknowledged, segment);
    if (segment->flags & TH_SYN && flow->state == FLOW_PUBLISHED)
        flow->stack_acknowledged = segment->sequence + 1;
    if (segment->flags & TH_FIN) {
        flow->guest_finished = true;
        flow->guest_end = segment->sequence + segment->length + 1;
    }
    if (flow->state == FLOW_SHAKING_HANDS)
        shake_hands(flow, segment);
    else if (flow->state != FLOW_DIALING)
        stack_input(segment->frame, segment->frame_length);
    if (!(segment->flags & TH_RST) || flow->state == FLOW_OVER)
        return;
    /* What the guest sent just before its reset still counts. */
    if (flow->relay)
        relay_advance(flow->relay);
    end_flow(flow);
}

void tcp_flows_from_stack(const struct packet *segment)
{
    struct flow *flow = find(segment->to, segment->from);
    if (!flow && (segment->flags & CONTROL_FLAGS) == TH_SYN) {
        flow = add_flow(segment->to, segment->from);
        if (flow)
            flow->state = FLOW_PUBLISHED;
    }
    if (!flow)
        return;
    if (!flow->stack_has_spoken) {
        flow->stack_has_spoken = true;
        flow->stack_first = segment->sequence;
        flow->guest_acknowledged = segment->sequence + 1;
        flow->stack_acknowledged = segment->acknowledged;
    }
    flow->sent += advance(&flow->stack_acknowledged, segment);
    if (segment->flags & TH_FIN) {
        flow->stack_finished = true;
        flow->stack_end = segment->sequence + segment->length + 1;
    }
    card_send(segment->frame, segment->frame_length);
    /* libslirp has dropped its socket, so nothing is left to reset there. */
    if (segment->flags & TH_RST) {
        flow->stack_has_spoken = false;
        end_flow(flow);
    }
}

static bool is_waiting_for_handshake(const struct flow *flow)
{
    return flow->state == FLOW_SHAKING_HANDS ||
           (flow->state == FLOW_PUBLISHED && flow->used == flow->opened);
}

void tcp_flows_prepare(void)
{
    for (size_t i = 0; i < count; i++) {
        struct flow *flow = flows[i];
        if (flow->state == FLOW_DIALING)
            dial_prepare(&flow->dial);
        else if (flow->state == FLOW_RELAYING)
            relay_prepare(flow->relay);
        else if (is_waiting_for_handshake(flow))
            poller_wake_by(flow->used + HANDSHAKE_NS);
    }
}

/* A flow ends only when the guest has all that the relay wrote, and the FIN if there is one. */
static void run_relay(struct flow *flow)
{
    relay_run(flow->relay);
    enum relay_outcome outcome = relay_outcome(flow->relay);
    uint32_t last = flow->stack_first + 1 + (uint32_t)relay_received(flow->relay);
    int32_t beyond = (int32_t)(flow->guest_acknowledged - last);
    if (outcome == RELAY_BROKEN && beyond >= 0)
        reset_flow(flow);
    else if (outcome == RELAY_FINISHED && beyond > 0)
        end_flow(flow);
}

static void run_flow(struct flow *flow)
{
    if (flow->state == FLOW_DIALING) {
        dial_run(&flow->dial);
        if (flow->dial.state == DIAL_CONNECTED)
            accept_syn(flow);
        else if (flow->dial.state == DIAL_FAILED)
            reset_flow(flow);
    } else if (flow->state == FLOW_RELAYING) {
        run_relay(flow);
    } else if (is_waiting_for_handshake(flow)) {
        if (poller_now() >= flow->used + HANDSHAKE_NS)
            reset_flow(flow);
    } else if (flow->state == FLOW_PUBLISHED && flow->guest_finished && flow->stack_finished &&
               flow->stack_acknowledged == flow->guest_end &&
               flow->guest_acknowledged == flow->stack_end) {
        end_flow(flow);
    }
}

void tcp_flows_run(void)
{
    for (size_t i = 0; i < count; i++)
        run_flow(flows[i]);
    sweep();
}

static bool is_still_published(const struct flow *flow)
{
    for (size_t i = 0; i < policy.published_count; i++) {
        if (policy.published[i].guest_port == flow->guest.port)
            return true;
    }
    return false;
}

void tcp_flows_recheck(void)
{
    for (size_t i = 0; i < count; i++) {
        struct flow *flow = flows[i];
        if (flow->state == FLOW_PUBLISHED && !is_still_published(flow))
            reset_flow(flow);
        if (flow->state == FLOW_OVER || flow->dial.to.port == 0)
            continue;
        /* A client that keeps its connection would never see a new secret at work. */
        bool gains_secret =
            flow->relay && !flow->has_secret && policy_has_secret_for(&flow->dial.to);
        if (!dial_is_still_allowed(&flow->dial) || gains_secret)
            reset_flow(flow);
    }
    sweep();
}

void tcp_flows_close(void)
{
    for (size_t i = 0; i < count; i++) {
        if (flows[i]->state != FLOW_OVER)
            reset_flow(flows[i]);
    }
    sweep();
}
