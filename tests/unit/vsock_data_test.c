/* Data, credit and shutdowns on an open vsock connection. */
#include "tests/support/vsock_guest.h"

static uint8_t buffer[PACKET_MAX];

static void fill_pattern(uint8_t *data, uint32_t position, size_t length)
{
    for (size_t i = 0; i < length; i++)
        data[i] = (uint8_t)((position + i) % 251);
}

static void require_pattern(const uint8_t *data, uint32_t position, size_t length)
{
    for (size_t i = 0; i < length; i++)
        REQUIRE(data[i] == (position + i) % 251);
}

/* Sends the next of `total` bytes, as far as the credit goes. Linux heeds its own window too. */
static uint32_t guest_send(struct stream *stream, uint32_t sent, uint32_t acknowledged,
                           uint32_t total)
{
    uint32_t credit = MIN(stream->window, VSOCK_WINDOW) - (sent - acknowledged);
    uint32_t length = MIN(MIN(credit, PACKET_MAX), total - sent);
    uint32_t cut = length / 3;
    fill_pattern(driver_at(&driver, SENT_DATA), sent, length);
    write_header(stream, OP(RW))->len = length;
    /* The header is split, the data is split, and the last part is longer than the packet. */
    OFFER(&driver, TRANSMIT, {SENT_HEADER, 7, false}, {SENT_HEADER + 7, HEADER - 7, false},
          {SENT_DATA, cut, false}, {SENT_DATA + cut, length - cut + 5, false});
    REQUIRE(driver_finish(&driver, TRANSMIT) == 0);
    return length;
}

static void guest_to_slow_host(struct stream *stream, uint32_t total, uint32_t counted_before)
{
    uint32_t sent = 0, acknowledged = 0;
    for (uint32_t received = 0; received < total;) {
        sent += guest_send(stream, sent, acknowledged, total);
        ssize_t count = host_read(stream, buffer, 10007);
        REQUIRE(count > 0);
        require_pattern(buffer, received, (size_t)count);
        received += (uint32_t)count;
        for (struct virtio_vsock_hdr packet; (packet = hear()).op;) {
            REQUIRE(packet.op == OP(CREDIT_UPDATE) && packet.buf_alloc == VSOCK_WINDOW);
            acknowledged = packet.fwd_cnt - counted_before;
        }
    }
    ck_assert_int_eq(host_read(stream, buffer, 1), -1);
}

static void host_to_slow_guest(struct stream *stream, uint32_t total)
{
    uint32_t written = 0;
    for (uint32_t received = 0; received < total;) {
        uint32_t length = MIN(sizeof buffer, total - written);
        uint32_t unread = 0;
        fill_pattern(buffer, written, length);
        ssize_t count = host_write(stream, buffer, length);
        written += (uint32_t)MAX(count, 0);
        for (struct virtio_vsock_hdr packet; (packet = hear()).op; unread += packet.len) {
            REQUIRE(packet.op == OP(RW));
            require_pattern(driver_at(&driver, GOT_DATA), received + unread, packet.len);
        }
        REQUIRE(unread > 0 && unread <= stream->window);
        received += unread;
        stream->consumed += unread;
        say(stream, OP(CREDIT_UPDATE), 0);
    }
    ck_assert_int_eq(hear().op, 0);
}

static const uint32_t sizes[] = {1, 4095, 32768, 32769, 65537, 2 * MIB};

START_TEST(every_size_reaches_a_slow_reader_both_ways)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    guest_to_slow_host(&stream, sizes[_i], 0);
    host_to_slow_guest(&stream, sizes[_i]);
}
END_TEST

START_TEST(a_guest_with_a_small_window_gets_credit_and_no_more_than_fits)
{
    struct stream stream = open_stream(0, 1000);
    guest_to_slow_host(&stream, 300000, 0);
    host_to_slow_guest(&stream, 300000);
}
END_TEST

