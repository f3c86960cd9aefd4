#include "tools/common/network.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/common/network_rules.h"
#include "tools/common/profile.h"

#define SECRETS_MAX 64
#define ANSWER_MS 10000
/* What a named sandbox's stored rules need of the lab: a network, and these ports forwarded. */
#define LAB_LABEL "thaw.lab-network"

static thaw_network_options network = {.size = sizeof network};
static thaw_audit_options audit = {.size = sizeof audit};
static struct word_list allowed, published;
static thaw_secret secrets[SECRETS_MAX];
static const thaw_secret *secret_list[SECRETS_MAX + 1];
static size_t secret_count;
static uint32_t tap_fd;
static bool no_network;
static bool shows_allow_list;

static int32_t add_secret(const struct flag *flag, const char *text, thaw_error *error)
{
    /* The text is not repeated, in case it holds the value. */
    if (!strchr(text, '@') || strcspn(text, "=") < strcspn(text, "@"))
        return cli_refuse(error, "write %s, and put the value in the variable NAME", flag->value);
    if (secret_count == SECRETS_MAX)
        return cli_refuse(error, "a sandbox has at most %d", SECRETS_MAX);
    char *rest = allocated(strdup(text));
    thaw_secret *secret = &secrets[secret_count];
    secret->size = sizeof *secret;
    secret->name = strsep(&rest, "@");
    /* In a URL's query, '=' is not ours. */
    secret->host = strsep(&rest, strchr(rest, '?') ? "" : "=");
    secret->header = rest;
    secret_list[secret_count++] = secret;
    return THAW_OK;
}

const struct flag network_options[] = {
    {"--allow", "HOST[:PORT]", "reach a name, *.name, address or range (repeatable)",
     .set = add_rules, .target = &allowed},
    {"--allow-file", "FILE", "the same, for each line of FILE (repeatable)",
     .set = add_rules_from_file, .target = &allowed},
    {"--secret", "NAME@HOST[=HEADER]", "send $NAME to HOST, unseen by the guest (repeatable)",
     .set = add_secret},
    {"--publish", "[HOST_PORT:]PORT", "lead a port of 127.0.0.1 into the guest (repeatable)",
     AS_LIST(published)},
    {"--observe", NULL, "reach any public host, and record which",
     AS_BIT(network.flags, THAW_NETWORK_OBSERVE)},
    {"--no-network", NULL, "drop a named sandbox's network rules", AS_SWITCH(no_network)},
    {"--network-rate", "SIZE", "the most network traffic in a second",
     AS_RATE(network.bytes_per_second)},
    {"--resolver", "ADDRESS[:PORT]", "look names up there (default as this host does)",
     AS_TEXT(network.resolver)},
    {"--ca-file", "FILE", "also trust these CAs for the servers of secrets",
     AS_INPUT_FILE(network.ca_file)},
    {"--tap", "NAME", "use this TAP device, with no rules, for the network", AS_TEXT(network.tap)},
    {"--tap-fd", "N", "the same, for one that is open", AS_COUNT(tap_fd, 3, INT32_MAX)},
    {"--tap-address", "ADDRESS/BITS", "the guest's address on it", AS_TEXT(network.address)},
    {"--tap-router", "ADDRESS", "its default route", AS_TEXT(network.router)},
    {"--tap-dns", "ADDRESS", "its name server", AS_TEXT(network.dns)},
    {"--audit", "FILE", "append the behaviour log to FILE", AS_TEXT(audit.path)},
    {0},
};

static bool reaches_out(void)
{
    return allowed.count || secret_count || network.flags & THAW_NETWORK_OBSERVE;
}

static void forward_in_lab(const char *port_text)
{
    unsigned long port = strtoul(port_text, NULL, 10);
    for (uint32_t i = 0; i < cli.lab.forward_count; i++) {
        if (cli.lab.forwards[i] == port)
            return;
    }
    if (port != 0 && cli.lab.forward_count < LAB_MAX_FORWARDS)
        cli.lab.forwards[cli.lab.forward_count++] = (uint16_t)port;
}

static void recall_lab_needs(void)
{
    char *label;
    if (thaw_store_label(cli.store, cli.name, LAB_LABEL, &label, NULL) != THAW_OK)
        return;
    cli.lab.network = label[0] == '1';
    for (const char *next = label; (next = strchr(next, ' ')); next++)
        forward_in_lab(next);
    thaw_free(label);
}

static int32_t remember_lab_needs(thaw_error *error)
{
    char label[sizeof " 65535" * (LAB_MAX_FORWARDS + 1)];
    int used = snprintf(label, sizeof label, "%d", cli.lab.network);
    for (uint32_t i = 0; i < cli.lab.forward_count; i++)
        used += snprintf(label + used, sizeof label - used, " %u", cli.lab.forwards[i]);
    return thaw_sandbox_set_label(cli.sandbox, LAB_LABEL, label, error);
}

