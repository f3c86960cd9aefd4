/* thaw-gateway: the network of one sandbox. libthaw starts it, and it ends when that hangs up. */
#include <netinet/ip_icmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/confine.h"
#include "base/memory.h"
#include "base/string_list.h"
#include "gateway/dns.h"
#include "gateway/jail.h"
#include "gateway/names.h"
#include "gateway/nic.h"
#include "gateway/poller.h"
#include "gateway/report.h"
#include "gateway/resolver.h"
#include "gateway/stack.h"
#include "gateway/tcp.h"
#include "gateway/tls.h"
#include "gateway/udp.h"
#include "wire/gateway.h"

#define FRAMES_PER_PASS 64
#define FLUSH_MS 500

/* What the policy's strings point into. */
static char **policy_entries;

static int32_t add_entry(char ***reply, const char *key, const char *value, thaw_error *error)
{
    return strings_set(reply, key, value) ? THAW_OK : fail_no_memory(error);
}

static void take_over(const char *const *entries)
{
    const char *deaths = strings_get(entries, "deaths") ?: "";
    unsigned count;
    names_load(strings_get(entries, "names") ?: "");
    if (net_number_parse(deaths, strlen(deaths), INT32_MAX, &count))
        names_skip_lost(count);
    stack_prefer_ports(strings_get(entries, "ports") ?: "");
}

static int32_t start(struct gateway_message *request, char ***reply, thaw_error *error)
{
    const char *const *entries = CONST_STRINGS(request->entries);
    if (request->code != GATEWAY_START || request->fd_count == 0 ||
        strcmp(strings_get(entries, "version") ?: "", GATEWAY_VERSION) != 0 ||
        !tls_set_seed(strings_get(entries, "seed") ?: ""))
        return fail(error, THAW_E_INCOMPATIBLE, "thaw-gateway is from another version of thaw");
    nic_open(take_fd(&request->fds[0]));
    if (request->fd_count > 1)
        report_open(take_fd(&request->fds[1]));

    int listener;
    const char *path;
    uint32_t layers;
    char layers_text[sizeof "4294967295"];
    TRY(resolver_open(error));
    TRY(gateway_jail_enter(&listener, &path, &layers, error));
    snprintf(layers_text, sizeof layers_text, "%u", layers);
    TRY(add_entry(reply, "jail", layers_text, error));
    take_over(entries);
    return stack_open(listener, path, tcp_flows_from_stack, error);
}

static int32_t prepare_policy(const struct net_policy *wanted, char ***reply, thaw_error *error)
{
    if (wanted->secret_count > 0) {
        AUTO_FREE char *certificate = tls_certificate();
        if (!certificate)
            return fail(error, THAW_E_SYSTEM, "OpenSSL could not make the sandbox's CA");
        TRY(add_entry(reply, "ca", certificate, error));
    }
    TRY(stack_publish(wanted, error));
    TRY(resolver_configure(wanted, error));
    return stack_list_published(reply) ? THAW_OK : fail_no_memory(error);
}

static int32_t configure(struct gateway_message *request, char ***reply, thaw_error *error)
{
    struct net_policy wanted;
    int32_t status = net_policy_parse(CONST_STRINGS(request->entries), &wanted, error);
    if (status == THAW_OK)
        status = prepare_policy(&wanted, reply, error);
    if (status != THAW_OK) {
        net_policy_clear(&wanted);
        return status;
    }
    net_policy_clear(&policy);
    gateway_entries_free(policy_entries);
    policy = wanted;
    policy_entries = TAKE_POINTER(request->entries);
    tls_set_trusted(request->fds, request->fd_count);
    tcp_flows_recheck();
    udp_flows_recheck();
    return THAW_OK;
}

static int32_t list_names(char ***reply, thaw_error *error)
{
    struct buffer text = {0};
    names_save(&text);
    int32_t status = add_entry(reply, "names", buffer_text(&text), error);
    buffer_free(&text);
    return status;
}

static void rewind_guest(struct gateway_message *request)
{
    tcp_flows_close();
    udp_flows_close();
    names_load(strings_get(CONST_STRINGS(request->entries), "names") ?: "");
    nic_open(request->fd_count ? take_fd(&request->fds[0]) : -1);
}

