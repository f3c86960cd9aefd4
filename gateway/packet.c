#include "gateway/packet.h"

#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#include "base/net_checksum.h"
#include "base/util.h"

#define WORD 4
#define QUOTED_BYTES 8

static const uint8_t guest_mac[ETH_ALEN] = {0x02, 0x74, 0x68, 0x61, 0x77, 0x01};
static const uint8_t gateway_mac[ETH_ALEN] = {0x02, 0x74, 0x68, 0x61, 0x77, 0x02};

static uint32_t read_be32(const uint8_t *bytes)
{
    return (uint32_t)read_be16(bytes) << 16 | read_be16(bytes + 2);
}

static void parse_arp(struct packet *packet, const uint8_t *data, size_t length)
{
    struct ether_arp arp;
    if (length < sizeof arp)
        return;
    memcpy(&arp, data, sizeof arp);
    if (ntohs(arp.arp_op) != ARPOP_REQUEST)
        return;
    packet->kind = PACKET_ARP_REQUEST;
    packet->from.address = read_be32(arp.arp_spa);
    packet->to.address = read_be32(arp.arp_tpa);
}

static void parse_tcp(struct packet *packet, const uint8_t *data, size_t length)
{
    struct tcphdr tcp;
    if (length < sizeof tcp)
        return;
    memcpy(&tcp, data, sizeof tcp);
    size_t header = (size_t)tcp.th_off * WORD;
    if (header < sizeof tcp || header > length)
        return;
    packet->kind = PACKET_TCP;
    packet->from.port = ntohs(tcp.th_sport);
    packet->to.port = ntohs(tcp.th_dport);
    packet->flags = tcp.th_flags;
    packet->sequence = ntohl(tcp.th_seq);
    packet->acknowledged = ntohl(tcp.th_ack);
    packet->data = data + header;
    packet->length = length - header;
}

static void parse_udp(struct packet *packet, const uint8_t *data, size_t length)
{
    struct udphdr udp;
    if (length < sizeof udp)
        return;
    memcpy(&udp, data, sizeof udp);
    if (ntohs(udp.uh_ulen) < sizeof udp || ntohs(udp.uh_ulen) > length)
        return;
    packet->kind = PACKET_UDP;
    packet->from.port = ntohs(udp.uh_sport);
    packet->to.port = ntohs(udp.uh_dport);
    packet->data = data + sizeof udp;
    packet->length = ntohs(udp.uh_ulen) - sizeof udp;
}

static void parse_ip(struct packet *packet, const uint8_t *data, size_t length)
{
    struct ip ip;
    if (length < sizeof ip)
        return;
    memcpy(&ip, data, sizeof ip);
    size_t total = ntohs(ip.ip_len);
    /* With no options and no fragments, libslirp cannot read a packet otherwise than we did. */
    if (ip.ip_v != IPVERSION || ip.ip_hl != sizeof ip / WORD || total < sizeof ip ||
        total > length || (ntohs(ip.ip_off) & ~IP_DF) || ip.ip_ttl == 0)
        return;
    packet->from.address = ntohl(ip.ip_src.s_addr);
    packet->to.address = ntohl(ip.ip_dst.s_addr);
    if (ip.ip_p == IPPROTO_TCP)
        parse_tcp(packet, data + sizeof ip, total - sizeof ip);
    else if (ip.ip_p == IPPROTO_UDP)
        parse_udp(packet, data + sizeof ip, total - sizeof ip);
    else
        packet->kind = PACKET_OTHER_IP;
}

struct packet packet_parse(const uint8_t *frame, size_t length)
{
    struct packet packet = {.frame = frame, .frame_length = length};
    if (length < ETHER_HDR_LEN)
        return packet;
    uint16_t type = read_be16(frame + offsetof(struct ether_header, ether_type));
    if (type == ETHERTYPE_ARP)
        parse_arp(&packet, frame + ETHER_HDR_LEN, length - ETHER_HDR_LEN);
    else if (type == ETHERTYPE_IP)
        parse_ip(&packet, frame + ETHER_HDR_LEN, length - ETHER_HDR_LEN);
    return packet;
}

void packet_address_to_guest(uint8_t *frame)
{
    memcpy(frame, guest_mac, ETH_ALEN);
    memcpy(frame + ETH_ALEN, gateway_mac, ETH_ALEN);
}

