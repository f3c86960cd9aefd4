#include "tools/common/network.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/common/network_rules.h"
#include "tools/common/profile.h"

#define SECRET_SYNTAX "NAME@HOST[=HEADER]"
#define ANSWER_MS 10000
/* What a named sandbox's stored rules need of the lab: a network, and these ports forwarded. */
#define LAB_LABEL "thaw.lab-network"

int32_t choose_secret(struct network_choices *asked, const char *text, thaw_error *error)
{
    /* The text is not repeated, in case it holds the value. */
    if (!strchr(text, '@') || strcspn(text, "=") < strcspn(text, "@"))
        return fail_invalid(error,
                            "write " SECRET_SYNTAX ", and put the value in the variable NAME");
    if (asked->secret_count == SECRETS_MAX)
        return fail_invalid(error, "a sandbox has at most %d", SECRETS_MAX);
    char *rest = allocated(strdup(text));
    thaw_secret *secret = &asked->secrets[asked->secret_count];
    secret->size = sizeof *secret;
    secret->name = strsep(&rest, "@");
    /* In a URL's query, '=' is not ours. */
    secret->host = strsep(&rest, strchr(rest, '?') ? "" : "=");
    secret->header = rest;
    asked->secret_list[asked->secret_count++] = secret;
    return THAW_OK;
}

static int32_t add_secret(const struct given_option *given, thaw_error *error)
{
    return choose_secret(&given->cli->network, given->text, error);
}

const struct flag network_options[] = {
    {"--allow", "HOST[:PORT]", "reach a name, *.name, address or range (repeatable)",
     AS_CUSTOM(add_rules, SHARED(network.allowed))},
    {"--allow-file", "FILE", "the same, for each line of FILE (repeatable)",
     AS_CUSTOM(add_rules_from_file, SHARED(network.allowed))},
    {"--secret", SECRET_SYNTAX, "send $NAME to HOST, unseen by the guest (repeatable)",
     .set = add_secret},
    {"--publish", "[HOST_PORT:]PORT", "lead a port of 127.0.0.1 into the guest (repeatable)",
     AS_LIST(SHARED(network.published))},
    {"--observe", NULL, "reach any public host, and record which",
     AS_BIT(SHARED(network.options.flags), THAW_NETWORK_OBSERVE)},
    {"--no-network", NULL, "drop a named sandbox's network rules",
     AS_SWITCH(SHARED(network.is_off))},
    {"--network-rate", "SIZE", "the most network traffic in a second",
     AS_RATE(SHARED(network.options.bytes_per_second))},
    {"--resolver", "ADDRESS[:PORT]", "look names up there (default as this host does)",
     AS_TEXT(SHARED(network.options.resolver))},
    {"--proxy", "URL|none", "go through this proxy (default $HTTPS_PROXY, $HTTP_PROXY)",
     AS_TEXT(SHARED(network.options.proxy))},
    {"--no-proxy", "HOSTS", "reach these without it (default $NO_PROXY)",
     AS_TEXT(SHARED(network.options.no_proxy))},
    {"--ca-file", "FILE", "also trust these CAs for a proxy and the servers of secrets",
     AS_INPUT_FILE(SHARED(network.options.ca_file))},
    {"--tap", "NAME", "use this TAP device, with no rules, for the network",
     AS_TEXT(SHARED(network.options.tap))},
    {"--tap-fd", "N", "the same, for one that is open",
     AS_COUNT(SHARED(network.tap_fd), 3, INT32_MAX)},
    {"--tap-address", "ADDRESS/BITS", "the guest's address on it",
     AS_TEXT(SHARED(network.options.address))},
    {"--tap-router", "ADDRESS", "its default route", AS_TEXT(SHARED(network.options.router))},
    {"--tap-dns", "ADDRESS", "its name server", AS_TEXT(SHARED(network.options.dns))},
    {"--audit", "FILE", "append the behaviour log to FILE", AS_TEXT(SHARED(network.audit.path))},
    {0},
};

static bool reaches_out(struct invocation *cli)
{
    struct network_choices *asked = &cli->network;
    return asked->allowed.count || asked->secret_count ||
           asked->options.flags & THAW_NETWORK_OBSERVE;
}

static void forward_in_lab(struct invocation *cli, const char *port_text)
{
    unsigned long port = strtoul(port_text, NULL, 10);
    for (uint32_t i = 0; i < cli->lab.port_count; i++) {
        if (cli->lab.ports[i] == port)
            return;
    }
    if (port != 0 && cli->lab.port_count < LAB_PORTS_MAX)
        cli->lab.ports[cli->lab.port_count++] = (uint16_t)port;
}

static void recall_lab_needs(struct invocation *cli)
{
    char *label;
    if (thaw_store_label(cli->store, cli->name, LAB_LABEL, &label, NULL) != THAW_OK)
        return;
    cli->lab.network = label[0] == '1';
    for (const char *next = label; (next = strchr(next, ' ')); next++)
        forward_in_lab(cli, next);
    thaw_free(label);
}

static int32_t remember_lab_needs(struct invocation *cli, thaw_error *error)
{
    char label[sizeof " 65535" * (LAB_PORTS_MAX + 1)];
    int used = snprintf(label, sizeof label, "%d", cli->lab.network);
    for (uint32_t i = 0; i < cli->lab.port_count; i++)
        used += snprintf(label + used, sizeof label - used, " %u", cli->lab.ports[i]);
    return thaw_sandbox_set_label(cli->sandbox, LAB_LABEL, label, error);
}

