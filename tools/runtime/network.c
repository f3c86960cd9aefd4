/*
 * The gateway's rules and the behaviour log, from annotations. An image or a pod's author can set
 * those, so none names a path of the host, and a secret's value is the container's own variable.
 */
#include "tools/common/network.h"

#include <arpa/inet.h>

#include "tools/common/network_rules.h"
#include "tools/runtime/plan.h"

#define ALLOW "thaw.allow"
#define SECRETS "thaw.secrets"
#define AUDIT "thaw.audit"
#define NAME_SERVER_KEY "nameserver"
#define BLANKS " \t\r\n"

static int32_t check_annotations(const json_t *config, thaw_error *error)
{
    static const struct named known[] = {{ALLOW, 0}, {SECRETS, 0}, {AUDIT, 0}, {0}};
    const char *key;
    json_t *value;
    json_object_foreach (value_at(config, "annotations"), key, value) {
        if (strncasecmp(key, "thaw.", strlen("thaw.")) == 0 && !find_named(known, key))
            return refuse(error, "there are only " ALLOW ", " SECRETS " and " AUDIT,
                          "the annotation %s", key);
    }
    const char *log = annotation(config, AUDIT);
    if (log && (!*log || *log == '.' || strchr(log, '/')))
        return fail_invalid(error, AUDIT " is a name for the log, and no path");
    return THAW_OK;
}

static const char *variable_of(const json_t *config, const char *name)
{
    const char *value = "";
    FOR_EACH_AT (entry, config, "process.env") {
        const char *text = json_string_value(entry);
        if (starts_with(text, name) && text[strlen(name)] == '=')
            value = text + strlen(name) + 1;
    }
    return value;
}

/* The library allows a secret's host, which would let an image widen the rules that a user gave. */
static int32_t read_secret(struct network_choices *network, const json_t *config, const char *text,
                           thaw_error *error)
{
    TRY(choose_secret(network, text, error));
    thaw_secret *secret = &network->secrets[network->secret_count - 1];
    secret->value = variable_of(config, secret->name);
    for (size_t i = 0; i < network->allowed.count; i++) {
        const char *rule = network->allowed.words[i];
        if (strcasecmp(rule, secret->host) == 0)
            return THAW_OK;
    }
    return fail_invalid(error, ALLOW " must list %s too", secret->host);
}

int32_t network_read(struct network_choices *network, const json_t *config, thaw_error *error)
{
    const char *rules = annotation(config, ALLOW);
    AUTO_FREE char *secrets = allocated(strdup(annotation(config, SECRETS) ?: ""));
    TRY(check_annotations(config, error));
    if (rules)
        TRY(error_prefix(
            error,
            add_rules(&(struct given_option){.text = rules, .target = &network->allowed}, error),
            ALLOW));
    for (char *rest = secrets, *text; (text = strtok_r(rest, "," BLANKS, &rest));)
        TRY(error_prefix(error, read_secret(network, config, text, error), SECRETS));
    network->options = (thaw_network_options){
        .size = sizeof network->options,
        .flags = rules ? 0 : THAW_NETWORK_UNFILTERED,
        .allow = network->allowed.words,
        .secrets = network->secret_list,
        .proxy = "",
    };
    return error_prefix(error, thaw_network_check(&network->options, error), SECRETS);
}

static void use_name_server(struct plan *plan, const char *address, struct buffer *steps)
{
    thaw_network_options *options = &plan->network.options;
    struct in_addr ipv4;
    if (inet_pton(AF_INET, address, &ipv4) != 1)
        return;
    if (options->allow && !options->resolver)
        options->resolver = allocated(strdup(address));
    /* Such as Docker's, at 127.0.0.11. */
    if (ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET &&
        ntohl(ipv4.s_addr) != INADDR_LOOPBACK)
        ADD_STEP(steps, STEP_ROUTE, address);
}

static void read_name_servers(struct plan *plan, const char *path, struct buffer *steps)
{
    char text[4 * KIB];
    read_text(path, text, sizeof text);
    for (char *rest = text, *line; (line = strtok_r(rest, "\n", &rest));) {
        const char *key = strtok_r(line, BLANKS, &line), *address = strtok_r(line, BLANKS, &line);
        if (address && strcmp(key, NAME_SERVER_KEY) == 0)
            use_name_server(plan, address, steps);
    }
}

int32_t network_finish(struct plan *plan, struct buffer *steps, thaw_error *error)
{
    path_t folder;
    FOR_EACH_AT (mount, plan->config, "mounts") {
        if (strcmp(text_at(mount, "destination"), "/etc/resolv.conf") == 0)
            read_name_servers(plan, text_at(mount, "source") ?: "", steps);
    }
    const char *log = annotation(plan->config, AUDIT);
    if (!log)
        return THAW_OK;
    TRY(store_folder(plan->runtime, "logs", folder, error));
    plan->network.audit = (thaw_audit_options){.size = sizeof(thaw_audit_options),
                                               .path = formatted("%s/%s.jsonl", folder, log)};
    return THAW_OK;
}
