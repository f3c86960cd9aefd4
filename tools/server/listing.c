/* Sandboxes as the API describes them, one or a page at a time. */
#include "tools/server/request.h"

/* The SDKs choose features by this. */
#define ENVD_VERSION "0.6.4"
#define PAGE_DEFAULT 100

struct search {
    const char *metadata;
    const char *state;
    const char *template;
    int64_t started_after_ms;
    json_t *found;
};

static json_t *identify(const struct record *record)
{
    const struct profile *profile = &record->profile;
    return json_pack("{s:s, s:O, s:O, s:s, s:s, s:s, s:I, s:I}", "sandboxID", record->id,
                     "templateID", profile->template, "alias", profile->template, "clientID",
                     "thaw", "envdVersion", ENVD_VERSION, "domain", server.domain, "cpuCount",
                     profile->cpus, "memoryMB", profile->memory_bytes / (json_int_t)MIB);
}

json_t *describe_access(const struct record *record)
{
    json_t *access = identify(record);
    json_object_set_new(access, "envdAccessToken", json_string(sandbox_token(record->id).text));
    json_object_set(access, "trafficAccessToken", json_object_get(access, "envdAccessToken"));
    return access;
}

static const char *state_of(const struct profile *profile)
{
    return profile->is_paused ? "paused" : "running";
}

/* Says which headers are set, and never to what. */
static json_t *describe_network(const json_t *network)
{
    json_t *rules = json_object(), *rule;
    size_t index;
    json_array_foreach (json_object_get(network, "rules"), index, rule) {
        const char *host = json_string_value(json_array_get(rule, 0));
        const char *header = json_string_value(json_array_get(rule, 1));
        if (!json_object_get(rules, host))
            json_object_set_new(rules, host, json_array());
        json_array_append_new(
            json_object_get(rules, host),
            json_pack("{s:{s:{s:s}}}", "transform", "headers", header, "(hidden)"));
    }
    json_t *info = json_pack("{s:O*, s:O*, s:o}", "allowOut", json_object_get(network, "allowOut"),
                             "denyOut", json_object_get(network, "denyOut"), "rules", rules);
    json_object_update(info, json_object_get(network, "incoming"));
    return info;
}

static json_t *describe(const struct record *record)
{
    const struct profile *profile = &record->profile;
    json_int_t retention = profile->retention_seconds;
    json_t *info = identify(record);
    json_object_set(info, "metadata", profile->metadata);
    json_object_set(info, "allowInternetAccess", json_object_get(profile->network, "internet"));
    json_object_set_new(info, "network", describe_network(profile->network));
    json_object_set_new(info, "state", json_string(state_of(profile)));
    json_object_set_new(info, "diskSizeMB", json_integer(profile->disk_bytes / (json_int_t)MIB));
    json_object_set_new(info, "startedAt", json_time(profile->started_ms));
    json_object_set_new(info, "endAt", json_time(profile->ends_ms));
    json_object_set_new(info, "pausedRetentionSeconds",
                        retention ? json_integer(retention) : json_null());
    json_object_set_new(info, "expiresAt",
                        retention && profile->is_paused
                            ? json_time(profile->ends_ms + retention * MS_PER_SECOND)
                            : json_null());
    json_object_set_new(info, "lifecycle",
                        json_pack("{s:s, s:b}", "onTimeout", profile->auto_pause ? "pause" : "kill",
                                  "autoResume", profile->auto_resume));
    return info;
}

int32_t describe_sandbox(struct request *request, thaw_error *error)
{
    TRY(record_find(request->segment, &request->record, error));
    pthread_mutex_lock(&fleet.lock);
    request->reply = describe(request->record);
    pthread_mutex_unlock(&fleet.lock);
    return THAW_OK;
}

static int compare_texts(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

/* The token is the last key of a page, so that pages stay right while items come and go. */
int32_t reply_with_page(struct request *request, json_t *items, bool ascending, thaw_error *error)
{
    const char *token = request_query(request, "nextToken"), *key, *last = NULL;
    const char *asked_limit = request_query(request, "limit");
    long limit = asked_limit ? strtol(asked_limit, NULL, 10) : PAGE_DEFAULT;
    if (limit < 1)
        return fail_invalid(error, "'limit' must be a number from 1 up");

    AUTO_FREE const char **keys = allocated(calloc(json_object_size(items) + 1, sizeof *keys));
    size_t count = 0;
    json_t *item;
    json_object_foreach (items, key, item) {
        if (!token || (ascending ? strcmp(key, token) > 0 : strcmp(key, token) < 0))
            keys[count++] = key;
    }
    qsort(keys, count, sizeof *keys, compare_texts);
    request->reply = json_array();
    for (size_t i = 0; i < count && i < (size_t)limit; i++) {
        last = keys[ascending ? i : count - 1 - i];
        json_array_append(request->reply, json_object_get(items, last));
    }
    if (count > (size_t)limit)
        request_add_header(request, "X-Next-Token", last);
    return THAW_OK;
}

static void consider(void *context, const struct record *record)
{
    const struct search *search = context;
    const struct profile *profile = &record->profile;
    if (profile->started_ms < search->started_after_ms ||
        (search->state && !strstr(search->state, state_of(profile))) ||
        (search->template && strcmp(search->template, json_string_value(profile->template)) != 0) ||
        (search->metadata && !matches_metadata(profile->metadata, search->metadata)))
        return;
    AUTO_FREE char *key = formatted("%020lld-%s", profile->started_ms, record->id);
    json_object_set_new(search->found, key, describe(record));
}

int32_t list_sandboxes(struct request *request, thaw_error *error)
{
    json_auto_t *found = allocated(json_object());
    struct search search = {.metadata = request_query(request, "metadata"),
                            .state = request_query(request, "state"),
                            .template = request_query(request, "template"),
                            .found = found};
    const char *started_after = request_query(request, "startedAfter");
    if (started_after)
        TRY(parse_time(started_after, &search.started_after_ms, error));
    fleet_visit(consider, &search);
    return reply_with_page(request, found, !strcmp(request_query(request, "order") ?: "", "asc"),
                           error);
}
