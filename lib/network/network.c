#include "lib/network/network.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/string_list.h"
#include "lib/host/threads.h"
#include "lib/network/gateway.h"
#include "lib/network/tap.h"
#include "lib/network/trust.h"
#include "wire/net_rule.h"

/* In the state: what the guest's eth0 is set up for, and the addresses that it may remember. */
#define KEY_NIC "network.card"
#define KEY_NAMES "network.names"
#define NIC_GATEWAY "gateway"

#define SEED_SIZE (2 * GATEWAY_SEED_BYTES + 1)
#define DROPPED_LIST_SIZE 256
#define ABORT_TIMEOUT_MS 10000

struct network {
    struct network_owner owner;

    pthread_mutex_t lock; /* over all that follows, up to `env_lock` */
    struct plan plan;
    struct gateway gateway;
    char **configured; /* the gateway's last reply to a plan */
    int nic;           /* our copy of what the monitor has */
    char **state;
    char seed[SEED_SIZE];
    uint32_t deaths;           /* of gateways that have been replaced */
    bool has_dead_connections; /* the guest has yet to learn that their gateway is gone */
    bool stopped;
    bool is_offline; /* it could not get its kept rules, which a save then leaves alone */

    pthread_mutex_t env_lock;
    char **env;
    char *certificate; /* the CAs that the guest needs for secrets or for the proxy, if any */
};

static void unlock(struct network **network)
{
    pthread_mutex_unlock(&(*network)->lock);
}

/* Holds the lock until the end of the scope. */
#define LOCK(which)                                                                                \
    pthread_mutex_lock(&(which)->lock);                                                            \
    __attribute__((cleanup(unlock), unused)) struct network *locked = (which)

struct network *network_new(const struct network_owner *owner)
{
    struct network *network = malloc(sizeof *network);
    if (network)
        *network = (struct network){.owner = *owner,
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .gateway = GATEWAY_NONE,
                                    .nic = -1,
                                    .env_lock = PTHREAD_MUTEX_INITIALIZER};
    return network;
}

void network_stop(struct network *network)
{
    LOCK(network);
    network->stopped = true;
    gateway_stop(&network->gateway);
    close_fd(&network->nic);
}

void network_free(struct network *network)
{
    network_stop(network);
    plan_clear(&network->plan);
    strings_free(network->configured);
    strings_free(network->state);
    strings_free(network->env);
    free(network->certificate);
    free(network);
}

static const char *state_get(const struct network *network, const char *key)
{
    return strings_get(CONST_STRINGS(network->state), key);
}

static bool copy_state(char ***to, const char *const *from)
{
    return strings_set(to, KEY_NIC, strings_get(from, KEY_NIC)) &&
           strings_set(to, KEY_NAMES, strings_get(from, KEY_NAMES));
}

/* If the gateway has died, the names that it was started with are the best there is. */
static int32_t remember_names(struct network *network, deadline_t deadline, thaw_error *error)
{
    if (!gateway_is_running(&network->gateway))
        return THAW_OK;
    AUTO_MESSAGE struct gateway_message reply = {0};
    TRY(gateway_ask(&network->gateway, GATEWAY_NAMES, &reply, deadline, error));
    const char *names = strings_get(CONST_STRINGS(reply.entries), "names");
    return strings_set(&network->state, KEY_NAMES, names) ? THAW_OK : fail_no_memory(error);
}

/* ---- Changing over to a plan ---- */

/* What a plan needs, gathered before anything that exists is given up. */
struct change {
    struct gateway gateway; /* if a new one was started */
    struct gateway_message reply;
    int nic; /* if there is a new one */
    bool follows_death;
    char **env;
    char *certificate;
};

static void change_clear(struct change *change)
{
    gateway_stop(&change->gateway);
    gateway_message_clear(&change->reply);
    close_fd(&change->nic);
    strings_free(change->env);
    free(change->certificate);
}

static int32_t make_seed(char seed[SEED_SIZE], thaw_error *error)
{
    uint8_t bytes[GATEWAY_SEED_BYTES];
    if (getentropy(bytes, sizeof bytes) < 0)
        return fail_errno(error, "cannot get random bytes for the sandbox's CA");
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(seed + 2 * i, sizeof "ff", "%02x", bytes[i]);
    return THAW_OK;
}

