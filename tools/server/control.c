/* The calls that change a sandbox. All but kill_sandbox run under its lock. */
#include "tools/server/request.h"

static int32_t check_is_not_paused(const struct record *record, thaw_error *error)
{
    if (record->profile.is_paused)
        return fail(error, THAW_E_EXISTS, "the sandbox %s is paused", record->id);
    return THAW_OK;
}

int32_t connect_sandbox(struct request *request, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "timeout", FIELD_NUMBER, 0, SECONDS_MAX},
        {.name = "memory", FIELD_ONLY_TRUE},
        {0},
    };
    TRY(check_fields(request->body, fields, error));
    TRY(record_resume(request->record, number_of(request->body, "timeout", DEFAULT_TIMEOUT_SECONDS),
                      error));
    request->reply = describe_access(request->record);
    return THAW_OK;
}

int32_t pause_sandbox(struct request *request, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "memory", FIELD_ONLY_TRUE},
        {.name = "requireHealthyGuest", FIELD_SWITCH}, /* a save always does */
        {0},
    };
    TRY(check_fields(request->body, fields, error));
    TRY(check_is_not_paused(request->record, error));
    return record_suspend(request->record, true, error);
}

int32_t kill_sandbox(struct request *request, thaw_error *error)
{
    TRY(record_find(request->segment, &request->record, error));
    record_interrupt(request->record);
    TRY(record_lock(request->record, error));
    int32_t status = record_kill(request->record, error);
    record_unlock(request->record);
    return status;
}

int32_t set_timeout(struct request *request, thaw_error *error)
{
    static const struct field fields[] = {{.name = "timeout", FIELD_NUMBER, 0, SECONDS_MAX}, {0}};
    struct profile profile = request->record->profile;
    TRY(check_fields(request->body, fields, error));
    TRY(check_is_not_paused(request->record, error));
    profile_set_timeout(&profile, number_of(request->body, "timeout", DEFAULT_TIMEOUT_SECONDS));
    return record_update(request->record, &profile, error);
}

int32_t set_retention(struct request *request, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "pausedRetentionSeconds", FIELD_NUMBER, 1, SECONDS_MAX},
        {0},
    };
    struct profile profile = request->record->profile;
    TRY(check_fields(request->body, fields, error));
    profile.retention_seconds = number_of(request->body, fields[0].name, 0);
    return record_update(request->record, &profile, error);
}

static int32_t apply_network(const struct record *record, const json_t *network, thaw_error *error)
{
    AUTO_PLAN struct network_plan plan = network_plan(network);
    if (!record->machine)
        return THAW_OK;
    return thaw_network_set(record->machine->sandbox, &plan.options, GUEST_TIMEOUT_MS, error);
}

int32_t set_network(struct request *request, thaw_error *error)
{
    struct record *record = request->record;
    struct profile profile = record->profile;
    json_auto_t *network = NULL;
    /* A sandbox without the internet gets it only by asking for it. */
    bool had_internet = json_is_true(json_object_get(profile.network, "internet"));
    TRY(network_read(request->body, had_internet ? NULL : json_false(), &network, error));
    /* What may come in stays as it is, unless the request speaks of it. */
    if (!json_object_get(request->body, "allowPublicTraffic") &&
        !json_object_get(request->body, "exposeLocalhostPorts") &&
        !json_object_get(request->body, "maskRequestHost"))
        json_object_set(network, "incoming",
                        json_object_get(profile.network, "incoming") ?: json_null());
    TRY(apply_network(record, network, error));
    profile.network = network;
    int32_t status = record_update(record, &profile, error);
    if (status != THAW_OK)
        apply_network(record, record->profile.network, &(thaw_error){0});
    return status;
}
