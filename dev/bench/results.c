/* The results, kept as the JSON that --json prints. */
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "dev/bench/bench.h"
#include "tools/common/text.h"

#define FORMAT_VERSION 1
#define SERIES_NAME_MAX 128

static json_t *list(struct bench *bench, const char *key)
{
    return json_object_get(bench->cli->result, key);
}

void start_results(struct bench *bench)
{
    json_object_update_new(bench->cli->result,
                           json_pack("{s:i, s:s, s:{s:i, s:i, s:i, s:I}, s:[], s:[], s:[]}",
                                     "format", FORMAT_VERSION, "version", thaw_version(),
                                     "settings", "pages", bench->pages, "burst", bench->burst,
                                     "clones", bench->clones, "transfer_bytes",
                                     (json_int_t)bench->transfer_bytes, "hosts", "rows", "absent"));
}

double series_figure(const json_t *series, const char *key)
{
    return json_number_value(json_object_get(series, key));
}

const char *series_text(const json_t *series, const char *key)
{
    const char *text = json_string_value(json_object_get(series, key));
    return text ? text : "";
}

json_t *find_series(struct bench *bench, const char *name)
{
    size_t i;
    json_t *series;
    json_array_foreach (list(bench, "rows"), i, series) {
        if (strcmp(series_text(series, "name"), name) == 0)
            return series;
    }
    return NULL;
}

void record(struct bench *bench, const struct row *row, const char *part, const char *unit,
            double value)
{
    char name[SERIES_NAME_MAX];
    if (bench->is_warming_up)
        return;
    snprintf(name, sizeof name, "%s%s%s", row->name, part ? ":" : "", part ? part : "");
    json_t *series = find_series(bench, name);
    if (!series) {
        series = allocated(json_pack("{s:s, s:s, s:s, s:s, s:[]}", "name", name, "where",
                                     bench->where, "clock", bench->clock, "unit", unit, "samples"));
        json_array_append_new(list(bench, "rows"), series);
    }
    json_array_append_new(json_object_get(series, "samples"), json_real(value));
}

void record_time(struct bench *bench, const struct row *row, double ms, struct counts before,
                 struct counts after)
{
    record(bench, row, NULL, "ms", ms);
    if (after.exits >= 0)
        record(bench, row, "exits", "count", after.exits - before.exits);
    if (after.faults >= 0)
        record(bench, row, "faults", "count", after.faults - before.faults);
}

void record_absence(struct bench *bench, const struct row *row, const char *reason)
{
    json_array_append_new(list(bench, "absent"), json_pack("{s:s, s:o}", "name", row->name,
                                                           "reason", json_from_text(reason)));
}

void describe_host(struct bench *bench)
{
    struct utsname system = {0};
    thaw_host_info host = {.size = sizeof host};
    uname(&system);
    thaw_host_check(&host, NULL);
    json_t *jail = json_array();
    for (size_t bit = 0; jail_layer_names[bit]; bit++) {
        if (host.jail >> bit & 1)
            json_array_append_new(jail, json_string(jail_layer_names[bit]));
    }
    char *cpu = read_field("/proc/cpuinfo", "model name");
    json_array_append_new(list(bench, "hosts"),
                          json_pack("{s:s, s:s, s:o, s:i, s:I, s:o, s:f, s:o}", "where",
                                    bench->where, "clock", bench->clock, "cpu",
                                    json_from_text(cpu ? cpu : system.machine), "cpus",
                                    (int)sysconf(_SC_NPROCESSORS_ONLN), "memory_bytes",
                                    (json_int_t)(read_number("/proc/meminfo", "MemTotal") * KIB),
                                    "kernel", json_from_text(system.release), "load",
                                    read_number("/proc/loadavg", ""), "jail", jail));
    free(cpu);
}

static int compare_numbers(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* By nearest rank, so that each figure is a sample. */
static void add_percentiles(json_t *series)
{
    static const struct {
        const char *name;
        size_t percent;
    } ranks[] = {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};
    const json_t *samples = json_object_get(series, "samples");
    size_t count = json_array_size(samples);
    double *sorted = allocated(calloc(count + 1, sizeof *sorted));
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_number_value(json_array_get(samples, i));
    qsort(sorted, count, sizeof *sorted, compare_numbers);
    for (size_t i = 0; count > 0 && i < COUNT_OF(ranks); i++)
        json_object_set_new(series, ranks[i].name,
                            json_real(sorted[(count * ranks[i].percent - 1) / 100]));
    free(sorted);
}

/* Samples came in the order of the rounds, and the table has that of the rows. */
void finish_results(struct bench *bench, const struct row *rows)
{
    json_t *ordered = json_array();
    for (const struct row *row = rows; row->name; row++) {
        size_t i;
        json_t *series;
        json_array_foreach (list(bench, "rows"), i, series) {
            const char *name = series_text(series, "name");
            size_t length = strcspn(name, ":");
            if (length == strlen(row->name) && strncmp(name, row->name, length) == 0) {
                add_percentiles(series);
                json_array_append(ordered, series);
            }
        }
    }
    json_object_set_new(bench->cli->result, "rows", ordered);
}
