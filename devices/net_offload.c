#include "devices/net_offload.h"

#include <endian.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/net_checksum.h"

#define WORD 4
#define VLAN_TAG_SIZE 4
#define HEADERS_MAX 512
#define TCP_FLAG_CWR 0x80

/* Where the parts of a TCP segment start in its frame. */
struct offsets {
    size_t ip;
    size_t tcp;
    size_t payload;
};

/* A short buffer gets the start, as from a read. */
static size_t put(struct spans *room, const void *data, size_t length)
{
    length = MIN(length, room->length);
    spans_put(room, data, length);
    return length;
}

static size_t put_header(struct spans *room, struct virtio_net_hdr_v1 header)
{
    header.num_buffers = htole16(1);
    return put(room, &header, sizeof header);
}

static bool needs_checksum(const struct held_frame *frame)
{
    return frame->header.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM;
}

static bool is_ipv4(const struct held_frame *frame)
{
    return frame->header.gso_type == VIRTIO_NET_HDR_GSO_TCPV4;
}

static bool may_stay_whole(const struct held_frame *frame, uint64_t features)
{
    uint64_t needed = FEATURE(VIRTIO_NET_F_GUEST_CSUM) |
                      FEATURE(is_ipv4(frame) ? VIRTIO_NET_F_GUEST_TSO4 : VIRTIO_NET_F_GUEST_TSO6);
    return frame->header.gso_type == VIRTIO_NET_HDR_GSO_NONE || (features & needed) == needed;
}

static size_t deliver_whole(struct held_frame *frame, uint64_t features, struct spans *room)
{
    struct virtio_net_hdr_v1 header = frame->header;
    if (!(features & FEATURE(VIRTIO_NET_F_GUEST_CSUM))) {
        if (needs_checksum(frame) &&
            !net_checksum_finish(frame->data, frame->length, le16toh(header.csum_start),
                                 le16toh(header.csum_offset)))
            return 0;
        header = (struct virtio_net_hdr_v1){0};
    }
    size_t written = put_header(room, header);
    return written + put(room, frame->data, frame->length);
}

static bool is_vlan_tag(const uint8_t *bytes)
{
    uint16_t type;
    memcpy(&type, bytes, sizeof type);
    return ntohs(type) == ETH_P_8021Q || ntohs(type) == ETH_P_8021AD;
}

static bool find_offsets(const struct held_frame *frame, struct offsets *at)
{
    struct tcphdr tcp;
    at->tcp = le16toh(frame->header.csum_start);
    bool is_tcp = is_ipv4(frame) || frame->header.gso_type == VIRTIO_NET_HDR_GSO_TCPV6;
    if (!is_tcp || !needs_checksum(frame) || !frame->header.gso_size ||
        !range_fits(at->tcp, sizeof tcp, frame->length))
        return false;
    at->ip = ETH_HLEN;
    while (at->ip < at->tcp && is_vlan_tag(frame->data + at->ip - ETH_TLEN))
        at->ip += VLAN_TAG_SIZE;
    memcpy(&tcp, frame->data + at->tcp, sizeof tcp);
    at->payload = at->tcp + (size_t)tcp.th_off * WORD;
    size_t ip_size = is_ipv4(frame) ? sizeof(struct ip) : sizeof(struct ip6_hdr);
    return at->ip + ip_size <= at->tcp && at->tcp + sizeof tcp <= at->payload &&
           at->payload <= MIN(frame->length, HEADERS_MAX);
}

static void adjust_ipv4(uint8_t *header, size_t header_length, size_t packet_length, size_t number)
{
    struct ip ip;
    memcpy(&ip, header, sizeof ip);
    ip.ip_len = htons(packet_length);
    ip.ip_id = htons(ntohs(ip.ip_id) + number);
    ip.ip_sum = 0;
    memcpy(header, &ip, sizeof ip);
    net_checksum_finish(header, header_length, 0, offsetof(struct ip, ip_sum));
}

static void adjust_ipv6(uint8_t *header, size_t packet_length)
{
    uint16_t length = htons(packet_length - sizeof(struct ip6_hdr));
    memcpy(header + offsetof(struct ip6_hdr, ip6_plen), &length, sizeof length);
}

/* For the next `length` bytes of the frame's payload. */
static void adjust_tcp(uint8_t *header, const struct held_frame *frame, const struct offsets *at,
                       size_t length)
{
    struct tcphdr tcp;
    size_t header_length = at->payload - at->tcp, start = at->payload + frame->delivered;
    memcpy(&tcp, header, sizeof tcp);
    tcp.th_seq = htonl(ntohl(tcp.th_seq) + frame->delivered);
    if (frame->delivered > 0)
        tcp.th_flags &= ~TCP_FLAG_CWR;
    if (start + length < frame->length)
        tcp.th_flags &= ~(TH_FIN | TH_PUSH);
    /* The sender left the pseudo-header's sum, in which only the length differs. */
    uint64_t sum = (uint64_t)tcp.th_sum + (uint16_t)~htons(frame->length - at->tcp) +
                   htons(header_length + length);
    tcp.th_sum = ~net_checksum(sum, frame->data + start, length);
    memcpy(header, &tcp, sizeof tcp);
    net_checksum_finish(header, header_length, 0, offsetof(struct tcphdr, th_sum));
}

static size_t deliver_segment(struct held_frame *frame, const struct offsets *at,
                              struct spans *room)
{
    uint8_t headers[HEADERS_MAX];
    size_t segment_size = le16toh(frame->header.gso_size);
    size_t start = at->payload + frame->delivered;
    size_t length = MIN(segment_size, frame->length - start);
    size_t packet_length = at->payload - at->ip + length;
    memcpy(headers, frame->data, at->payload);
    if (is_ipv4(frame))
        adjust_ipv4(headers + at->ip, at->tcp - at->ip, packet_length,
                    frame->delivered / segment_size);
    else
        adjust_ipv6(headers + at->ip, packet_length);
    adjust_tcp(headers + at->tcp, frame, at, length);
    frame->delivered += length;

    size_t written = put_header(room, (struct virtio_net_hdr_v1){0});
    written += put(room, headers, at->payload);
    return written + put(room, frame->data + start, length);
}

size_t held_frame_deliver(struct held_frame *frame, uint64_t features, struct spans *room)
{
    struct offsets at;
    size_t written = 0;
    if (may_stay_whole(frame, features)) {
        written = deliver_whole(frame, features, room);
    } else if (find_offsets(frame, &at)) {
        written = deliver_segment(frame, &at, room);
        if (at.payload + frame->delivered < frame->length)
            return written;
    }
    frame->length = frame->delivered = 0;
    return written;
}
