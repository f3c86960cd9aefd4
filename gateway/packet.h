/* Reads and builds the frames of the guest's network: ARP, and IPv4 with TCP, UDP and ICMP. */
#ifndef GATEWAY_PACKET_H
#define GATEWAY_PACKET_H

#include <net/ethernet.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Addresses and ports are in the host's byte order throughout. */
#define IPV4_ADDRESS(a, b, c, d) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8 | (d))
#define ADDRESS_GATEWAY IPV4_ADDRESS(198, 18, 0, 1)
#define ADDRESS_GUEST IPV4_ADDRESS(198, 18, 0, 2)
#define ADDRESS_HOST IPV4_ADDRESS(198, 18, 0, 3)    /* leads to the host's loopback */
#define ADDRESS_VISITOR IPV4_ADDRESS(198, 18, 0, 4) /* of connections to published ports */
#define ADDRESS_NAMES IPV4_ADDRESS(198, 19, 0, 0)   /* a /16, handed out for allowed names */
#define ADDRESS_LOOPBACK IPV4_ADDRESS(127, 0, 0, 1)

#define PACKET_MAX (ETHER_HDR_LEN + UINT16_MAX)
#define PACKET_UDP_DATA_MAX 65000
/* Enough for any frame that is built here without data. */
#define PACKET_SMALL 128

struct endpoint {
    uint32_t address;
    uint16_t port;
};

enum packet_kind {
    PACKET_IGNORED, /* malformed, a fragment, IPv6 and so on */
    PACKET_ARP_REQUEST,
    PACKET_TCP,
    PACKET_UDP,
    PACKET_OTHER_IP,
};

struct packet {
    enum packet_kind kind;
    const uint8_t *frame;
    size_t frame_length;
    struct endpoint from;
    struct endpoint to;
    const uint8_t *data;
    size_t length;
    uint8_t flags; /* these three are TCP's */
    uint32_t sequence;
    uint32_t acknowledged;
};

struct packet packet_parse(const uint8_t *frame, size_t length);

/* Each of these fills `frame` and returns its length. */
size_t packet_build_arp_reply(uint8_t *frame, uint32_t owner, uint32_t asker);
size_t packet_build_tcp(uint8_t *frame, const struct packet *segment);
size_t packet_build_udp(uint8_t *frame, struct endpoint from, struct endpoint to, const void *data,
                        size_t length);
size_t packet_build_unreachable(uint8_t *frame, const struct packet *refused, uint8_t code);

/* Gives a frame the addresses of the gateway's interface and the guest's. */
void packet_address_to_guest(uint8_t *frame);

static inline uint16_t read_be16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

#endif
