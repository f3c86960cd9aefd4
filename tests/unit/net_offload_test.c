/* What the net device gives a driver that has refused receive offloads. */
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "devices/net.h"
#include "devices/net_offload.h"
#include "tests/support/driver.h"
#include "tests/support/suite.h"

#define DATA DRIVER_HIGH_ADDRESS
#define RECEIVE 0
#define PAYLOAD 2501
#define SEGMENT 1000
#define SEQUENCE 0xffffff00U
#define CSUM FEATURE(VIRTIO_NET_F_GUEST_CSUM)
#define TSO4 FEATURE(VIRTIO_NET_F_GUEST_TSO4)
#define TSO6 FEATURE(VIRTIO_NET_F_GUEST_TSO6)

struct frame {
    struct virtio_net_hdr_v1 header;
    uint8_t bytes[2 * PAYLOAD];
};

static const struct trial {
    uint64_t refused;
    bool is_ipv6;
    size_t ip; /* where that header starts */
} trials[] = {
    {NET_RECEIVE_OFFLOADS, false, ETH_HLEN},
    {NET_RECEIVE_OFFLOADS, true, ETH_HLEN},
    {TSO4, false, ETH_HLEN + 4},
    {TSO6, true, ETH_HLEN},
    {CSUM, false, ETH_HLEN},
};

static struct driver driver;
static struct frame sent, *received;
static int far_end;

/* As RFC 1071 states it, and not as the device does it. */
static uint16_t sum_of(uint32_t sum, const uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        sum += i % 2 ? bytes[i] : bytes[i] << 8;
    while (sum > UINT16_MAX)
        sum = (sum & UINT16_MAX) + (sum >> 16);
    return sum;
}

static size_t tcp_start(const struct trial *trial)
{
    return trial->ip + (trial->is_ipv6 ? sizeof(struct ip6_hdr) : sizeof(struct ip));
}

static uint16_t pseudo_header(const struct trial *trial, const uint8_t *bytes, size_t tcp_length)
{
    size_t addresses = 2 * (trial->is_ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr));
    return sum_of(IPPROTO_TCP + tcp_length, bytes + tcp_start(trial) - addresses, addresses);
}

/* Makes a frame as a TAP device hands it over, and returns its length. */
static size_t make_frame(const struct trial *trial)
{
    size_t start = tcp_start(trial), tcp_length = sizeof(struct tcphdr) + PAYLOAD;
    for (size_t i = 0; i < sizeof sent.bytes; i++)
        sent.bytes[i] = i % 251;
    if (trial->ip > ETH_HLEN)
        memcpy(sent.bytes + ETH_HLEN - ETH_TLEN, &(uint16_t){htons(ETH_P_8021Q)}, ETH_TLEN);
    struct tcphdr tcp = {.th_seq = htonl(SEQUENCE),
                         .th_off = sizeof tcp / 4,
                         .th_flags = TH_ACK | TH_PUSH | TH_FIN,
                         .th_sum = htons(pseudo_header(trial, sent.bytes, tcp_length))};
    memcpy(sent.bytes + start, &tcp, sizeof tcp);
    sent.header = (struct virtio_net_hdr_v1){.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
                                             .gso_type = trial->is_ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6
                                                                        : VIRTIO_NET_HDR_GSO_TCPV4,
                                             .gso_size = SEGMENT,
                                             .csum_start = start,
                                             .csum_offset = offsetof(struct tcphdr, th_sum)};
    return sizeof sent.header + start + tcp_length;
}

static void start(uint64_t refused)
{
    int pair[2];
    driver_open(&driver, &net_type);
    driver_start(&driver, refused, VIRTQUEUE_SIZE_MAX);
    received = driver_at(&driver, DATA);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
    net_attach(driver.device, pair[1], 0);
    far_end = pair[0];
}

static void tear_down(void)
{
    driver_close(&driver);
}

static void send_frame(size_t length)
{
    ck_assert_int_eq(write(far_end, &sent, length), length);
}

static int64_t receive(uint32_t room)
{
    OFFER(&driver, RECEIVE, {DATA, 20, true}, {DATA + 20, room - 20, true});
    return driver_finish(&driver, RECEIVE);
}

static void check_checksum(const struct trial *trial, size_t tcp_length)
{
    uint16_t pseudo = pseudo_header(trial, received->bytes, tcp_length);
    ck_assert_uint_eq(sum_of(pseudo, received->bytes + tcp_start(trial), tcp_length), UINT16_MAX);
    ck_assert(received->header.flags == 0 && received->header.gso_type == 0);
    ck_assert_uint_eq(received->header.num_buffers, 1);
}