static uint8_t *start_frame(uint8_t *frame, uint16_t type)
{
    packet_address_to_guest(frame);
    type = htons(type);
    return mempcpy(frame + offsetof(struct ether_header, ether_type), &type, sizeof type);
}

size_t packet_build_arp_reply(uint8_t *frame, uint32_t owner, uint32_t asker)
{
    struct ether_arp arp = {.ea_hdr = {htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), ETH_ALEN,
                                       sizeof owner, htons(ARPOP_REPLY)}};
    owner = htonl(owner);
    asker = htonl(asker);
    memcpy(arp.arp_sha, gateway_mac, ETH_ALEN);
    memcpy(arp.arp_spa, &owner, sizeof owner);
    memcpy(arp.arp_tha, guest_mac, ETH_ALEN);
    memcpy(arp.arp_tpa, &asker, sizeof asker);
    memcpy(start_frame(frame, ETHERTYPE_ARP), &arp, sizeof arp);
    return ETHER_HDR_LEN + sizeof arp;
}

#define PAYLOAD(frame) ((frame) + ETHER_HDR_LEN + sizeof(struct ip))

/* Puts the headers before a payload that is in place, and its checksum at `checksum_offset`. */
static size_t finish_ip(uint8_t *frame, uint8_t protocol, uint32_t from, uint32_t to, size_t length,
                        size_t checksum_offset)
{
    struct ip ip = {.ip_v = IPVERSION,
                    .ip_hl = sizeof ip / WORD,
                    .ip_len = htons(sizeof ip + length),
                    .ip_off = htons(IP_DF),
                    .ip_ttl = IPDEFTTL,
                    .ip_p = protocol,
                    .ip_src = {htonl(from)},
                    .ip_dst = {htonl(to)}};
    ip.ip_sum = net_checksum(0, &ip, sizeof ip);
    memcpy(start_frame(frame, ETHERTYPE_IP), &ip, sizeof ip);

    uint64_t pseudo_header = (uint64_t)htonl(from) + htonl(to) + htons(protocol) + htons(length);
    uint16_t sum =
        net_checksum(protocol == IPPROTO_ICMP ? 0 : pseudo_header, PAYLOAD(frame), length);
    memcpy(PAYLOAD(frame) + checksum_offset, &sum, sizeof sum);
    return ETHER_HDR_LEN + sizeof ip + length;
}

size_t packet_build_tcp(uint8_t *frame, const struct packet *segment)
{
    struct tcphdr tcp = {.th_sport = htons(segment->from.port),
                         .th_dport = htons(segment->to.port),
                         .th_seq = htonl(segment->sequence),
                         .th_ack = htonl(segment->acknowledged),
                         .th_off = sizeof tcp / WORD,
                         .th_flags = segment->flags};
    memcpy(PAYLOAD(frame), &tcp, sizeof tcp);
    return finish_ip(frame, IPPROTO_TCP, segment->from.address, segment->to.address, sizeof tcp,
                     offsetof(struct tcphdr, th_sum));
}

size_t packet_build_udp(uint8_t *frame, struct endpoint from, struct endpoint to, const void *data,
                        size_t length)
{
    struct udphdr udp = {.uh_sport = htons(from.port),
                         .uh_dport = htons(to.port),
                         .uh_ulen = htons(sizeof udp + length)};
    memcpy(mempcpy(PAYLOAD(frame), &udp, sizeof udp), data, length);
    return finish_ip(frame, IPPROTO_UDP, from.address, to.address, sizeof udp + length,
                     offsetof(struct udphdr, uh_sum));
}

size_t packet_build_unreachable(uint8_t *frame, const struct packet *refused, uint8_t code)
{
    struct icmphdr icmp = {.type = ICMP_DEST_UNREACH, .code = code};
    size_t quoted = MIN(refused->frame_length - ETHER_HDR_LEN, sizeof(struct ip) + QUOTED_BYTES);
    memcpy(mempcpy(PAYLOAD(frame), &icmp, sizeof icmp), refused->frame + ETHER_HDR_LEN, quoted);
    return finish_ip(frame, IPPROTO_ICMP, ADDRESS_GATEWAY, refused->from.address,
                     sizeof icmp + quoted, offsetof(struct icmphdr, checksum));
}
