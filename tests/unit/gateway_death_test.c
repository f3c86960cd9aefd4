/* A network and a log that outlive their gateway and their monitor, with a scripted guest. */
#include <arpa/inet.h>
#include <openssl/pem.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "lib/audit/audit.h"
#include "lib/network/network.h"
#include "tests/support/fake_guest.h"
#include "tests/support/proxy_variables.h"
#include "tests/support/suite.h"

#define PATIENCE_MS 30000
#define GUEST_PORT 80

#define assert_ok(call) ck_assert_msg((call) == THAW_OK, "%s: %s", #call, error.message)

static thaw_error error;
static thaw_store store;
static struct fake_guest guest = {FAKE_GUEST(guest)};
static struct network *network;
static int monitor;        /* an eventfd that plays its pidfd */
static int interface = -1; /* what the monitor has been given */
static bool was_told_before_attach;

static deadline_t soon(void)
{
    return deadline_after_ms(PATIENCE_MS);
}

static int32_t attach(struct guest *to, int fd, uint64_t bytes_per_second, thaw_error *failure)
{
    (void)to, (void)bytes_per_second, (void)failure;
    interface = fd;
    was_told_before_attach = guest.peer > 0;
    return THAW_OK;
}

static void start(void)
{
    const thaw_secret secret = {sizeof secret, .name = "KEY", .host = "a.invalid", .value = "hush"};
    thaw_network_options options = {.size = sizeof options,
                                    .publish = (const char *const[]){"0:80", NULL},
                                    .secrets = (const thaw_secret *const[]){&secret, NULL}};
    thaw_audit_options log = {.size = sizeof log, .flags = THAW_AUDIT_STREAM};
    monitor = eventfd(0, EFD_CLOEXEC);
    guest.base.references = 1;
    guest_begin(&guest.script, GUEST_OK);
    assert_ok(thaw_support_dir(&store.support, &error));
    assert_ok(audit_start(&log, false, monitor, &guest.base.audit, &error));
    network = network_new(&(struct network_owner){&guest.base, &store, 0, attach});
    assert_ok(network_start(network, &options, NULL, &(struct settings){0}, soon(), &error));
}

static void stop(void)
{
    network_free(network);
    audit_free(guest.base.audit);
}

static void kill_gateway(void)
{
    AUTO_CLOSE int gateway = network_copy_gateway_fd(network);
    ck_assert(!io_wait(gateway, POLLIN, clock_now_ns()));
    ck_assert_int_eq(syscall(SYS_pidfd_send_signal, gateway, SIGKILL, NULL, 0), 0);
    ck_assert(io_wait(gateway, POLLIN, soon()));
}

static struct sockaddr_in published_address(void)
{
    uint32_t port;
    assert_ok(network_port(network, GUEST_PORT, &port, &error));
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static int connect_to(struct sockaddr_in address)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

static int occupy(struct sockaddr_in address)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    ck_assert_int_eq(listen(fd, 1), 0);
    return fd;
}

/* Takes the last request to the guest, which must be to abort, and gives the CA that it names. */
static X509 *take_request(void)
{
    AUTO_BUFFER struct buffer input = {0};
    struct guest_frame request;
    ck_assert_int_eq(guest_read(guest.peer, &input, &request), GUEST_READ_FRAME);
    close_fd(&guest.peer);
    ck_assert_int_eq(request.type, GUEST_NETWORK);
    ck_assert(guest_number(&request, TAG_ABORT));
    BIO *pem = BIO_new_mem_buf(guest_text(&request, TAG_CERTIFICATE), -1);
    X509 *certificate = PEM_read_bio_X509(pem, NULL, NULL, NULL);
    BIO_free(pem);
    ck_assert_ptr_nonnull(certificate);
    return certificate;
}

static void must_not_wind_up(void *context)
{
    (void)context;
    ck_abort_msg("the log takes the sandbox for ended");
}

static void stop_network(void *context)
{
    (void)context;
    network_stop(network);
}

static void await_event(const char *type)
{
    thaw_audit_event event = {.size = sizeof event};
    do
        assert_ok(audit_read(guest.base.audit, soon(), must_not_wind_up, NULL, &event, &error));
    while (strcmp(event.type, type) != 0);
}

START_TEST(a_new_gateway_has_the_old_ones_port_ca_and_log)
{
    struct sockaddr_in address = published_address();
    X509 *first_ca = take_request();
    for (int deaths = 0; deaths < 2; deaths++) {
        kill_gateway();
        assert_ok(network_replace_gateway(network, soon(), &error));
        await_event("gateway_replaced");
        ck_assert_int_eq(published_address().sin_port, address.sin_port);

        /* A sandbox that sleeps is woken by this, and has heard nothing yet. */
        AUTO_CLOSE int visitor = connect_to(address);
        ck_assert(io_wait(network_interface_fd(network), POLLIN, soon()));
        ck_assert_int_eq(guest.peer, -1);

        assert_ok(network_reattach(network, false, soon(), &error));
        ck_assert_int_eq(interface, network_interface_fd(network));
        ck_assert(was_told_before_attach);
        X509 *ca = take_request();
        ck_assert_int_eq(X509_verify(ca, X509_get0_pubkey(first_ca)), 1);
        X509_free(ca);
    }
    X509_free(first_ca);
}

