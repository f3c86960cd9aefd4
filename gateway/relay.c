#include "gateway/relay.h"

#include "base/memory.h"
#include "base/util.h"
#include "gateway/hello.h"
#include "gateway/poller.h"
#include "gateway/report.h"
#include "gateway/tls.h"
#include "gateway/upstream.h"

/* A client that is silent for this long is waiting for its server's greeting. */
#define EXPECT_HTTP_MS 10000

struct relay *relay_new(const struct destination *to, int guest, int server)
{
    struct relay *relay = allocate(sizeof *relay);
    relay->to = to;
    relay->deadline = deadline_after_ms(EXPECT_HTTP_MS);
    relay->guest.fd = guest;
    relay->server.fd = server;
    relay->proxy = (struct proxy){.to = to,
                                  .from_guest = &relay->guest.in,
                                  .to_server = &relay->server.out,
                                  .from_server = &relay->server.in,
                                  .to_guest = &relay->guest.out};
    if (server < 0)
        relay->mode = RELAY_EXPLAINING;
    else if (to->route.kind == ROUTE_FORWARD)
        relay->mode = to->route.tunnel_status ? RELAY_EXPECTING_HTTP : RELAY_PROXYING;
    else
        relay->mode = policy_has_secret_for(to) ? RELAY_UNDECIDED : RELAY_PASSING;
    return relay;
}

void relay_free(struct relay *relay)
{
    if (!relay)
        return;
    proxy_clear(&relay->proxy);
    side_close(&relay->guest);
    side_close(&relay->server);
    inspector_clear(&relay->inspector);
    free(relay);
}

/* Each of these steps returns whether anything happened. */

static bool start_closing(struct relay *relay, bool broken)
{
    side_close(&relay->server);
    relay->mode = RELAY_CLOSING;
    relay->broken = broken;
    return true;
}

static bool decide(struct relay *relay)
{
    int first = side_peek(&relay->guest);
    if (first != TLS_RECORD_HANDSHAKE) {
        if (first < 0 && side_peek(&relay->server) < 0 && !relay->guest.ended &&
            !relay->server.ended)
            return false;
        relay->mode = RELAY_PASSING;
        return true;
    }
    relay->server.tls = tls_for_server(relay->server.fd, relay->to);
    relay->guest.tls = relay->server.tls ? tls_for_guest(relay->guest.fd, relay->to) : NULL;
    relay->mode = RELAY_SHAKING_HANDS;
    return relay->guest.tls || start_closing(relay, true);
}

static bool expect_http(struct relay *relay)
{
    struct side *guest = &relay->guest;
    bool moved = side_read(guest, &guest->in) > 0;
    enum http_guess guess = http_guess_protocol(&guest->in);
    if (guess == GUESS_HTTP) {
        relay->mode = RELAY_PROXYING;
        return true;
    }
    if (guess == GUESS_UNSURE && !guest->ended && poller_now() < relay->deadline)
        return moved;
    struct reason reason;
    upstream_explain(relay->to, relay->to->route.tunnel_status, &reason);
    report_denial("tcp", relay->to, &reason);
    return start_closing(relay, true);
}

static bool pass(struct relay *relay)
{
    struct side *guest = &relay->guest;
    struct side *server = &relay->server;
    size_t up = server->out.length < SIDE_QUEUE_MAX ? side_read(guest, &server->out) : 0;
    if (up && !inspect_from_guest(&relay->inspector, relay->to,
                                  server->out.data + server->out.length - up, up, &guest->out))
        return start_closing(relay, false);
    if (up && relay->to->route.kind == ROUTE_TUNNEL)
        inspect_for_distrust(relay->to, server->out.data + server->out.length - up, up);
    bool moved = side_write(server, guest->ended);

    size_t down = guest->out.length < SIDE_QUEUE_MAX ? side_read(server, &guest->out) : 0;
    if (down)
        inspect_from_server(&relay->inspector, guest->out.data + guest->out.length - down, down);
    if ((server->failed && server->ended) || guest->failed)
        return start_closing(relay, true);
    moved |= side_write(guest, server->ended);
    return moved || up || down;
}

