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

/* What has been seen of one direction. It is only watched: no segment is judged by it. */
struct direction {
    bool has_started;
    bool has_finished;
    uint32_t first;     /* the sequence number of its SYN */
    uint32_t end;       /* and the one after its FIN */
    uint64_t delivered; /* bytes that were acknowledged, and one more for the FIN */
};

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
    struct direction from_guest;
    struct direction from_stack;
    struct dial dial;
    struct relay *relay;
    bool has_secret;
    uint8_t syn[PACKET_SMALL];
    size_t syn_length;
    int64_t opened;
    int64_t used;
};

static struct flow *flows[FLOWS_MAX];
static size_t count;

static uint32_t next_sequence(const struct direction *direction)
{
    return direction->first + 1 + (uint32_t)direction->delivered;
}

static bool is_closed(const struct direction *direction)
{
    return direction->has_finished && next_sequence(direction) == direction->end;
}

static void observe(struct direction *own, struct direction *other, const struct packet *segment)
{
    if (segment->flags & TH_SYN && !own->has_started)
        *own = (struct direction){.has_started = true, .first = segment->sequence};
    if (segment->flags & TH_FIN) {
        own->has_finished = true;
        own->end = segment->sequence + segment->length + 1;
    }
    int32_t step = (int32_t)(segment->acknowledged - next_sequence(other));
    if (segment->flags & TH_ACK && other->has_started && step > 0)
        other->delivered += step;
}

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

static void send_reset(void (*send)(const uint8_t *frame, size_t length), struct endpoint from,
                       struct endpoint to, uint32_t sequence, uint32_t acknowledged)
{
    uint8_t frame[PACKET_SMALL];
    struct packet reset = {.from = from,
                           .to = to,
                           .flags = TH_RST | TH_ACK,
                           .sequence = sequence,
                           .acknowledged = acknowledged};
    send(frame, packet_build_tcp(frame, &reset));
}

/* So that libslirp holds a socket only while we hold a flow. It must not be running. */
static void reset_stack(const struct flow *flow)
{
    send_reset(stack_input, flow->guest, flow->remote, next_sequence(&flow->from_guest),
               next_sequence(&flow->from_stack));
}

static void report_published(const struct flow *flow)
{
    struct record record;
    record_start(&record, "inbound");
    record_number(&record, "port", flow->guest.port);
    record_number(&record, "sent", flow->from_guest.delivered - is_closed(&flow->from_guest));
    record_number(&record, "received", flow->from_stack.delivered - is_closed(&flow->from_stack));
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
    else if (flow->from_stack.has_started)
        reset_stack(flow);
    if (flow->dial.state == DIAL_CONNECTED)
        report_close(&flow->dial.to, sent, received, flow->opened);
    dial_clear(&flow->dial);
}

static void reset_flow(struct flow *flow)
{
    bool is_published = flow->state == FLOW_PUBLISHED;
    send_reset(nic_send, flow->remote, flow->guest, next_sequence(&flow->from_stack),
               next_sequence(&flow->from_guest));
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
        bool half_open = flow->relay
                             ? relay_outcome(flow->relay) != RELAY_OPEN
                             : flow->state == FLOW_PUBLISHED && flow->from_stack.has_finished;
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
    if (flow->state != FLOW_OVER && !flow->from_stack.has_started)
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
    observe(&flow->from_guest, &flow->from_stack, syn);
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

void tcp_flows_from_guest(const struct packet *segment)
{
    bool is_syn = (segment->flags & CONTROL_FLAGS) == TH_SYN;
    struct flow *flow = find(segment->from, segment->to);
    /* The guest has forgotten the old connection between these ports. */
    if (flow && is_syn && segment->sequence != flow->from_guest.first)
        end_flow(TAKE_POINTER(flow));
    if (!flow) {
        if (!(segment->flags & TH_RST) && !(is_syn && start_flow(segment)))
            send_reset(nic_send, segment->to, segment->from, is_syn ? 0 : segment->acknowledged,
                       segment->sequence + segment->length + is_syn);
        return;
    }

    flow->used = poller_now();
    observe(&flow->from_guest, &flow->from_stack, segment);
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
    observe(&flow->from_stack, &flow->from_guest, segment);
    nic_send(segment->frame, segment->frame_length);
    /* libslirp has dropped its socket, so nothing is left to reset there. */
    if (segment->flags & TH_RST) {
        flow->from_stack.has_started = false;
        end_flow(flow);
    }
}

void tcp_flows_prepare(void)
{
    for (size_t i = 0; i < count; i++) {
        struct flow *flow = flows[i];
        if (flow->state == FLOW_DIALING)
            dial_prepare(&flow->dial);
        else if (flow->state == FLOW_RELAYING)
            relay_prepare(flow->relay);
    }
}

/* A flow ends only when the guest has all that the relay wrote, and the FIN if there is one. */
static void run_relay(struct flow *flow)
{
    relay_run(flow->relay);
    enum relay_outcome outcome = relay_outcome(flow->relay);
    uint64_t written = relay_received(flow->relay);
    if (outcome == RELAY_BROKEN && flow->from_stack.delivered >= written)
        reset_flow(flow);
    else if (outcome == RELAY_FINISHED && flow->from_stack.delivered > written)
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
    } else if (flow->state == FLOW_PUBLISHED && flow->from_guest.has_started) {
        if (is_closed(&flow->from_guest) && is_closed(&flow->from_stack))
            end_flow(flow);
    } else if (flow->state != FLOW_OVER && poller_now() >= flow->used + HANDSHAKE_NS) {
        /* libslirp's timers wake the loop, but it may give a handshake up without a word. */
        reset_flow(flow);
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