static int32_t prepare_audit(thaw_error *error)
{
    shows_allow_list = !audit.path && network.flags & THAW_NETWORK_OBSERVE;
    if (shows_allow_list) {
        static char path[sizeof "/proc/self/fd/2147483647"];
        snprintf(path, sizeof path, "/proc/self/fd/%d", memfd_create("observed", MFD_CLOEXEC));
        audit.path = path;
        audit.flags = THAW_AUDIT_HOST_ONLY;
    }
    if (!audit.path)
        return THAW_OK;
    int fd = open(audit.path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd < 0)
        return cli_fail_errno(error, "cannot write the behaviour log %s", audit.path);
    /* It stays open, since the reader of a pipe would take a close for the end. */
    cli.machine.audit = &audit;
    return THAW_OK;
}

/* The others, such as cp and ps, work whether or not the sandbox can have its network. */
static bool takes_network_options(const struct command *command)
{
    for (size_t i = 0; i < MAX_OPTION_TABLES; i++) {
        if (command->options[i] == network_options)
            return true;
    }
    return false;
}

int32_t check_network(thaw_error *error)
{
    static thaw_network_options unset = {.size = sizeof unset};
    static thaw_network_options optional = {.size = sizeof optional,
                                            .flags = THAW_NETWORK_OPTIONAL};
    network.allow = allowed.words;
    network.publish = published.words;
    network.secrets = secret_count ? secret_list : NULL;
    network.flags |= tap_fd ? THAW_NETWORK_TAP_FD : 0;
    network.tap_fd = (int32_t)tap_fd;
    /* Both are static, so their padding is zero. */
    bool given = memcmp((char *)&network, (char *)&unset, sizeof network) != 0;
    if (given && no_network)
        return cli_refuse(error, "--no-network goes with no other network option");
    if (given && !reaches_out() && !published.count && !network.tap && !tap_fd)
        return cli_refuse(error, "these network options do nothing without --allow, --secret, "
                                 "--observe, --publish or --tap");
    if (given || no_network) {
        CLI_TRY(thaw_network_check(&network, error));
        cli.machine.network = &network;
        cli.lab.network |= reaches_out();
        for (size_t i = 0; i < published.count; i++)
            forward_in_lab(published.words[i]);
    } else if (cli.vm == NAMED_SANDBOX) {
        recall_lab_needs();
        if (!takes_network_options(cli.command))
            cli.machine.network = &optional;
    }
    return prepare_audit(error);
}

int32_t announce_network(thaw_error *error)
{
    for (size_t i = 0; i < published.count; i++) {
        const char *colon = strchr(published.words[i], ':');
        uint32_t host_port = strtoul(published.words[i], NULL, 10);
        uint32_t guest_port = colon ? strtoul(colon + 1, NULL, 10) : host_port;
        if (host_port == 0)
            CLI_TRY(thaw_network_port(cli.sandbox, guest_port, &host_port, error));
        notice("127.0.0.1:%u leads to port %u of the guest", host_port, guest_port);
    }
    return cli.machine.network == &network && cli.name ? remember_lab_needs(error) : THAW_OK;
}

static int32_t show_denials(thaw_error *error)
{
    char *text;
    CLI_TRY(thaw_network_denials(cli.sandbox, ANSWER_MS, &text, error));
    json_t *lines = json_array();
    for (char *rest = text; *rest;) {
        const char *line = strsep(&rest, "\n");
        notice("%s", line);
        json_array_append_new(lines, json_string(line));
    }
    thaw_free(text);
    if (json_array_size(lines) > 0)
        json_object_set(cli.result, "denials", lines);
    json_decref(lines);
    return THAW_OK;
}

static int32_t show_allow_list(thaw_error *error)
{
    json_t *profile;
    CLI_TRY(profile_read(audit.path, &profile, error));
    char *options = profile_allow_options(profile);
    notice("in place of --observe, this would have sufficed: %s", *options ? options : "no rule");
    free(options);
    json_decref(profile);
    return THAW_OK;
}

int32_t conclude_network(thaw_error *error)
{
    /* Neither a silent guest nor a dead gateway is worth the command's result. */
    if (show_denials(error) != THAW_OK)
        notice("%s", error->message);
    int32_t code = thaw_audit_flush(cli.sandbox, ANSWER_MS, error);
    if (code != THAW_OK && code != THAW_E_TIMEOUT)
        return code;
    return shows_allow_list ? show_allow_list(error) : THAW_OK;
}
