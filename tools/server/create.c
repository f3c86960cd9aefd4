/* New sandboxes: from a template, or as forks. */
#include "tools/server/request.h"

#define FORKS_MAX 20

static int32_t check_options(const json_t *body, thaw_error *error)
{
    const struct field fields[] = {
        {.name = "templateID", FIELD_TEXT},
        {.name = "timeout", FIELD_NUMBER, 0, SECONDS_MAX},
        {.name = "cpuCount", FIELD_NUMBER, 1, server.max_cpus},
        {.name = "memoryMB",
         FIELD_NUMBER,
         MEMORY_MIN_MB,
         server.max_memory_bytes / (json_int_t)MIB},
        {.name = "metadata", FIELD_TEXT_MAP},
        {.name = "envVars", FIELD_TEXT_MAP},
        {.name = "autoPause", FIELD_SWITCH},
        {.name = "autoPauseMemory", FIELD_ONLY_TRUE},
        {.name = "autoResume", FIELD_OBJECT},
        {.name = "pausedRetentionSeconds", FIELD_NUMBER, 1, SECONDS_MAX},
        {.name = "secure", FIELD_SWITCH}, /* every sandbox is */
        {.name = "allow_internet_access", FIELD_SWITCH},
        {.name = "network", FIELD_OBJECT},
        {.name = "volumeMounts", FIELD_ONLY_EMPTY},
        {.name = "iam", FIELD_ONLY_EMPTY},
        {0},
    };
    static const struct field resume_fields[] = {{.name = "enabled", FIELD_SWITCH}, {0}};
    TRY(check_fields(body, fields, error));
    return check_fields(json_object_get(body, "autoResume"), resume_fields, error);
}

static json_t *origin_of(const struct request *request)
{
    const char *key = request_header(request, "Idempotency-Key");
    if (!key)
        return json_null();
    AUTO_FREE char *body = allocated(json_dumps(request->body, JSON_SORT_KEYS));
    return json_pack("{s:s, s:s}", "key", keyed_digest("idempotency", key).text, "request",
                     keyed_digest("request", body).text);
}

static int32_t read_profile(const struct request *request, char name[THAW_NAME_MAX + 1],
                            struct profile *profile, thaw_error *error)
{
    const json_t *body = request->body;
    const char *template = text_of(body, "templateID") ?: "base";
    json_t *metadata = json_object_get(body, "metadata");
    TRY(check_options(body, error));
    *profile = (struct profile){
        .template = json_string(template),
        .metadata = json_is_object(metadata) ? json_incref(metadata) : json_object(),
        .origin = origin_of(request),
        .cpus = number_of(body, "cpuCount", 0),
        .memory_bytes = number_of(body, "memoryMB", 0) * (json_int_t)MIB,
        .timeout_seconds = number_of(body, "timeout", DEFAULT_TIMEOUT_SECONDS),
        .retention_seconds = number_of(body, "pausedRetentionSeconds", 0),
        .auto_pause = json_is_true(json_object_get(body, "autoPause")),
        .auto_resume =
            json_is_true(json_object_get(json_object_get(body, "autoResume"), "enabled")),
    };
    TRY(network_read(json_object_get(body, "network"),
                     json_object_get(body, "allow_internet_access"), &profile->network, error));
    return template_find(template, name, profile, error);
}

/* Takes `sandbox`, whatever `status` came with it. The timeout starts now. */
static int32_t bring_to_life(struct record *record, thaw_sandbox *sandbox, int32_t status,
                             thaw_error *error)
{
    struct profile profile = record->profile;
    thaw_usage usage = {.size = sizeof usage};
    if (status == THAW_OK)
        status = thaw_sandbox_usage(sandbox, &usage, error);
    profile.cpus = usage.cpus;
    profile.memory_bytes = (json_int_t)usage.memory_bytes;
    profile.disk_bytes = (json_int_t)usage.disk_bytes;
    profile.started_ms = wall_ms();
    profile_set_timeout(&profile, profile.timeout_seconds);
    if (status == THAW_OK)
        status = record_begin(record, &profile, sandbox, error);
    if (status == THAW_OK)
        fleet.counters[COUNT_CREATED]++;
    else
        thaw_sandbox_destroy(sandbox);
    return status;
}

