/* A sandbox's metrics. A sample is taken when a client asks, so an unwatched guest pays nothing. */
#include "tools/server/request.h"

#define SAMPLES_MAX 720
#define PERCENT 100.0
/* The CPU's ticks, the memory's lines, and the root's block size, blocks and free blocks. */
#define QUESTION                                                                                   \
    "read -r cpu </proc/stat; echo \"$cpu\"; cat /proc/meminfo; stat -fc 'disk %S %b %f' /"

enum tick {
    TICKS_IDLE = 3,
    TICKS_WAITING = 4,
    TICK_KINDS = 8,
};

/* Reads up to `count` numbers after `key`. The guest may say anything, so they are kept small. */
static void read_numbers(const char *text, const char *key, json_int_t *numbers, size_t count)
{
    char *rest = strstr(text, key);
    rest = rest ? rest + strlen(key) : NULL;
    for (size_t i = 0; i < count; i++)
        numbers[i] = rest ? (json_int_t)(strtoull(rest, &rest, DECIMAL) & INT32_MAX) : 0;
}

static json_int_t memory_bytes(const char *text, const char *key)
{
    json_int_t kib;
    read_numbers(text, key, &kib, 1);
    return kib * (json_int_t)KIB;
}

/* Since the last sample, or else since the boot. */
static void add_cpu(json_t *sample, const char *text, const json_t *last)
{
    json_int_t ticks[TICK_KINDS], all = 0;
    read_numbers(text, "cpu ", ticks, TICK_KINDS);
    for (size_t i = 0; i < TICK_KINDS; i++)
        all += ticks[i];
    json_int_t busy = all - ticks[TICKS_IDLE] - ticks[TICKS_WAITING];
    double passed = (double)(all - number_of(last, "ticks", 0));
    double share = passed > 0 ? (double)(busy - number_of(last, "busyTicks", 0)) / passed : 0;
    json_object_update_new(sample, json_pack("{s:f, s:I, s:I}", "cpuUsedPct",
                                             PERCENT * MIN(MAX(share, 0), 1), "ticks", all,
                                             "busyTicks", busy));
}

static int32_t take_sample(struct request *request, json_int_t now, thaw_error *error)
{
    struct record *record = request->record;
    const json_t *last = json_array_get(record->samples, json_array_size(record->samples) - 1);
    AUTO_FREE char *text = NULL;
    if (number_of(last, "timestampUnix", 0) == now)
        return THAW_OK;
    TRY(record_enter(record, &request->machine, error));
    TRY(ask_guest(request->machine->sandbox, (const char *[]){"/bin/sh", "-c", QUESTION, NULL},
                  &text, error));
    json_int_t disk[3], total = memory_bytes(text, "MemTotal:");
    read_numbers(text, "disk ", disk, COUNT_OF(disk));
    json_t *sample = json_pack(
        "{s:o, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "timestamp", json_time(now * MS_PER_SECOND),
        "timestampUnix", now, "cpuCount", record->profile.cpus, "memTotal", total, "memUsed",
        total - memory_bytes(text, "MemAvailable:"), "memCache", memory_bytes(text, "\nCached:"),
        "diskTotal", disk[0] * disk[1], "diskUsed", disk[0] * (disk[1] - disk[2]));
    add_cpu(sample, text, last);
    record->samples = record->samples ?: allocated(json_array());
    json_array_append_new(record->samples, sample);
    if (json_array_size(record->samples) > SAMPLES_MAX)
        json_array_remove(record->samples, 0);
    return THAW_OK;
}

int32_t report_usage(struct request *request, thaw_error *error)
{
    const char *end_text = request_query(request, "end");
    json_int_t now = wall_ms() / MS_PER_SECOND;
    json_int_t start = strtoll(request_query(request, "start") ?: "0", NULL, DECIMAL);
    json_int_t end = end_text ? strtoll(end_text, NULL, DECIMAL) : now;
    if (!request->record->profile.is_paused)
        TRY(take_sample(request, now, error));
    size_t index;
    json_t *sample;
    request->reply = json_array();
    json_array_foreach (request->record->samples, index, sample) {
        json_int_t time = number_of(sample, "timestampUnix", 0);
        if (time >= start && time <= end)
            json_array_append(request->reply, sample);
    }
    return THAW_OK;
}
