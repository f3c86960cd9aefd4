/* How vsock connections begin and end, and what a save keeps of them. */
#include <sys/resource.h>

#include "tests/support/vsock_guest.h"

static bool is_greeted(const struct stream *stream)
{
    uint8_t byte = 0;
    return host_read(stream, &byte, 1) == 1 && byte == STREAM_GREETING;
}

static struct stream guest_request(uint32_t guest_port)
{
    struct stream stream = {.ports = {.guest = guest_port, .host = PORT}, .window = VSOCK_WINDOW};
    say(&stream, OP(REQUEST), 0);
    return stream;
}

static struct stream host_accept(void)
{
    struct stream stream;
    vsock_accept(driver.device, PORT, make_pair(&stream));
    return stream;
}

START_TEST(an_answer_is_greeted_and_a_refusal_is_not)
{
    struct stream answered = open_stream(STREAM_GREET, VSOCK_WINDOW);
    struct stream refused = request_stream(STREAM_GREET);
    say(&refused, OP(RST), 0);
    ck_assert(is_greeted(&answered) && host_sees_end(&refused));
    ck_assert_int_eq(hear().op, 0);
}
END_TEST

START_TEST(what_the_host_wrote_and_closed_before_the_answer_arrives)
{
    struct stream stream = request_stream(0);
    ck_assert_int_eq(host_write(&stream, "wake", 4), 4);
    close(stream.host);
    driver_settle(&driver);
    say(&stream, OP(RESPONSE), 0);
    ck_assert_uint_eq(expect(&stream, OP(RW)).len, 4);
    ck_assert_uint_eq(expect(&stream, OP(SHUTDOWN)).flags, SHUT(RCV) | SHUT(SEND));
}
END_TEST

START_TEST(a_stray_packet_gets_a_reset_but_a_reset_gets_nothing)
{
    struct stream stray = {.ports = {.guest = 5, .host = 6}};
    for (int operation = 0; operation <= OP(CREDIT_REQUEST) + 1; operation++) {
        say(&stray, operation, 0);
        ck_assert_int_eq(hear().op, operation == OP(RST) ? 0 : OP(RST));
    }
}
END_TEST

START_TEST(packets_for_others_do_not_touch_a_connection)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    write_header(&stream, OP(RST))->dst_cid = 7;
    ck_assert(transmit(0));
    write_header(&stream, OP(RST))->src_cid = VSOCK_GUEST_CID + (1ULL << 32);
    ck_assert(transmit(0));
    write_header(&stream, OP(RST))->type = VIRTIO_VSOCK_TYPE_SEQPACKET;
    ck_assert(transmit(0));
    write_header(&stream, OP(RST));
    OFFER(&driver, TRANSMIT, {SENT_HEADER, HEADER - 1, false});
    ck_assert_int_eq(driver_finish(&driver, TRANSMIT), 0);
    ck_assert(hear().op == 0 && live_connections() == 1);
}
END_TEST

static const uint16_t out_of_turn[] = {OP(RW), OP(REQUEST), OP(RESPONSE), UINT16_MAX};

START_TEST(a_packet_out_of_turn_resets_the_connection)
{
    struct stream stream = _i == 0 ? request_stream(0) : open_stream(0, VSOCK_WINDOW);
    say(&stream, out_of_turn[_i], 0);
    expect(&stream, OP(RST));
    ck_assert(host_sees_end(&stream));
}
END_TEST

START_TEST(a_buffer_with_no_room_for_data_ends_every_stream)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    struct stream late;
    ck_assert_int_eq(host_write(&stream, "x", 1), 1);
    OFFER(&driver, RECEIVE, {GOT_HEADER, HEADER, true});
    ck_assert(driver_must_reset(&driver));
    vsock_connect(driver.device, PORT, 0, make_pair(&late));
    ck_assert(live_connections() == 0 && host_sees_end(&late));
}
END_TEST

START_TEST(short_connections_leave_no_descriptor_behind)
{
    uint32_t files = count_open_files();
    for (int i = soaking() ? 10000 : 2000; i > 0; i--) {
        struct stream stream = open_stream(0, VSOCK_WINDOW);
        if (i % 2)
            say(&stream, OP(SHUTDOWN), SHUT(RCV) | SHUT(SEND));
        close(stream.host);
        REQUIRE(hear().op == (i % 2 ? OP(RST) : OP(SHUTDOWN)));
    }
    ck_assert_uint_eq(count_open_files(), files);
}
END_TEST

START_TEST(a_full_table_refuses_more_and_then_recovers)
{
    static struct stream streams[VSOCK_CONNECTIONS_MAX + 1];
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    for (int i = 0; i < VSOCK_CONNECTIONS_MAX; i++)
        streams[i] = open_stream(0, VSOCK_WINDOW);
    vsock_connect(driver.device, PORT, 0, make_pair(&streams[VSOCK_CONNECTIONS_MAX]));
    ck_assert(host_sees_end(&streams[VSOCK_CONNECTIONS_MAX]));

    driver_restore(&driver);
    for (int i = 0; i < VSOCK_CONNECTIONS_MAX; i++)
        expect(&streams[i], OP(RST));
    open_stream(0, VSOCK_WINDOW);
}
END_TEST