START_TEST(the_counters_wrap)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    struct connection *connection = vsock_find((struct vsock *)driver.device, stream.ports);
    uint32_t before = UINT32_MAX - 300000;
    connection->sent = connection->guest_consumed = stream.consumed = before;
    connection->forwarded = connection->told_forwarded = before;
    guest_to_slow_host(&stream, MIB, before);
    host_to_slow_guest(&stream, MIB);
    ck_assert_uint_eq(connection->sent, (uint32_t)(before + MIB));
}
END_TEST

START_TEST(many_small_writes_arrive_while_the_guest_sleeps)
{
    struct stream stream = open_stream(0, UINT32_MAX);
    uint32_t written = 0, received = 0;
    while (received < 5000 * 200) {
        while (written < 5000 * 200 && host_write(&stream, buffer, 200) == 200)
            written += 200;
        driver_settle(&driver); /* no buffer is offered, and the device must not spin */
        received += expect(&stream, OP(RW)).len;
    }
    ck_assert_uint_eq(received, written);
}
END_TEST

/* Sends until a whole window waits in the device, and says how much that took. */
static uint32_t stall(struct stream *stream)
{
    uint32_t sent = 0;
    for (uint32_t acknowledged = 0; sent - acknowledged < VSOCK_WINDOW;) {
        sent += guest_send(stream, sent, acknowledged, UINT32_MAX);
        say(stream, OP(CREDIT_REQUEST), 0);
        for (struct virtio_vsock_hdr packet; (packet = hear()).op;)
            acknowledged = packet.fwd_cnt;
    }
    return sent;
}

static uint32_t drain(const struct stream *stream)
{
    uint32_t received = 0;
    for (ssize_t count; (count = host_read(stream, buffer, sizeof buffer)) > 0; received += count) {
        require_pattern(buffer, received, (size_t)count);
        driver_settle(&driver);
    }
    return received;
}

START_TEST(a_stalled_reader_holds_up_no_other_stream)
{
    struct stream stalled = open_stream(0, VSOCK_WINDOW);
    struct stream other = open_stream(0, VSOCK_WINDOW);
    uint32_t sent = stall(&stalled);
    guest_to_slow_host(&other, MIB, 0);
    ck_assert_uint_eq(drain(&stalled), sent);
}
END_TEST

START_TEST(what_was_sent_before_a_close_or_a_reset_still_arrives)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    uint32_t sent = stall(&stream);
    say(&stream, _i ? OP(RST) : OP(SHUTDOWN), SHUT(RCV) | SHUT(SEND));
    /* A host that writes before it reads would otherwise wait for ever. */
    ck_assert(host_write(&stream, "x", 1) < 0 && errno == EPIPE);
    ck_assert_uint_eq(drain(&stream), sent);
    ck_assert(host_sees_end(&stream));
    ck_assert_uint_eq(live_connections(), 0);
}
END_TEST

START_TEST(sending_beyond_the_credit_resets_the_connection)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    stall(&stream);
    say_data(&stream, 1);
    expect(&stream, OP(RST));
    ck_assert_uint_eq(live_connections(), 0);
}
END_TEST

START_TEST(a_false_length_resets_the_connection)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    write_header(&stream, OP(RW))->len = _i ? UINT32_MAX : 11;
    ck_assert(transmit(10));
    expect(&stream, OP(RST));
    ck_assert(host_sees_end(&stream));
}
END_TEST

START_TEST(false_credit_only_stops_its_own_stream)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    stream.consumed = 1000; /* more than was ever sent */
    say(&stream, OP(CREDIT_UPDATE), 0);
    ck_assert_int_eq(host_write(&stream, "hello", 5), 5);
    ck_assert_int_eq(hear().op, 0);
    stream.consumed = 0;
    say(&stream, OP(CREDIT_UPDATE), 0);
    ck_assert_uint_eq(expect(&stream, OP(RW)).len, 5);
}
END_TEST

