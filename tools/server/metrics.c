/* /health, and /metrics in Prometheus's text format. */

#include "tools/server/request.h"

static const struct {
    const char *name;
    const char *help;
} counter_names[COUNTERS] = {
    [COUNT_CREATED] = {"thaw_sandboxes_created_total", "Sandboxes created or forked."},
    [COUNT_POOL_HITS] = {"thaw_pool_hits_total", "Creations that found a sandbox ready."},
    [COUNT_SUSPENDED] = {"thaw_suspensions_total", "Sandboxes saved, when idle or paused."},
    [COUNT_WOKEN] = {"thaw_wakes_total", "Sandboxes restored, on use or when resumed."},
    [COUNT_FAILED_SAVES] = {"thaw_failed_suspensions_total", "Saves that failed."},
};

struct census {
    unsigned awake;
    unsigned suspended;
    unsigned paused;
};

static void count_record(void *context, const struct record *record)
{
    struct census *census = context;
    census->awake += record->machine != NULL;
    census->suspended += !record->machine && !record->profile.is_paused;
    census->paused += !record->machine && record->profile.is_paused;
}

static void introduce(struct buffer *page, const char *name, const char *type, const char *help)
{
    buffer_print(page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

int32_t report_metrics(struct request *request, thaw_error *error)
{
    (void)error;
    struct census census = {0};
    fleet_visit(count_record, &census);
    struct buffer *page = &request->output;
    introduce(page, "thaw_sandboxes", "gauge", "Sandboxes by their state.");
    buffer_print(page, "thaw_sandboxes{state=\"awake\"} %u\n", census.awake);
    buffer_print(page, "thaw_sandboxes{state=\"suspended\"} %u\n", census.suspended);
    buffer_print(page, "thaw_sandboxes{state=\"paused\"} %u\n", census.paused);
    introduce(page, "thaw_sandboxes_limit", "gauge", "The most sandboxes that there may be.");
    buffer_print(page, "thaw_sandboxes_limit %d\n", server.max_sandboxes);
    introduce(page, "thaw_pool_ready", "gauge", "Sandboxes that wait in the warm pools.");
    buffer_print(page, "thaw_pool_ready %u\n", spares_ready());
    for (int i = 0; i < COUNTERS; i++) {
        introduce(page, counter_names[i].name, "counter", counter_names[i].help);
        buffer_print(page, "%s %llu\n", counter_names[i].name, fleet.counters[i]);
    }
    introduce(page, "thaw_http_responses_total", "counter", "Responses by their HTTP status.");
    for (int status = 0; status < STATUS_LIMIT; status++) {
        if (fleet.responses[status])
            buffer_print(page, "thaw_http_responses_total{code=\"%d\"} %llu\n", status,
                         fleet.responses[status]);
    }
    return THAW_OK;
}

/* Asking about a sandbox is no use of it, so it wakes nothing. */
int32_t report_health(struct request *request, thaw_error *error)
{
    request->reply = json_pack("{s:s}", "status", "ok");
    TRY(fleet_check_open(error));
    if (!request->target)
        return THAW_OK;
    TRY(record_find(request->target, &request->record, error));
    TRY(record_lock(request->record, error));
    int32_t status = record_check_running(request->record, error);
    record_unlock(request->record);
    return status;
}