/* A proxy that intercepts TLS signs every server's certificate, so the guest needs its CA too. */
static int32_t read_proxy_ca(const struct plan *plan, struct buffer *pem, thaw_error *error)
{
    const char *path = plan_has_proxy(plan) ? plan_get(plan, "ca_file") : NULL;
    return path ? trust_read_host_file(path, pem, error) : THAW_OK;
}

static bool is_port_entry(const char *entry)
{
    return isdigit((unsigned char)*entry);
}

static void list_host_ports(const struct network *network, struct buffer *ports)
{
    for (char **entry = network->configured; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (is_port_entry(*entry) && equals)
            buffer_print(ports, "%s%s", ports->length ? " " : "", equals + 1);
    }
}

static int32_t start_gateway(struct network *network, const struct plan *plan,
                             struct change *change, deadline_t deadline, thaw_error *error)
{
    AUTO_BUFFER struct buffer ports = {0};
    if (plan == &network->plan)
        list_host_ports(network, &ports);
    change->follows_death = gateway_has_died(&network->gateway);
    struct gateway_setup setup = {
        .support = network->owner.store->support,
        .seed = network->seed,
        .names = state_get(network, KEY_NAMES),
        .ports = buffer_text(&ports),
        .deaths = network->deaths + change->follows_death,
        .required_jail = network->owner.required_jail,
    };
    if (!network->seed[0])
        TRY(make_seed(network->seed, error));
    TRY(audit_open_gateway(network->owner.guest->audit, &setup.events, error));
    return gateway_start(&change->gateway, &setup, &change->nic, deadline, error);
}

static int32_t prepare_gateway(struct network *network, const struct plan *plan,
                               struct change *change, deadline_t deadline, thaw_error *error)
{
    struct gateway *gateway = &network->gateway;
    AUTO_BUFFER struct buffer pem = {0};
    TRY(read_proxy_ca(plan, &pem, error));
    if (!gateway_is_running(gateway)) {
        gateway = &change->gateway;
        TRY(start_gateway(network, plan, change, deadline, error));
    }
    TRY(gateway_configure(gateway, plan, &change->reply, deadline, error));
    buffer_add_text(&pem, strings_get(CONST_STRINGS(change->reply.entries), "ca") ?: "");
    if (pem.length == 0 && !pem.failed)
        return THAW_OK;
    change->certificate = buffer_take_text(&pem);
    return change->certificate ? THAW_OK : fail_no_memory(error);
}

static int32_t prepare_tap(const struct network *network, const struct plan *plan,
                           struct change *change, thaw_error *error)
{
    const char *name = plan_get(plan, "tap");
    if (!name)
        return tap_adopt((int)strtol(plan_get(plan, "tap_fd"), NULL, 10), &change->nic, error);
    const char *present = plan_get(&network->plan, "tap");
    return present && strcmp(present, name) == 0 ? THAW_OK : tap_open(name, &change->nic, error);
}

/* The monitor lets go of a descriptor only for another, so it gets one that leads nowhere. */
static int32_t prepare_nothing(struct network *network, struct change *change, thaw_error *error)
{
    if (network->nic < 0)
        return THAW_OK;
    change->nic = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    return change->nic < 0 ? fail_errno(error, "cannot unplug the network") : THAW_OK;
}

static int32_t attach_nic(struct network *network, thaw_error *error)
{
    if (network->nic < 0)
        return THAW_OK;
    uint64_t rate = strtoull(plan_get(&network->plan, "rate") ?: "0", NULL, 10);
    return network->owner.attach(network->owner.guest, network->nic, rate, error);
}

#define SWAP(a, b)                                                                                 \
    do {                                                                                           \
        __auto_type swapped = (a);                                                                 \
        (a) = (b);                                                                                 \
        (b) = swapped;                                                                             \
    } while (0)

/*
 * Leaves the old plan in `plan`, which may be the network's own. Sets `is_new_nic` if connections
 * cannot go on. The monitor is told nothing.
 */