START_TEST(a_guest_that_takes_no_replies_is_made_to_wait)
{
    struct stream stray = {.ports = {.guest = 5, .host = 6}};
    uint32_t taken = 0;
    write_header(&stray, OP(REQUEST));
    while (transmit(0))
        REQUIRE(++taken <= SIGNALS_MAX);
    uint32_t replies = 0;
    while (hear().op == OP(RST))
        replies++;
    ck_assert_uint_eq(replies, taken + 1);
}
END_TEST

START_TEST(a_listener_joins_requests_in_either_order)
{
    struct stream unheard = guest_request(1);
    expect(&unheard, OP(RST));

    struct stream first_host = host_accept();
    struct stream first = guest_request(2);
    struct stream second = guest_request(3);
    expect(&first, OP(RESPONSE));
    ck_assert_int_eq(hear().op, 0);
    struct stream second_host = host_accept();
    expect(&second, OP(RESPONSE));
    ck_assert(is_greeted(&first_host) && is_greeted(&second_host));
    ck_assert_int_eq(host_write(&second_host, "x", 1), 1);
    expect(&second, OP(RW));
}
END_TEST

START_TEST(a_backlog_is_bounded_and_ends_with_its_listener)
{
    struct stream host = host_accept();
    struct stream joined = guest_request(0);
    expect(&joined, OP(RESPONSE));
    uint32_t waiting = 0;
    for (guest_request(1); hear().op == 0; guest_request(waiting + 1))
        REQUIRE(++waiting < VSOCK_CONNECTIONS_MAX / 2);
    vsock_stop_listening(driver.device, PORT);
    for (; waiting > 0; waiting--)
        ck_assert_int_eq(hear().op, OP(RST));
    ck_assert(live_connections() == 1 && is_greeted(&host));
}
END_TEST

START_TEST(a_reset_of_the_device_ends_streams_but_not_listeners)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    struct stream host = host_accept();
    driver_start(&driver, 0, VIRTQUEUE_SIZE_MAX);
    ck_assert(host_sees_end(&stream));
    guest_request(1);
    ck_assert(is_greeted(&host));
}
END_TEST

START_TEST(a_stream_lasts_through_a_pause)
{
    struct stream stream = open_stream(0, VSOCK_WINDOW);
    device_pause(driver.device);
    ck_assert_int_eq(host_write(&stream, "x", 1), 1);
    ck_assert_int_eq(hear().op, 0);
    device_resume(driver.device);
    expect(&stream, OP(RW));
}
END_TEST

START_TEST(a_restore_resets_old_streams_before_it_opens_new_ones)
{
    struct stream open = open_stream(0, VSOCK_WINDOW);
    struct stream asked = request_stream(0);
    /* The second generation is saved before the guest has heard of the first. */
    driver_restore(&driver);
    driver_restore(&driver);
    struct stream fresh;
    vsock_connect(driver.device, PORT, 0, make_pair(&fresh));
    expect(&open, OP(RST));
    expect(&asked, OP(RST));
    struct virtio_vsock_hdr request = hear();
    ck_assert_int_eq(request.op, OP(REQUEST));
    ck_assert(request.src_port != open.ports.host && request.src_port != asked.ports.host);
    ck_assert(host_sees_end(&open));
}
END_TEST

static bool is_busy(void)
{
    driver_settle(&driver);
    return vsock_idle_since(driver.device) == DEADLINE_NEVER;
}

START_TEST(only_the_host_can_keep_a_sandbox_busy)
{
    open_stream(STREAM_QUIET, VSOCK_WINDOW);
    host_accept();
    ck_assert(!is_busy());
    /* One guest never answers, and the other never takes the news of the close. */
    struct stream stream = _i ? request_stream(0) : open_stream(0, VSOCK_WINDOW);
    ck_assert(is_busy());
    int64_t closed_ns = clock_now_ns();
    close(stream.host);
    ck_assert(!is_busy());
    ck_assert_int_ge(vsock_idle_since(driver.device), closed_ns);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("vsock table");
    TCase *tests = tcase_create("vsock table");
    tcase_add_checked_fixture(tests, set_up_vsock, tear_down_vsock);
    tcase_add_test(tests, an_answer_is_greeted_and_a_refusal_is_not);
    tcase_add_test(tests, what_the_host_wrote_and_closed_before_the_answer_arrives);
    tcase_add_test(tests, a_stray_packet_gets_a_reset_but_a_reset_gets_nothing);
    tcase_add_test(tests, packets_for_others_do_not_touch_a_connection);
    tcase_add_loop_test(tests, a_packet_out_of_turn_resets_the_connection, 0,
                        COUNT_OF(out_of_turn));
    tcase_add_test(tests, a_buffer_with_no_room_for_data_ends_every_stream);
    tcase_add_test(tests, short_connections_leave_no_descriptor_behind);
    tcase_add_test(tests, a_full_table_refuses_more_and_then_recovers);
    tcase_add_test(tests, a_guest_that_takes_no_replies_is_made_to_wait);
    tcase_add_test(tests, a_listener_joins_requests_in_either_order);
    tcase_add_test(tests, a_backlog_is_bounded_and_ends_with_its_listener);
    tcase_add_test(tests, a_reset_of_the_device_ends_streams_but_not_listeners);
    tcase_add_test(tests, a_stream_lasts_through_a_pause);
    tcase_add_test(tests, a_restore_resets_old_streams_before_it_opens_new_ones);
    tcase_add_loop_test(tests, only_the_host_can_keep_a_sandbox_busy, 0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
