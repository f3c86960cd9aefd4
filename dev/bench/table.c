/* The results as text. */
#include <math.h>
#include <string.h>

#include "dev/bench/bench.h"
#include "tools/common/text.h"

enum {
    NAME_COLUMNS = 26,
    TARGET_COLUMNS = 52,
    FIGURE_COLUMNS = 9
};

static const char *const figures[] = {"p50", "p90", "p99", "max"};
/* Parts whose medians stand beside their row. */
static const char *const counts[] = {"exits", "faults"};

int decimals_for(double value)
{
    return (fabs(value) < 10) + (fabs(value) < 100);
}

static void print_figure(double value)
{
    printf("%*.*f", FIGURE_COLUMNS, decimals_for(value), value);
}

static bool is_count(const json_t *series)
{
    return strcmp(series_text(series, "unit"), "count") == 0;
}

static void print_counts(struct bench *bench, const char *row)
{
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        path_t name;
        const json_t *series = find_series(bench, path_format(name, "%s:%s", row, counts[i]));
        if (series)
            printf("%*.0f", FIGURE_COLUMNS, series_figure(series, "p50"));
        else
            printf("%*s", FIGURE_COLUMNS, "");
    }
}

static void print_series(struct bench *bench, const json_t *series)
{
    const char *name = series_text(series, "name");
    const char *part = strchr(name, ':');
    if (part)
        printf("  %-*s", NAME_COLUMNS - 2, part + 1);
    else
        printf("%-*s", NAME_COLUMNS, name);
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        print_figure(series_figure(series, figures[i]));
    printf("  %-6s%5zu", series_text(series, "unit"),
           json_array_size(json_object_get(series, "samples")));
    print_counts(bench, name);
    printf("  %-14s%s\n", series_text(series, "where"), series_text(series, "clock"));
}

static void print_target(const json_t *target)
{
    printf("%-*s", TARGET_COLUMNS, series_text(target, "name"));
    print_figure(series_figure(target, "value"));
    const json_t *met = json_object_get(target, "met");
    bool is_cap = json_object_get(target, "at_most") != NULL;
    if (met)
        printf(" %-4s %-7s at %s %g\n", series_text(target, "unit"),
               json_is_true(met) ? "met:" : "MISSED:", is_cap ? "most" : "least",
               series_figure(target, is_cap ? "at_most" : "at_least"));
    else
        printf(" %s\n", series_text(target, "unit"));
}

static void print_absence(const json_t *absence)
{
    printf("%-*s", NAME_COLUMNS, series_text(absence, "name"));
    print_safely(stdout, series_text(absence, "reason"));
    putchar('\n');
}

static void print_host(const json_t *host)
{
    printf("%s: %g x %s, %s, Linux %s, load %.2f; jail:", series_text(host, "where"),
           series_figure(host, "cpus"), series_text(host, "cpu"),
           size_text((uint64_t)series_figure(host, "memory_bytes")).text,
           series_text(host, "kernel"), series_figure(host, "load"));
    const json_t *jail = json_object_get(host, "jail");
    for (size_t i = 0; i < json_array_size(jail); i++)
        printf(" %s", json_string_value(json_array_get(jail, i)));
    putchar('\n');
}

static void print_list(struct bench *bench, const char *key, const char *heading,
                       void (*print)(const json_t *item))
{
    const json_t *list = json_object_get(bench->cli->result, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (i == 0)
            printf("\n%s\n", heading);
        print(json_array_get(list, i));
    }
}

void print_table(struct bench *bench)
{
    printf("%-*s", NAME_COLUMNS, "row");
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        printf("%*s", FIGURE_COLUMNS, figures[i]);
    printf("  unit      n");
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        printf("%*s", FIGURE_COLUMNS, counts[i]);
    puts("  where         clock");
    size_t index;
    const json_t *series;
    json_array_foreach (json_object_get(bench->cli->result, "rows"), index, series) {
        if (!is_count(series))
            print_series(bench, series);
    }
    print_list(bench, "targets", "Ratios and targets", print_target);
    print_list(bench, "absent", "Not measured", print_absence);
    print_list(bench, "hosts", "Hosts", print_host);
}