static int32_t serve(struct gateway_message *request, char ***reply, thaw_error *error)
{
    switch (request->code) {
    case GATEWAY_CONFIGURE:
        return configure(request, reply, error);
    case GATEWAY_NAMES:
        return list_names(reply, error);
    case GATEWAY_DENIALS:
        *reply = report_take_denials();
        return THAW_OK;
    case GATEWAY_FLUSH:
        report_flush(deadline_after_ms(FLUSH_MS));
        return THAW_OK;
    case GATEWAY_REWIND:
        rewind_guest(request);
        return THAW_OK;
    default:
        return fail(error, THAW_E_UNSUPPORTED, "thaw-gateway has no request %u", request->code);
    }
}

/* False when the gateway should end. */
static bool answer_request(bool first)
{
    struct gateway_message request;
    if (!gateway_receive(GATEWAY_CONTROL_FD, &request, DEADLINE_NEVER))
        return false;
    thaw_error error;
    struct gateway_message reply = {.serial = request.serial};
    reply.code = (first ? start : serve)(&request, &reply.entries, &error);
    if (reply.code != THAW_OK) {
        strings_free(TAKE_POINTER(reply.entries));
        strings_add(&reply.entries, error.message);
    }
    bool goes_on = gateway_send(GATEWAY_CONTROL_FD, &reply, DEADLINE_NEVER) &&
                   (!first || reply.code == THAW_OK);
    gateway_message_clear(&request);
    gateway_message_clear(&reply);
    return goes_on;
}

static void deny_protocol(const struct packet *packet)
{
    struct destination to;
    struct reason reason;
    names_destination(packet->to, false, &to, &reason);
    refuse(&reason, "protocol", "the gateway carries only TCP and UDP, so ping does not work");
    report_denial("ip", &to, &reason);
    uint8_t frame[PACKET_SMALL];
    nic_send(frame, packet_build_unreachable(frame, packet, ICMP_PKT_FILTERED));
}

static void take_packet(const struct packet *packet)
{
    uint8_t frame[PACKET_SMALL];
    if (packet->kind == PACKET_TCP)
        tcp_flows_from_guest(packet);
    if (packet->kind == PACKET_ARP_REQUEST && packet->to.address != ADDRESS_GUEST)
        nic_send(frame, packet_build_arp_reply(frame, packet->to.address, packet->from.address));
    /* Groups and broadcasts are a network's chatter, and nobody is there to hear it. */
    if (packet->from.address != ADDRESS_GUEST || packet->to.address >= INADDR_UNSPEC_GROUP)
        return;
    bool answers_query = !policy.is_unfiltered || packet->to.address == ADDRESS_GATEWAY;
    if (packet->kind == PACKET_UDP && packet->to.port == NET_DNS_PORT && answers_query)
        dns_input(packet);
    else if (packet->kind == PACKET_UDP)
        udp_flows_input(packet);
    else if (packet->kind == PACKET_OTHER_IP)
        deny_protocol(packet);
}

static bool run_pass(void)
{
    poller_begin();
    int control = poller_add(GATEWAY_CONTROL_FD, POLLIN);
    stack_prepare();
    tcp_flows_prepare();
    udp_flows_prepare();
    resolver_prepare();
    nic_prepare();
    report_prepare();
    poller_wait();

    nic_run();
    stack_run();
    struct packet packet;
    for (int i = 0; i < FRAMES_PER_PASS && nic_receive(&packet); i++)
        take_packet(&packet);
    resolver_run();
    bool goes_on = !poller_result(control) || answer_request(false);
    dns_run();
    tcp_flows_run();
    udp_flows_run();
    return goes_on;
}

int main(void)
{
    memory_exit_on_failure(EXIT_FAILURE);
    confine_inheritance(GATEWAY_CONTROL_FD + 1);
    signal(SIGPIPE, SIG_IGN);
    if (!answer_request(true)) {
        fputs("thaw-gateway is started by libthaw, and did not get what it needs\n", stderr);
        return EXIT_FAILURE;
    }
    while (run_pass())
        continue;
    tcp_flows_close();
    udp_flows_close();
    report_flush(deadline_after_ms(FLUSH_MS));
    /* The libraries' exit handlers would only make system calls that the jail has no need of. */
    _exit(EXIT_SUCCESS);
}