static void finish_record(struct record *record, bool is_wanted)
{
    if (!record->is_live || !is_wanted)
        record_kill(record, NULL);
    record_unlock(record);
    record_release(record);
}

/* Takes a reference to an older record that has the same idempotency key, live or not. */
static struct record *find_twin(const struct record *record)
{
    json_t *key = json_object_get(record->profile.origin, "key");
    pthread_mutex_lock(&fleet.lock);
    struct record *twin = key ? record->next : NULL;
    while (twin && !json_equal(key, json_object_get(twin->profile.origin, "key")))
        twin = twin->next;
    if (twin)
        twin->references++;
    pthread_mutex_unlock(&fleet.lock);
    return twin;
}

/* Leaves the reply NULL if this request is the first of its kind to get so far. */
static int32_t answer_as_before(struct request *request, const struct record *record,
                                thaw_error *error)
{
    for (struct record *twin; !request->reply && (twin = find_twin(record));) {
        bool is_same = true;
        if (record_lock(twin, error) == THAW_OK) {
            is_same = json_equal(twin->profile.origin, record->profile.origin);
            request->reply = describe_access(twin);
            record_unlock(twin);
        }
        record_release(twin);
        if (!is_same)
            return fail_invalid(error, "that idempotency key came with another request before");
    }
    return THAW_OK;
}

static int32_t start(struct request *request, struct record *record, const char *name,
                     thaw_error *error)
{
    TRY(answer_as_before(request, record, error));
    if (request->reply)
        return THAW_OK;
    json_auto_t *variables = NULL;
    TRY(read_variables(json_object_get(request->body, "envVars"), &variables, error));
    AUTO_FREE const char **env = string_list(variables);
    thaw_sandbox *sandbox = NULL;
    int32_t status = spare_take(record, name, env, &sandbox, error);
    TRY(bring_to_life(record, sandbox, status, error));
    request->reply = describe_access(record);
    return THAW_OK;
}

/* Only the first copy is made from the original, which would otherwise be saved for each. */
static int32_t start_forks(const struct record *original, struct record **copies, uint32_t count,
                           thaw_error *error)
{
    for (uint32_t i = 0; i < count; i++)
        TRY(draft_fork(copies[i]->id, i == 0 ? original->id : copies[0]->id, error));
    for (uint32_t i = 0; i < count; i++) {
        thaw_sandbox *sandbox = NULL;
        int32_t status = holding_start(copies[i]->id, copies[i]->profile.network, &sandbox, error);
        TRY(bring_to_life(copies[i], sandbox, status, error));
    }
    return THAW_OK;
}

int32_t create_sandbox(struct request *request, thaw_error *error)
{
    char name[THAW_NAME_MAX + 1];
    AUTO_PROFILE struct profile profile = {0};
    struct record *record;
    TRY(read_profile(request, name, &profile, error));
    TRY(record_add(NULL, &profile, &record, error));
    int32_t status = start(request, record, name, error);
    finish_record(record, true);
    return status;
}

int32_t fork_sandbox(struct request *request, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "timeout", FIELD_NUMBER, 0, SECONDS_MAX},
        {.name = "count", FIELD_NUMBER, 1, FORKS_MAX},
        {0},
    };
    TRY(check_fields(request->body, fields, error));
    TRY(record_enter(request->record, &request->machine, error));
    struct profile profile = request->record->profile;
    profile.origin = json_null();
    profile.timeout_seconds = number_of(request->body, "timeout", DEFAULT_TIMEOUT_SECONDS);

    struct record *records[FORKS_MAX];
    uint32_t count = (uint32_t)number_of(request->body, "count", 1), added = 0;
    int32_t status = THAW_OK;
    while (added < count && !(status = record_add(NULL, &profile, &records[added], error)))
        added++;
    if (status == THAW_OK)
        status = start_forks(request->record, records, count, error);
    request->reply = json_array();
    for (uint32_t i = 0; i < added; i++) {
        if (status == THAW_OK)
            json_array_append_new(request->reply,
                                  json_pack("{s:o}", "sandbox", describe_access(records[i])));
        finish_record(records[i], status == THAW_OK);
    }
    return status;
}