static int32_t adopt_plan(struct network *network, struct plan *plan, bool *is_new_nic,
                          deadline_t deadline, thaw_error *error)
{
    __attribute__((cleanup(change_clear))) struct change change = {GATEWAY_NONE, .nic = -1};
    if (network->stopped)
        return fail(error, THAW_E_STOPPED, "the sandbox has ended");
    if (!plan_make_env(plan, &change.env))
        return fail_no_memory(error);
    if (plan->backend == BACKEND_GATEWAY)
        TRY(prepare_gateway(network, plan, &change, deadline, error));
    else if (plan->backend == BACKEND_TAP)
        TRY(prepare_tap(network, plan, &change, error));
    else
        TRY(prepare_nothing(network, &change, error));

    *is_new_nic = change.nic >= 0;
    if (*is_new_nic) {
        remember_names(network, deadline, NULL);
        SWAP(network->nic, change.nic);
        SWAP(network->gateway, change.gateway);
    }
    if (change.follows_death) {
        network->deaths++;
        audit_note(network->owner.guest->audit, "gateway_replaced");
    }
    SWAP(network->plan, *plan);
    network->is_offline = false;
    SWAP(network->configured, change.reply.entries);
    pthread_mutex_lock(&network->env_lock);
    SWAP(network->env, change.env);
    SWAP(network->certificate, change.certificate);
    pthread_mutex_unlock(&network->env_lock);
    return THAW_OK;
}

/* What eth0 is set up for under this plan, or NULL. */
static const char *nic_of(const struct plan *plan)
{
    if (plan->backend == BACKEND_TAP)
        return plan_get(plan, "address") ?: "tap";
    return plan->backend == BACKEND_GATEWAY ? NIC_GATEWAY : NULL;
}

/* Those through a gateway end with it. On a TAP device, they last while the address does. */
static bool connections_survive(const struct network *network)
{
    const char *before = state_get(network, KEY_NIC), *now = nic_of(&network->plan);
    return network->plan.backend == BACKEND_TAP && before && strcmp(before, now) == 0;
}

/* Opens `channel`, with a request whose answer need not be read, unless there is nothing to say. */
static int32_t tell_guest(struct network *network, bool abort_connections, struct channel *channel,
                          deadline_t deadline, thaw_error *error)
{
    const char *nic = nic_of(&network->plan);
    if (network->owner.guest->has_own_agent || (!nic && !state_get(network, KEY_NIC)))
        return THAW_OK;
    if (!strings_set(&network->state, KEY_NIC, nic))
        return fail_no_memory(error);
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, GUEST_NETWORK);
    guest_put_number(&request, TAG_ABORT, abort_connections || network->has_dead_connections);
    guest_put_text(&request, TAG_CERTIFICATE, network->certificate);
    plan_describe_nic(&network->plan, &request);
    TRY(channel_open(channel, network->owner.guest, FOR_CALL, &request, deadline, error));
    network->has_dead_connections = false;
    return THAW_OK;
}

/* Or the guest could abort a new connection along with the old ones. A slow one gets its network.
 */
static void await_abort(struct channel *channel, deadline_t deadline)
{
    if (channel->guest)
        channel_expect_ok(channel, MIN(deadline, deadline_after_ms(ABORT_TIMEOUT_MS)), NULL);
}

/* While the guest is frozen, a connection can come only from a published port. */
static int32_t tell_guest_and_attach(struct network *network, bool abort_connections,
                                     deadline_t deadline, thaw_error *error)
{
    AUTO_CHANNEL struct channel channel = {0};
    TRY(tell_guest(network, abort_connections, &channel, deadline, error));
    if (plan_get(&network->plan, "publish"))
        await_abort(&channel, deadline);
    return attach_nic(network, error);
}

bool network_needs_guest(struct network *network)
{
    LOCK(network);
    return plan_get(&network->plan, "publish");
}