static void check_ip(const struct trial *trial, size_t tcp_length)
{
    const uint8_t *ip = received->bytes + trial->ip;
    if (trial->is_ipv6) {
        ck_assert_uint_eq(sum_of(0, ip + offsetof(struct ip6_hdr, ip6_plen), 2), tcp_length);
        return;
    }
    ck_assert_uint_eq(sum_of(0, ip + offsetof(struct ip, ip_len), 2),
                      sizeof(struct ip) + tcp_length);
    ck_assert_uint_eq(sum_of(0, ip, sizeof(struct ip)), UINT16_MAX);
}

START_TEST(a_large_segment_is_cut_up)
{
    const struct trial *trial = &trials[_i];
    struct tcphdr tcp;
    size_t payload = tcp_start(trial) + sizeof tcp;
    start(trial->refused);
    send_frame(make_frame(trial));
    for (size_t done = 0; done < PAYLOAD; done += SEGMENT) {
        size_t length = MIN(SEGMENT, PAYLOAD - done);
        ck_assert_int_eq(receive(ETH_FRAME_LEN), sizeof sent.header + payload + length);
        ck_assert_mem_eq(received->bytes + payload, sent.bytes + payload + done, length);
        memcpy(&tcp, received->bytes + tcp_start(trial), sizeof tcp);
        ck_assert_uint_eq(ntohl(tcp.th_seq), (uint32_t)(SEQUENCE + done));
        ck_assert_uint_eq(tcp.th_flags, TH_ACK | (length < SEGMENT ? TH_PUSH | TH_FIN : 0));
        check_checksum(trial, sizeof tcp + length);
        check_ip(trial, sizeof tcp + length);
    }
    ck_assert_int_eq(receive(ETH_FRAME_LEN), -1);
}
END_TEST

START_TEST(a_checksum_is_completed_and_no_flag_is_left)
{
    start(NET_RECEIVE_OFFLOADS);
    size_t length = make_frame(&trials[0]);
    sent.header.gso_type = VIRTIO_NET_HDR_GSO_NONE;
    send_frame(length);
    ck_assert_int_eq(receive(sizeof sent), length);
    check_checksum(&trials[0], sizeof(struct tcphdr) + PAYLOAD);

    sent.header.flags = VIRTIO_NET_HDR_F_DATA_VALID;
    send_frame(length);
    ck_assert_int_eq(receive(sizeof sent), length);
    ck_assert_uint_eq(received->header.flags, 0);
}
END_TEST

START_TEST(an_offload_that_was_accepted_is_used)
{
    start(TSO6);
    size_t length = make_frame(&trials[0]);
    send_frame(length);
    ck_assert_int_eq(receive(sizeof sent), length);
    sent.header.num_buffers = 1;
    ck_assert_mem_eq(received, &sent, length);
}
END_TEST

START_TEST(a_malformed_frame_is_dropped_and_a_short_buffer_is_not_overrun)
{
    start(NET_RECEIVE_OFFLOADS);
    size_t length = make_frame(&trials[0]);
    struct virtio_net_hdr_v1 sound = sent.header;
    for (int fault = 0; fault < 4; fault++) {
        sent.header = sound;
        if (fault == 0)
            sent.header.gso_size = 0;
        else if (fault == 1)
            sent.header.gso_type = VIRTIO_NET_HDR_GSO_UDP;
        else
            sent.header.csum_start = fault == 2 ? 0 : length;
        send_frame(length);
    }
    ck_assert_int_eq(receive(100), -1);
    sent.header = sound;
    send_frame(length);
    ck_assert_int_eq(driver_finish(&driver, RECEIVE), 100);
    ck_assert_uint_eq(((uint8_t *)received)[100], 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("net offloads");
    TCase *tests = tcase_create("net offloads");
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, a_large_segment_is_cut_up, 0, COUNT_OF(trials));
    tcase_add_test(tests, a_checksum_is_completed_and_no_flag_is_left);
    tcase_add_test(tests, an_offload_that_was_accepted_is_used);
    tcase_add_test(tests, a_malformed_frame_is_dropped_and_a_short_buffer_is_not_overrun);
    suite_add_tcase(suite, tests);
    return suite;
}