START_TEST(a_gateway_that_lives_is_left_alone)
{
    int first = interface;
    X509_free(take_request());
    assert_ok(network_replace_gateway(network, soon(), &error));
    assert_ok(network_reattach(network, false, soon(), &error));
    ck_assert_int_eq(interface, first);
    ck_assert_int_eq(guest.peer, -1);
}

START_TEST(a_network_that_was_stopped_stays_so)
{
    network_stop(network);
    assert_ok(network_replace_gateway(network, soon(), &error));
    ck_assert_int_eq(network_copy_gateway_fd(network), -1);
}

START_TEST(a_paused_guest_finds_the_request_later)
{
    X509_free(take_request());
    buffer_free(&guest.script);
    kill_gateway();
    assert_ok(network_replace_gateway(network, soon(), &error));
    assert_ok(network_reattach(network, true, DEADLINE_NEVER, &error));
    X509_free(take_request());
}

START_TEST(a_free_port_that_was_taken_meanwhile_becomes_another)
{
    struct sockaddr_in address = published_address();
    kill_gateway();
    AUTO_CLOSE int stranger = occupy(address);
    assert_ok(network_replace_gateway(network, soon(), &error));
    ck_assert_int_ne(published_address().sin_port, address.sin_port);
    close(connect_to(published_address()));
}

START_TEST(a_fixed_port_that_was_taken_meanwhile_fails_until_it_is_free)
{
    struct sockaddr_in address = published_address();
    char rule[sizeof "publish=65535:80"];
    snprintf(rule, sizeof rule, "publish=%u:%d", ntohs(address.sin_port), GUEST_PORT);
    AUTO_PLAN struct plan plan = {0};
    AUTO_CHANNEL struct channel channel = {0};
    assert_ok(plan_from_rules(&plan, (const char *const[]){rule, NULL}, &error));
    assert_ok(network_change(network, &plan, &channel, soon(), &error));

    kill_gateway();
    int stranger = occupy(address);
    ck_assert_int_ne(network_replace_gateway(network, soon(), &error), THAW_OK);
    ck_assert_msg(strstr(error.message, "cannot publish"), "%s", error.message);
    close(stranger);
    assert_ok(network_replace_gateway(network, soon(), &error));
    close(connect_to(address));
}

START_TEST(the_log_goes_on_with_a_new_monitor_and_ends_with_that)
{
    struct audit *audit = guest.base.audit;
    thaw_audit_event event = {.size = sizeof event};
    await_event("start");
    assert_ok(audit_flush(audit, true, soon(), &error));
    ck_assert_int_eq(audit_read(audit, 0, must_not_wind_up, NULL, &event, NULL), THAW_E_TIMEOUT);
    eventfd_write(monitor, 1);
    ck_assert(io_wait(audit_fd(audit), POLLIN, soon()));

    AUTO_CLOSE int next = eventfd(0, EFD_CLOEXEC);
    assert_ok(audit_follow_new_monitor(audit, next, &error));
    /* Only the guest of a sandbox that runs is missed. */
    audit_await_guest(audit, soon());
    await_event("guest_silent");
    ck_assert_int_eq(audit_read(audit, 0, must_not_wind_up, NULL, &event, NULL), THAW_E_TIMEOUT);

    eventfd_write(next, 1);
    assert_ok(audit_read(audit, DEADLINE_NEVER, stop_network, NULL, &event, &error));
    ck_assert_str_eq(event.type, "end");
    ck_assert_int_eq(audit_follow_new_monitor(audit, monitor, &error), THAW_E_STOPPED);
}

Suite *test_suite(void)
{
    forget_proxy_variables();
    Suite *suite = suite_create("a gateway's death");
    TCase *all = tcase_create("all");
    tcase_set_timeout(all, 60);
    tcase_add_checked_fixture(all, start, stop);
    tcase_add_test(all, a_new_gateway_has_the_old_ones_port_ca_and_log);
    tcase_add_test(all, a_gateway_that_lives_is_left_alone);
    tcase_add_test(all, a_network_that_was_stopped_stays_so);
    tcase_add_test(all, a_paused_guest_finds_the_request_later);
    tcase_add_test(all, a_free_port_that_was_taken_meanwhile_becomes_another);
    tcase_add_test(all, a_fixed_port_that_was_taken_meanwhile_fails_until_it_is_free);
    tcase_add_test(all, the_log_goes_on_with_a_new_monitor_and_ends_with_that);
    suite_add_tcase(suite, all);
    return suite;
}