static int32_t start(struct network *network, struct plan *plan, const char *const *state,
                     const char *seed, deadline_t deadline, thaw_error *error)
{
    LOCK(network);
    bool is_new_nic;
    if (!copy_state(&network->state, state))
        return fail_no_memory(error);
    snprintf(network->seed, sizeof network->seed, "%s", seed ? seed : "");
    if (plan->entries)
        TRY(adopt_plan(network, plan, &is_new_nic, deadline, error));
    return tell_guest_and_attach(network, !connections_survive(network), deadline, error);
}

static int32_t start_as_kept(struct network *network, const char *const *state,
                             const struct settings *settings, deadline_t deadline,
                             thaw_error *error)
{
    AUTO_PLAN struct plan plan = {0};
    TRY(plan_from_rules(&plan, CONST_STRINGS(settings->network_rules), error));
    return start(network, &plan, state, settings->network_seed, deadline, error);
}

/* If it is not, the guest is told nothing, so to it the cable is out until the next resume. */
static int32_t start_if_possible(struct network *network, const char *const *state,
                                 const struct settings *settings, deadline_t deadline,
                                 thaw_error *error)
{
    thaw_error cause;
    if (start_as_kept(network, state, settings, deadline, &cause) == THAW_OK)
        return THAW_OK;
    store_progress(network->owner.store,
                   "the sandbox keeps its rules, but has no network for now: %s", cause.message);
    LOCK(network);
    network->is_offline = true;
    return copy_state(&network->state, state) ? THAW_OK : fail_no_memory(error);
}

int32_t network_start(struct network *network, const thaw_network_options *options,
                      const char *const *state, const struct settings *settings,
                      deadline_t deadline, thaw_error *error)
{
    AUTO_PLAN struct plan plan = {0};
    if (!options)
        return start_as_kept(network, state, settings, deadline, error);
    TRY(plan_from_options(&plan, options, error));
    if (plan.is_optional)
        return start_if_possible(network, state, settings, deadline, error);
    char dropped[DROPPED_LIST_SIZE];
    bool has_dropped =
        plan_list_dropped(&plan, CONST_STRINGS(settings->network_rules), dropped, sizeof dropped);
    TRY(start(network, &plan, state, settings->network_seed, deadline, error));
    if (has_dropped)
        store_progress(network->owner.store,
                       "network options replace all that the sandbox had kept, so it loses %s",
                       dropped);
    return THAW_OK;
}

static int32_t inherit(struct network *parent, struct plan *plan, char seed[SEED_SIZE],
                       thaw_error *error)
{
    LOCK(parent);
    memcpy(seed, parent->seed, SEED_SIZE);
    return plan_for_fork(plan, &parent->plan, error);
}

int32_t network_start_fork(struct network *network, struct network *parent,
                           const char *const *state, deadline_t deadline, thaw_error *error)
{
    AUTO_PLAN struct plan plan = {0};
    char seed[SEED_SIZE];
    TRY(inherit(parent, &plan, seed, error));
    return start(network, &plan, state, seed, deadline, error);
}

int32_t network_restart(struct network *network, const char *const *state, deadline_t deadline,
                        thaw_error *error)
{
    LOCK(network);
    AUTO_CHANNEL struct channel channel = {0};
    AUTO_CLOSE int nic = -1;
    if (!copy_state(&network->state, state))
        return fail_no_memory(error);
    if (!gateway_is_running(&network->gateway))
        return tell_guest(network, true, &channel, deadline, error);
    TRY(gateway_rewind(&network->gateway, state_get(network, KEY_NAMES), &nic, deadline, error));
    SWAP(network->nic, nic);
    return tell_guest_and_attach(network, true, deadline, error);
}

int network_interface_fd(struct network *network)
{
    LOCK(network);
    return network->plan.backend == BACKEND_NONE ? -1 : network->nic;
}

static int32_t abort_dead_connections(struct network *network, struct channel *channel,
                                      deadline_t deadline, thaw_error *error)
{
    LOCK(network);
    return network->has_dead_connections ? tell_guest(network, true, channel, deadline, error)
                                         : THAW_OK;
}

int32_t network_reattach(struct network *network, bool is_paused, deadline_t deadline,
                         thaw_error *error)
{
    AUTO_CHANNEL struct channel channel = {0};
    TRY(abort_dead_connections(network, &channel, deadline, error));
    if (!is_paused)
        await_abort(&channel, deadline);
    LOCK(network);
    return attach_nic(network, error);
}

