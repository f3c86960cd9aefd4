#include "gateway/dns.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "gateway/dns_message.h"
#include "gateway/names.h"
#include "gateway/nic.h"
#include "gateway/report.h"
#include "gateway/resolver.h"
#include "gateway/upstream.h"

#define WAITING_MAX 512

struct question {
    struct dns_query query;
    struct endpoint asker;
    struct endpoint server;
    struct lookup *lookup;
};

static struct question waiting[WAITING_MAX];
static size_t waiting_count;

static void report_query(const struct dns_query *query, const char *result)
{
    if (!report_is_on())
        return;
    char other[sizeof "TYPE65535"];
    snprintf(other, sizeof other, "TYPE%u", query->type);
    const char *type = query->type == ns_t_a ? "A" : query->type == ns_t_aaaa ? "AAAA" : other;
    struct record record;
    record_start(&record, "dns");
    record_text(&record, "name", query->name);
    record_text(&record, "query", type);
    record_text(&record, "result", result);
    report(&record);
}

static void reply(const struct question *question, ns_rcode code, uint32_t address,
                  const char *explanation)
{
    struct buffer message = {0};
    dns_build_reply(&question->query, code, question->query.type == ns_t_a ? address : 0,
                    explanation, &message);
    uint8_t frame[PACKET_SMALL + NS_PACKETSZ];
    nic_send(frame, packet_build_udp(frame, question->server, question->asker, message.data,
                                     message.length));
    buffer_free(&message);
}

/* "No such name" is the one answer that makes every resolver give up at once. */
static void deny(const struct question *question, const struct reason *reason)
{
    struct destination to = {0};
    memcpy(to.name, question->query.name, sizeof to.name);
    report_query(&question->query, "denied");
    report_denial("dns", &to, reason);
    char explanation[sizeof "denied by thaw: " + REASON_SIZE];
    snprintf(explanation, sizeof explanation, "denied by thaw: %s", reason->text);
    reply(question, ns_r_nxdomain, 0, explanation);
}

static void answer(const struct question *question, enum lookup_state state)
{
    const struct dns_query *query = &question->query;
    if (state == LOOKUP_FOUND) {
        report_query(query, "found");
        reply(question, ns_r_noerror, names_address_of(query->name), NULL);
    } else if (state == LOOKUP_NO_ADDRESS) {
        report_query(query, "not_found");
        reply(question, ns_r_noerror, 0, NULL);
    } else if (state == LOOKUP_NOT_FOUND) {
        report_query(query, "not_found");
        reply(question, ns_r_nxdomain, 0, NULL);
    } else {
        report_query(query, "failed");
        reply(question, ns_r_servfail, 0, NULL);
    }
}

static uint32_t own_address(const char *name)
{
    if (strcmp(name, NAME_OF_GATEWAY) == 0)
        return ADDRESS_GATEWAY;
    return strcmp(name, NAME_OF_HOST) == 0 ? ADDRESS_HOST : 0;
}

void dns_input(const struct packet *packet)
{
    struct question question = {.asker = packet->from, .server = packet->to};
    const struct dns_query *query = &question.query;
    if (!dns_parse(packet->data, packet->length, &question.query))
        return;
    struct reason reason = {"malformed", "this is not a host name"};
    if (own_address(query->name)) {
        report_query(query, "found");
        reply(&question, ns_r_noerror, own_address(query->name), NULL);
    } else if (query->type == ns_t_ptr) {
        answer(&question, LOOKUP_NOT_FOUND);
    } else if (!query->is_host_name || !policy_allows_lookup(query->name, &reason)) {
        deny(&question, &reason);
    } else if (upstream_resolves(query->name)) {
        report_query(query, "proxied");
        reply(&question, ns_r_noerror, names_address_of(query->name), NULL);
    } else if (waiting_count == WAITING_MAX) {
        answer(&question, LOOKUP_FAILED);
    } else {
        question.lookup = lookup_start(query->name, LOOKUP_TO_DIAL);
        waiting[waiting_count++] = question;
    }
}

void dns_run(void)
{
    for (size_t i = waiting_count; i-- > 0;) {
        struct question *question = &waiting[i];
        if (question->lookup->state == LOOKUP_PENDING)
            continue;
        answer(question, question->lookup->state);
        lookup_release(&question->lookup);
        *question = waiting[--waiting_count];
    }
}
