/* E2B's network rules, as the library's. */
#include "tools/server/fleet.h"

#define PLACEHOLDER_START "${e2b."
#define MASK_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]${}"

static const struct field network_fields[] = {
    {.name = "allowOut", FIELD_TEXT_LIST},
    {.name = "denyOut", FIELD_TEXT_LIST},
    {.name = "rules", FIELD_OBJECT},
    {.name = "allow_internet_access", FIELD_SWITCH},
    {.name = "allowPublicTraffic", FIELD_SWITCH},
    {.name = "maskRequestHost", FIELD_TEXT},
    {.name = "exposeLocalhostPorts", FIELD_SWITCH},
    {.name = "httpsPorts", FIELD_ONLY_EMPTY},
    {0},
};
static const struct field rule_fields[] = {{.name = "transform", FIELD_OBJECT}, {0}};
static const struct field transform_fields[] = {{.name = "headers", FIELD_TEXT_MAP}, {0}};

/* A secret also allows its host, but in E2B a rule grants nothing. So the host must be open. */
static bool is_open_to(const json_t *network, const char *host)
{
    size_t index;
    json_t *allowed;
    json_array_foreach (json_object_get(network, "allowOut"), index, allowed) {
        const char *rule = json_string_value(allowed);
        size_t length = strlen(host), suffix = strlen(rule) - 1;
        if (strcasecmp(rule, host) == 0 || (strncmp(rule, "*.", 2) == 0 && length > suffix &&
                                            strcasecmp(rule + 1, host + length - suffix) == 0))
            return true;
    }
    return json_is_true(json_object_get(network, "internet")) &&
           json_array_size(json_object_get(network, "denyOut")) == 0;
}

/* Adds a [host, header, value] to `flat` for each header that the rule sets. */
static int32_t read_rule(const char *host, const json_t *rule, json_t *flat, thaw_error *error)
{
    json_t *transform = json_object_get(rule, "transform"), *value;
    const char *header;
    if (!json_is_object(rule))
        return fail_invalid(error, "a rule for '%s' is not an object", host);
    TRY(check_fields(rule, rule_fields, error));
    TRY(check_fields(transform, transform_fields, error));
    json_object_foreach (json_object_get(transform, "headers"), header, value) {
        if (strstr(json_string_value(value), PLACEHOLDER_START))
            return fail_invalid(error, "the header %s names a secret or an identity that E2B holds",
                                header);
        json_array_append_new(flat, json_pack("[s, s, O]", host, header, value));
    }
    return THAW_OK;
}

static int32_t read_rules(json_t *rules, json_t *network, thaw_error *error)
{
    json_t *flat = allocated(json_array()), *list;
    const char *host;
    json_object_set_new(network, "rules", flat);
    json_object_foreach (rules, host, list) {
        if (!json_is_array(list))
            return fail_invalid(error, "the rules for '%s' are not a list", host);
        size_t before = json_array_size(flat);
        for (size_t i = 0; i < json_array_size(list); i++)
            TRY(read_rule(host, json_array_get(list, i), flat, error));
        if (json_array_size(flat) > before && !is_open_to(network, host))
            return fail_invalid(error, "'%s' has a rule for headers, so allowOut must name it",
                                host);
    }
    return THAW_OK;
}

static int32_t read_incoming(const json_t *rules, json_t *network, thaw_error *error)
{
    const char *mask = text_of(rules, "maskRequestHost");
    if (mask && mask[strspn(mask, MASK_LETTERS)])
        return fail_invalid(error, "'maskRequestHost' must be a host, such as localhost:${PORT}");
    /* Ports are reached through the loopback, so hiding that closes them all. */
    bool hides_ports = json_is_false(json_object_get(rules, "exposeLocalhostPorts"));
    bool is_public = !json_is_false(json_object_get(rules, "allowPublicTraffic"));
    json_object_set_new(network, "incoming",
                        hides_ports ? json_null()
                                    : json_pack("{s:b, s:s*}", "allowPublicTraffic", is_public,
                                                "maskRequestHost", mask));
    return THAW_OK;
}

static json_t *list_or_empty(const json_t *object, const char *key)
{
    json_t *list = json_object_get(object, key);
    return json_is_array(list) ? json_incref(list) : json_array();
}

int32_t network_read(const json_t *rules, const json_t *internet, json_t **network,
                     thaw_error *error)
{
    TRY(check_fields(rules, network_fields, error));
    if (json_is_boolean(json_object_get(rules, "allow_internet_access")))
        internet = json_object_get(rules, "allow_internet_access");
    bool has_internet = json_is_boolean(internet) ? json_is_true(internet) : server.has_network;
    json_auto_t *made =
        json_pack("{s:b, s:o, s:o}", "internet", has_internet, "allowOut",
                  list_or_empty(rules, "allowOut"), "denyOut", list_or_empty(rules, "denyOut"));
    if (!server.has_network && (has_internet || json_array_size(json_object_get(made, "allowOut"))))
        return fail_invalid(error, "this server gives sandboxes no network (--no-network)");
    TRY(read_rules(json_object_get(rules, "rules"), made, error));
    TRY(read_incoming(rules, made, error));

    AUTO_PLAN struct network_plan plan = network_plan(made);
    TRY(thaw_network_check(&plan.options, error));
    *network = json_incref(made);
    return THAW_OK;
}

static void plan_secrets(struct network_plan *plan, const json_t *rules)
{
    size_t count = json_array_size(rules);
    const thaw_secret **list = allocated(calloc(count + 1, sizeof *list));
    plan->secrets = allocated(calloc(count + 1, sizeof *plan->secrets));
    plan->names = allocated(json_array());
    for (size_t i = 0; i < count; i++) {
        json_t *name = json_sprintf("HEADER_RULE_%zu", i + 1);
        json_array_append_new(plan->names, name);
        thaw_secret *secret = &plan->secrets[i];
        *secret = (thaw_secret){.size = sizeof *secret,
                                .flags = THAW_SECRET_WHOLE_HEADER,
                                .name = json_string_value(name)};
        json_unpack(json_array_get(rules, i), "[s, s, s]", &secret->host, &secret->header,
                    &secret->value);
        list[i] = secret;
    }
    plan->options.secrets = list;
}

struct network_plan network_plan(const json_t *network)
{
    struct network_plan plan = {.options.size = sizeof plan.options};
    if (!server.has_network)
        return plan;
    plan.options.resolver = server.resolver;
    plan.options.ca_file = server.ca_file;
    plan.options.allow = string_list(json_object_get(network, "allowOut"));
    if (json_is_true(json_object_get(network, "internet"))) {
        plan.options.flags = THAW_NETWORK_OBSERVE;
        plan.options.deny = string_list(json_object_get(network, "denyOut"));
    }
    plan_secrets(&plan, json_object_get(network, "rules"));
    return plan;
}

void network_plan_free(struct network_plan *plan)
{
    free((void *)plan->options.allow);
    free((void *)plan->options.deny);
    free((void *)plan->options.secrets);
    free(plan->secrets);
    json_decref(plan->names);
}