int network_copy_gateway_fd(struct network *network)
{
    LOCK(network);
    int pidfd = network->gateway.helper.pidfd;
    return pidfd < 0 ? -1 : fcntl(pidfd, F_DUPFD_CLOEXEC, 0);
}

int32_t network_replace_gateway(struct network *network, deadline_t deadline, thaw_error *error)
{
    LOCK(network);
    if (!gateway_has_died(&network->gateway))
        return THAW_OK;
    return adopt_plan(network, &network->plan, &network->has_dead_connections, deadline, error);
}

int32_t network_save(struct network *network, char ***state, struct settings *settings,
                     deadline_t deadline, thaw_error *error)
{
    LOCK(network);
    TRY(remember_names(network, deadline, error));
    bool saved = copy_state(state, CONST_STRINGS(network->state));
    if (saved && !network->is_offline) {
        strings_free(TAKE_POINTER(settings->network_rules));
        free(settings->network_seed);
        settings->network_seed = network->seed[0] ? strdup(network->seed) : NULL;
        saved = plan_store(&network->plan, &settings->network_rules) &&
                (settings->network_seed || !network->seed[0]);
    }
    return saved ? THAW_OK : fail_no_memory(error);
}

/* ---- While it runs ---- */

bool network_add_env(struct network *network, bool is_paused, char ***env)
{
    pthread_mutex_lock(&network->env_lock);
    bool added = strings_merge(env, CONST_STRINGS(network->env));
    bool needs_trust = network->certificate;
    char *certificate = needs_trust ? strdup(network->certificate) : NULL;
    pthread_mutex_unlock(&network->env_lock);
    if (added && needs_trust)
        added = certificate && trust_add_env(network->owner.guest, network->owner.store, is_paused,
                                             certificate, env);
    free(certificate);
    return added;
}

int32_t network_change(struct network *network, struct plan *plan, struct channel *channel,
                       deadline_t deadline, thaw_error *error)
{
    LOCK(network);
    bool is_new_nic;
    TRY(adopt_plan(network, plan, &is_new_nic, deadline, error));
    TRY(attach_nic(network, error));
    return tell_guest(network, is_new_nic && !connections_survive(network), channel, deadline,
                      error);
}

int32_t network_port(struct network *network, uint32_t guest_port, uint32_t *host_port,
                     thaw_error *error)
{
    LOCK(network);
    char key[sizeof "4294967295"];
    snprintf(key, sizeof key, "%u", guest_port);
    const char *port = strings_get(CONST_STRINGS(network->configured), key);
    if (!port || !net_number_parse(port, strlen(port), UINT16_MAX, host_port))
        return fail(error, THAW_E_NOT_FOUND, "port %u of the guest is not published", guest_port);
    return THAW_OK;
}

bool network_list_ports(struct network *network, char ***ports)
{
    LOCK(network);
    for (char **entry = network->configured; entry && *entry; entry++) {
        if (is_port_entry(*entry) && !strings_add(ports, *entry))
            return false;
    }
    return true;
}

int32_t network_denials(struct network *network, deadline_t deadline, char **text,
                        thaw_error *error)
{
    LOCK(network);
    AUTO_MESSAGE struct gateway_message reply = {0};
    if (network->plan.backend == BACKEND_GATEWAY && !network->stopped)
        TRY(gateway_ask(&network->gateway, GATEWAY_DENIALS, &reply, deadline, error));
    struct buffer lines = {0};
    for (char **line = reply.entries; line && *line; line++)
        buffer_print(&lines, "%s\n", *line);
    *text = buffer_take_text(&lines);
    return *text ? THAW_OK : fail_no_memory(error);
}

int32_t network_flush(struct network *network, deadline_t deadline, thaw_error *error)
{
    LOCK(network);
    AUTO_MESSAGE struct gateway_message reply = {0};
    if (!gateway_is_running(&network->gateway))
        return THAW_OK;
    return gateway_ask(&network->gateway, GATEWAY_FLUSH, &reply, deadline, error);
}
