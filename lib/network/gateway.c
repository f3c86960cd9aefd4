#include "lib/network/gateway.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/confine.h"
#include "base/io.h"
#include "base/string_list.h"
#include "wire/net_rule.h"

/* However long the caller would wait, so that a stuck gateway cannot hold a sandbox for ever. */
#define ANSWER_MS 30000
#define STOP_MS 200
#define NIC_BUFFER_BYTES (1 << 20)

static int32_t explain(thaw_error *error)
{
    if (errno == ETIMEDOUT)
        return fail(error, THAW_E_TIMEOUT, "the network's gateway did not answer in time");
    if (errno == ECONNRESET || errno == EPIPE)
        return fail(error, THAW_E_DISCONNECTED, "the network's gateway has ended");
    return fail_errno(error, "cannot talk to the network's gateway");
}

static int32_t call(struct gateway *gateway, struct gateway_message *request,
                    struct gateway_message *reply, deadline_t deadline, thaw_error *error)
{
    deadline = MIN(deadline, deadline_after_ms(ANSWER_MS));
    request->serial = ++gateway->serial;
    if (!gateway_send(gateway->helper.control, request, deadline))
        return explain(error);
    /* Replies to requests that timed out may come first. */
    do {
        gateway_message_clear(reply);
        if (!gateway_receive(gateway->helper.control, reply, deadline))
            return explain(error);
    } while (reply->serial != request->serial && deadline_left_ms(deadline) != 0);
    errno = ETIMEDOUT;
    if (reply->serial != request->serial)
        return explain(error);
    for (char **entry = reply->entries; *entry; entry++)
        text_make_printable(*entry);
    if (reply->code == THAW_OK)
        return THAW_OK;
    return fail(error, reply->code <= THAW_E_SYSTEM ? (int32_t)reply->code : THAW_E_SYSTEM, "%s",
                reply->entries[0] ? reply->entries[0] : "the network's gateway failed");
}

int32_t gateway_ask(struct gateway *gateway, enum gateway_request code,
                    struct gateway_message *reply, deadline_t deadline, thaw_error *error)
{
    return call(gateway, &(struct gateway_message){.code = code}, reply, deadline, error);
}

/* Sends the names and one end of a new socket for frames, which comes first among the descriptors.
 */
static int32_t give_nic(struct gateway *gateway, struct gateway_message *request, const char *names,
                        int *nic, struct gateway_message *reply, deadline_t deadline,
                        thaw_error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, "cannot make a socket for the network");
    AUTO_CLOSE int ours = pair[0];
    request->fds[0] = pair[1];
    request->fd_count = MAX(request->fd_count, 1);
    for (size_t i = 0; i < COUNT_OF(pair); i++)
        setsockopt(pair[i], SOL_SOCKET, SO_SNDBUF, &(int){NIC_BUFFER_BYTES}, sizeof(int));
    if (!strings_set(&request->entries, "names", names))
        return fail_no_memory(error);
    TRY(call(gateway, request, reply, deadline, error));
    *nic = take_fd(&ours);
    return THAW_OK;
}

/* The gateway has read no frame yet, so its word can be taken. */
static int32_t check_jail(const struct gateway_message *reply, uint32_t required, thaw_error *error)
{
    const char *text = strings_get(CONST_STRINGS(reply->entries), "jail") ?: "";
    uint32_t layers;
    if (!net_number_parse(text, strlen(text), THAW_JAIL_ALL, &layers))
        return fail(error, THAW_E_INCOMPATIBLE, "thaw-gateway is from another version of thaw");
    return confine_check_required("the gateway's", required & ~layers, error);
}

int32_t gateway_start(struct gateway *gateway, const struct gateway_setup *setup, int *nic,
                      deadline_t deadline, thaw_error *error)
{
    AUTO_MESSAGE struct gateway_message request = {
        .code = GATEWAY_START, .fds = {-1, setup->events}, .fd_count = setup->events < 0 ? 0 : 2};
    AUTO_MESSAGE struct gateway_message reply = {0};
    char deaths[sizeof "4294967295"];
    snprintf(deaths, sizeof deaths, "%u", setup->deaths);
    if (!strings_set(&request.entries, "version", GATEWAY_VERSION) ||
        !strings_set(&request.entries, "seed", setup->seed) ||
        !strings_set(&request.entries, "deaths", deaths) ||
        !strings_set(&request.entries, "ports", setup->ports))
        return fail_no_memory(error);
    TRY(helper_spawn(&gateway->helper, setup->support, "thaw-gateway", error));
    TRY(give_nic(gateway, &request, setup->names, nic, &reply, deadline, error));
    return check_jail(&reply, setup->required_jail, error);
}

int32_t gateway_rewind(struct gateway *gateway, const char *names, int *nic, deadline_t deadline,
                       thaw_error *error)
{
    AUTO_MESSAGE struct gateway_message request = {.code = GATEWAY_REWIND};
    AUTO_MESSAGE struct gateway_message reply = {0};
    return give_nic(gateway, &request, names, nic, &reply, deadline, error);
}

static int open_host_bundle(void)
{
    const char *paths[] = {getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt",
                           "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                           "/etc/ssl/cert.pem"};
    int fd = -1;
    for (size_t i = 0; fd < 0 && i < COUNT_OF(paths); i++)
        fd = paths[i] ? open(paths[i], O_RDONLY | O_CLOEXEC) : -1;
    return fd;
}

int32_t gateway_configure(struct gateway *gateway, const struct plan *plan,
                          struct gateway_message *reply, deadline_t deadline, thaw_error *error)
{
    bool has_secret = plan_get(plan, "secret");
    const char *ca_file = has_secret ? plan_get(plan, "ca_file") : NULL;
    AUTO_CLOSE int bundle = has_secret ? open_host_bundle() : -1;
    AUTO_CLOSE int extra = ca_file ? open(ca_file, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (ca_file && extra < 0)
        return fail_errno(error, "cannot read the CA file %s", ca_file);
    struct gateway_message request = {.code = GATEWAY_CONFIGURE, .entries = plan->entries};
    if (bundle >= 0)
        request.fds[request.fd_count++] = bundle;
    if (extra >= 0)
        request.fds[request.fd_count++] = extra;
    return call(gateway, &request, reply, deadline, error);
}

/* By its socket, which hangs up a moment before the process has ended, and which a call sees. */
bool gateway_is_running(const struct gateway *gateway)
{
    return gateway->helper.pidfd >= 0 && !io_wait(gateway->helper.control, 0, clock_now_ns());
}

bool gateway_has_died(const struct gateway *gateway)
{
    if (gateway->helper.pidfd < 0 || gateway_is_running(gateway))
        return false;
    io_wait(gateway->helper.pidfd, POLLIN, deadline_after_ms(STOP_MS));
    return true;
}

void gateway_stop(struct gateway *gateway)
{
    if (gateway->helper.pidfd < 0)
        return;
    shutdown(gateway->helper.control, SHUT_WR);
    io_wait(gateway->helper.pidfd, POLLIN, deadline_after_ms(STOP_MS));
    helper_close(&gateway->helper);
}
