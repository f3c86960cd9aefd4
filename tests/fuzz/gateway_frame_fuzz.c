/* A frame from the guest: its headers, its checksum's offsets, and the DNS query in it. */
#include <string.h>

#include "base/memory.h"
#include "base/net_checksum.h"
#include "base/util.h"
#include "gateway/dns_message.h"
#include "gateway/packet.h"
#include "tests/support/fuzz.h"

static void answer_query(const struct packet *packet)
{
    struct dns_query query;
    if (!dns_parse(packet->data, packet->length, &query))
        return;
    char long_text[KIB] = "";
    memset(long_text, 'x', sizeof long_text - 1);
    struct buffer reply = {0};
    dns_build_reply(&query, ns_r_noerror, ADDRESS_NAMES, long_text, &reply);
    if (reply.length > NS_PACKETSZ || strlen(query.name) >= NET_NAME_SIZE)
        abort();

    uint8_t frame[PACKET_SMALL + NS_PACKETSZ];
    size_t length = packet_build_udp(frame, packet->to, packet->from, reply.data, reply.length);
    if (packet_parse(frame, length).length != reply.length)
        abort();
    buffer_free(&reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    uint8_t *frame = memcpy(allocate(size), data, size);
    struct packet packet = packet_parse(frame, size);
    if (packet.length > 0 && packet.data + packet.length > frame + size)
        abort();
    uint8_t reply[PACKET_SMALL];
    if (packet.kind == PACKET_UDP)
        answer_query(&packet);
    if (packet.kind == PACKET_OTHER_IP)
        packet_build_unreachable(reply, &packet, 0);
    net_checksum_finish(frame, size, data[0], data[1]);
    free(frame);
    return 0;
}