static int32_t prepare_audit(struct invocation *cli, thaw_error *error)
{
    struct network_choices *asked = &cli->network;
    asked->shows_allow_list = !asked->audit.path && asked->options.flags & THAW_NETWORK_OBSERVE;
    if (asked->shows_allow_list) {
        asked->audit.path = formatted("/proc/self/fd/%d", memfd_create("observed", MFD_CLOEXEC));
        asked->audit.flags = THAW_AUDIT_HOST_ONLY;
    }
    if (!asked->audit.path)
        return THAW_OK;
    int fd = open(asked->audit.path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_system(error, "cannot write the behaviour log %s", asked->audit.path);
    /* It stays open, since the reader of a pipe would take a close for the end. */
    cli->machine.audit = &asked->audit;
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

int32_t check_network(struct invocation *cli, thaw_error *error)
{
    struct network_choices *asked = &cli->network;
    static const thaw_network_options unset = {.size = sizeof unset};
    static const thaw_network_options optional = {.size = sizeof optional,
                                                  .flags = THAW_NETWORK_OPTIONAL};
    asked->options.size = sizeof asked->options;
    asked->audit.size = sizeof asked->audit;
    asked->options.allow = asked->allowed.words;
    asked->options.publish = asked->published.words;
    asked->options.secrets = asked->secret_count ? asked->secret_list : NULL;
    asked->options.flags |= asked->tap_fd ? THAW_NETWORK_TAP_FD : 0;
    asked->options.tap_fd = (int32_t)asked->tap_fd;
    /* Both started as zeros, so their padding is alike. */
    bool given = memcmp((char *)&asked->options, (char *)&unset, sizeof asked->options) != 0;
    if (given && asked->is_off)
        return fail_invalid(error, "--no-network goes with no other network option");
    if (given && !reaches_out(cli) && !asked->published.count && !asked->options.tap &&
        !asked->tap_fd)
        return fail_invalid(error, "these network options do nothing without --allow, --secret, "
                                   "--observe, --publish or --tap");
    if (given || asked->is_off) {
        TRY(thaw_network_check(&asked->options, error));
        cli->machine.network = &asked->options;
        cli->lab.network |= reaches_out(cli);
        for (size_t i = 0; i < asked->published.count; i++)
            forward_in_lab(cli, asked->published.words[i]);
    } else if (cli->vm == NAMED_SANDBOX) {
        recall_lab_needs(cli);
        if (!takes_network_options(cli->command))
            cli->machine.network = &optional;
    }
    return prepare_audit(cli, error);
}

void announce_port(struct invocation *cli, uint32_t host_port, uint32_t guest_port)
{
    notice(cli, "127.0.0.1:%u leads to port %u of the guest", host_port, guest_port);
}

int32_t announce_lasting_network(struct invocation *cli, thaw_error *error)
{
    struct network_choices *asked = &cli->network;
    for (size_t i = 0; i < asked->published.count; i++) {
        const char *colon = strchr(asked->published.words[i], ':');
        uint32_t host_port = strtoul(asked->published.words[i], NULL, 10);
        uint32_t guest_port = colon ? strtoul(colon + 1, NULL, 10) : host_port;
        if (host_port == 0)
            TRY(thaw_network_port(cli->sandbox, guest_port, &host_port, error));
        announce_port(cli, host_port, guest_port);
    }
    return cli->machine.network == &asked->options && cli->name ? remember_lab_needs(cli, error)
                                                                : THAW_OK;
}

int32_t announce_network(struct invocation *cli, thaw_error *error)
{
    size_t count = cli->network.published.count;
    TRY(announce_lasting_network(cli, error));
    if (cli->name && count > 0)
        notice(cli, "%s only while this command runs; `thaw start %s` keeps %s open",
               count == 1 ? "that port answers" : "those ports answer", cli->name,
               count == 1 ? "it" : "them");
    return THAW_OK;
}

int32_t show_denials(struct invocation *cli, thaw_error *error)
{
    char *text;
    TRY(thaw_network_denials(cli->sandbox, ANSWER_MS, &text, error));
    json_t *lines = json_array();
    for (char *rest = text; *rest;) {
        const char *line = strsep(&rest, "\n");
        notice(cli, "%s", line);
        json_array_append_new(lines, json_string(line));
    }
    thaw_free(text);
    if (json_array_size(lines) > 0)
        json_object_set(cli->result, "denials", lines);
    json_decref(lines);
    return THAW_OK;
}

static int32_t show_allow_list(struct invocation *cli, thaw_error *error)
{
    struct network_choices *asked = &cli->network;
    json_t *profile;
    TRY(profile_read(cli, asked->audit.path, &profile, error));
    char *options = profile_allow_options(profile);
    notice(cli, "in place of --observe, this would have sufficed: %s",
           *options ? options : "no rule");
    free(options);
    json_decref(profile);
    return THAW_OK;
}

int32_t conclude_network(struct invocation *cli, thaw_error *error)
{
    struct network_choices *asked = &cli->network;
    /* Neither a silent guest nor a dead gateway is worth the command's result. */
    if (show_denials(cli, error) != THAW_OK)
        notice(cli, "%s", error->message);
    int32_t code = thaw_audit_flush(cli->sandbox, ANSWER_MS, error);
    if (code != THAW_OK && code != THAW_E_TIMEOUT)
        return code;
    return asked->shows_allow_list ? show_allow_list(cli, error) : THAW_OK;
}