/* A server that fails its check is dropped, and the guest's first request is told why. */
static bool shake_hands(struct relay *relay)
{
    struct side *guest = &relay->guest;
    struct side *server = &relay->server;
    bool moved = side_shake_hands(guest);
    if (guest->failed) {
        tls_report_guest(relay->to);
        return start_closing(relay, true);
    }
    if (side_shake_hands(server) && server->failed) {
        tls_explain_server(server->tls, relay->to, &relay->proxy.failure);
        side_close(server);
    }
    if (!SSL_is_init_finished(guest->tls) || (server->tls && !SSL_is_init_finished(server->tls)))
        return moved;
    relay->mode = RELAY_PROXYING;
    return true;
}

static bool has_room(const struct side *from, const struct side *to)
{
    return from->in.length < SIDE_QUEUE_MAX && to->out.length < SIDE_QUEUE_MAX;
}

static bool carry_http(struct relay *relay)
{
    struct side *guest = &relay->guest;
    struct side *server = &relay->server;
    size_t held = guest->in.length + server->in.length;
    bool moved = has_room(server, guest) && side_read(server, &server->in);
    moved |= has_room(guest, server) && side_read(guest, &guest->in);
    proxy_run(&relay->proxy, server->ended);
    if (relay->proxy.state != PROXY_OPEN || guest->failed || (guest->ended && server->ended))
        return start_closing(relay, relay->proxy.state == PROXY_BROKEN || guest->failed);
    moved |= held != guest->in.length + server->in.length;
    moved |= side_write(server, guest->ended && !proxy_is_holding(&relay->proxy));
    return side_write(guest, false) || moved;
}

static bool explain(struct relay *relay)
{
    if (side_peek(&relay->guest) < 0 && !relay->guest.ended)
        return false;
    struct buffer text = {0};
    buffer_add_text(&text, "This sandbox reaches only what its operator's rules allow.\n");
    report_list_denials(&text);
    http_write_text(&relay->guest.out, HTTP_OK, (const char *)text.data, text.length);
    buffer_free(&text);
    return start_closing(relay, false);
}

/* Goes on reading, since closing a socket with unread data would lose the answer. */
static bool close_down(struct relay *relay)
{
    struct side *guest = &relay->guest;
    if (guest->failed) {
        relay->broken = true;
        buffer_consume(&guest->out, guest->out.length);
        return false;
    }
    bool moved = side_read(guest, &guest->in) > 0;
    buffer_consume(&guest->in, guest->in.length);
    return side_write(guest, !relay->broken) || moved || guest->failed;
}

void relay_prepare(struct relay *relay)
{
    relay->guest.slot = poller_add(relay->guest.fd, relay->guest.wants);
    relay->server.slot = poller_add(relay->server.fd, relay->server.wants);
    if (relay->mode == RELAY_EXPECTING_HTTP)
        poller_wake_by(relay->deadline);
}

void relay_advance(struct relay *relay)
{
    static bool (*const steps[])(struct relay *) = {
        [RELAY_UNDECIDED] = decide,    [RELAY_EXPECTING_HTTP] = expect_http,
        [RELAY_PASSING] = pass,        [RELAY_SHAKING_HANDS] = shake_hands,
        [RELAY_PROXYING] = carry_http, [RELAY_EXPLAINING] = explain,
        [RELAY_CLOSING] = close_down,
    };
    relay->started = true;
    do
        relay->guest.wants = relay->server.wants = 0;
    while (steps[relay->mode](relay));
}

void relay_run(struct relay *relay)
{
    if (!relay->started || relay->mode == RELAY_EXPECTING_HTTP ||
        poller_result(relay->guest.slot) || poller_result(relay->server.slot))
        relay_advance(relay);
}

enum relay_outcome relay_outcome(const struct relay *relay)
{
    if (relay->broken && relay->guest.out.length == 0)
        return RELAY_BROKEN;
    if (!relay->guest.ended)
        return RELAY_OPEN;
    return relay->guest.shut && relay->server.shut ? RELAY_FINISHED : RELAY_HALF_OPEN;
}

static uint64_t written_to(const struct side *side)
{
    return side->tls ? BIO_number_written(SSL_get_wbio(side->tls)) : side->written;
}

uint64_t relay_sent(const struct relay *relay)
{
    return written_to(&relay->server);
}

uint64_t relay_received(const struct relay *relay)
{
    return written_to(&relay->guest);
}
