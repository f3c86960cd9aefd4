/* Whatever the guest reports must become one line of printable JSON that is marked as its own. */
#include <jansson.h>
#include <string.h>

#include "base/util.h"
#include "lib/audit/log.h"
#include "tests/support/fuzz.h"

static void check_line(const thaw_audit_event *event)
{
    for (const char *c = event->json; *c; c++) {
        if (*c < ' ' || *c > '~')
            abort();
    }
    json_t *parsed = json_loads(event->json, JSON_REJECT_DUPLICATES, NULL);
    if (!parsed || event->source != THAW_SOURCE_GUEST ||
        strcmp(json_string_value(json_object_get(parsed, "source")), "guest") != 0)
        abort();
    json_decref(parsed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct audit_event_storage storage;
    struct audit_log log = {.id = "0", .stream.limit = GIB};
    struct guest_frame rest = {0, (uint32_t)size, data}, report;
    thaw_audit_event event;
    while (guest_split(&rest, &report) && audit_log_add_report(&log, &report)) {
        if (!audit_log_take(&log, &storage, &event))
            abort();
        check_line(&event);
    }

    char *line = strndup((const char *)data, size);
    if (audit_log_add_gateway_line(&log, line) && !audit_log_take(&log, &storage, &event))
        abort();
    free(line);
    buffer_free(&log.stream.lines);
    return 0;
}