START_TEST(busy_streams_take_turns)
{
    struct stream streams[] = {open_stream(0, UINT32_MAX), open_stream(0, UINT32_MAX)};
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(host_write(&streams[i % 2], buffer, PACKET_MAX), PACKET_MAX);
    uint32_t first = hear().src_port;
    ck_assert_uint_ne(hear().src_port, first);
    ck_assert_uint_eq(hear().src_port, first);
}
END_TEST

START_TEST(the_guest_can_reply_after_the_host_half_closes)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    host_to_slow_guest(&stream, MIB);
    shutdown(stream.host, SHUT_WR);
    ck_assert_uint_eq(expect(&stream, OP(SHUTDOWN)).flags, SHUT(SEND));
    guest_to_slow_host(&stream, MIB, 0);
    say(&stream, OP(SHUTDOWN), SHUT(RCV) | SHUT(SEND));
    expect(&stream, OP(RST));
    ck_assert(host_sees_end(&stream));
}
END_TEST

START_TEST(the_host_can_reply_after_the_guest_half_closes)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    uint32_t sent = stall(&stream);
    say(&stream, OP(SHUTDOWN), SHUT(SEND));
    ck_assert_uint_eq(drain(&stream), sent);
    ck_assert(host_sees_end(&stream));
    while (hear().op == OP(CREDIT_UPDATE))
        continue;
    host_to_slow_guest(&stream, MIB);
    close(stream.host);
    ck_assert_uint_eq(expect(&stream, OP(SHUTDOWN)).flags, SHUT(RCV) | SHUT(SEND));
    ck_assert_uint_eq(live_connections(), 0);
}
END_TEST

START_TEST(data_after_a_half_close_resets_the_connection)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    say(&stream, OP(SHUTDOWN), SHUT(SEND));
    say_data(&stream, 1);
    expect(&stream, OP(RST));
}
END_TEST

START_TEST(a_closed_host_waits_for_credit_unless_it_abandons)
{
    bool abandons = _i;
    struct stream stream = open_stream(abandons ? STREAM_ABANDON : 0, 0);
    ck_assert_int_eq(host_write(&stream, "last", 4), 4);
    close(stream.host);
    ck_assert_uint_eq(expect(&stream, OP(SHUTDOWN)).flags,
                      abandons ? SHUT(RCV) | SHUT(SEND) : SHUT(RCV));
    if (!abandons) {
        stream.window = 100;
        say(&stream, OP(CREDIT_UPDATE), 0);
        ck_assert_uint_eq(expect(&stream, OP(RW)).len, 4);
        expect(&stream, OP(SHUTDOWN));
    }
    ck_assert_uint_eq(live_connections(), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("vsock data");
    TCase *tests = tcase_create("vsock data");
    tcase_add_checked_fixture(tests, set_up_vsock, tear_down_vsock);
    tcase_add_loop_test(tests, every_size_reaches_a_slow_reader_both_ways, 0, COUNT_OF(sizes));
    tcase_add_test(tests, a_guest_with_a_small_window_gets_credit_and_no_more_than_fits);
    tcase_add_test(tests, the_counters_wrap);
    tcase_add_test(tests, many_small_writes_arrive_while_the_guest_sleeps);
    tcase_add_test(tests, a_stalled_reader_holds_up_no_other_stream);
    tcase_add_loop_test(tests, what_was_sent_before_a_close_or_a_reset_still_arrives, 0, 2);
    tcase_add_test(tests, sending_beyond_the_credit_resets_the_connection);
    tcase_add_loop_test(tests, a_false_length_resets_the_connection, 0, 2);
    tcase_add_test(tests, false_credit_only_stops_its_own_stream);
    tcase_add_test(tests, busy_streams_take_turns);
    tcase_add_test(tests, the_guest_can_reply_after_the_host_half_closes);
    tcase_add_test(tests, the_host_can_reply_after_the_guest_half_closes);
    tcase_add_test(tests, data_after_a_half_close_resets_the_connection);
    tcase_add_loop_test(tests, a_closed_host_waits_for_credit_unless_it_abandons, 0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
