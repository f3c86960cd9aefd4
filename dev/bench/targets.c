/* The project's targets. A ratio is only ever taken of rows that ran side by side. */
#include "dev/bench/bench.h"

enum bound {
    AT_MOST,
    AT_LEAST,
    NO_BOUND /* a ratio that is shown, and not judged */
};

struct target {
    const char *row;
    const char *divisor; /* NULL for the row's own figure */
    enum bound bound;
    double limit;
    const char *figure;   /* p50 unless it is named */
    const char *baseline; /* taken off both first */
};

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const struct target targets[] = {
    {"probe/warm", "probe/floor", AT_MOST, 2.5},
    {"probe/warm", NULL, AT_MOST, 5},
    {"probe/warm", NULL, AT_MOST, 30, "p99"},
    {"probe/pool", "probe/floor", AT_MOST, 0.5},
    {"probe/reset", "probe/floor", AT_MOST, 0.5},
    {"probe/warm-4g", "probe/warm", AT_MOST, 2},
    {"probe/warm-large", "probe/warm", NO_BOUND},
    {"probe/warm-deep", "probe/warm", NO_BOUND},
    {"probe/clones:last", "probe/clones:first", AT_MOST, 1.5},
    {"probe/idle", NULL, AT_MOST, 512},

    {"true/firecracker-warm", "true/warm", AT_LEAST, 2.5},
    {"true/qemu-warm", "true/warm", AT_LEAST, 8},
    {"true/firecracker-cold", "true/cold", AT_LEAST, 1.25},
    {"true/qemu-cold", "true/cold", AT_LEAST, 3},
    {"true/warm-large", "true/warm", NO_BOUND},
    {"true/warm-deep", "true/warm", AT_MOST, 1.2},
    {"true/uncached", "true/warm", AT_MOST, 1.5},
    {"true/fork", "true/warm", AT_MOST, 1.5},
    {"true/clones:last", "true/clones:first", NO_BOUND},
    {"python/firecracker-warm", "python/warm", AT_LEAST, 1.3},
    {"python/warm", "python/third-time", AT_MOST, 1.25},
    {"python/idle", NULL, AT_MOST, 8192},
    {"numpy/firecracker-warm", "numpy/warm", AT_LEAST, 2},
    {"numpy/cold", "numpy/warm", AT_LEAST, 20},
    {"numpy/idle", NULL, AT_MOST, 4096},

    {"dicts/warm", "dicts/third-time", AT_MOST, 1.5},
    {"dicts/first-clone", "dicts/warm", NO_BOUND},
    {"dicts/firecracker-warm", "dicts/warm", NO_BOUND},
    {"fill/warm", "fill/booted", AT_MOST, 1.2},
    {"fill/firecracker-warm", "fill/warm", NO_BOUND},
    {"pandas/warm", "pandas/booted", NO_BOUND},
    {"pandas/warm", "pandas/warmed", NO_BOUND},
    {"pandas/firecracker-warm", "pandas/warm", NO_BOUND},
    {"pytest/warm", "pytest/booted", NO_BOUND},
    {"pytest/firecracker-warm", "pytest/warm", NO_BOUND},
    {"pip/warm", "pip/booted", NO_BOUND},
    {"pip/firecracker-warm", "pip/warm", NO_BOUND},
    {"git/warm", "git/warmed", NO_BOUND},
    {"exec/suspended", "exec/started", AT_LEAST, 3},
    {"turns/booted", "turns/resumed", AT_LEAST, 10, .baseline = "turns/live"},
    {"turns/unlearned", "turns/resumed", NO_BOUND},
    {"turns/firecracker", "turns/resumed", NO_BOUND},

    {"vsock/in", "vsock/firecracker-in", AT_LEAST, 1},
    {"vsock/out", "vsock/firecracker-out", AT_LEAST, 1},
    {"disk/write", "disk/firecracker-write", AT_LEAST, 1},
    {"disk/read", "disk/firecracker-read", AT_LEAST, 1},
    {"net/tap-in", "net/firecracker-in", AT_LEAST, 1},
    {"net/tap-out", "net/firecracker-out", AT_LEAST, 1},
    {"net/gateway-in", "net/tap-in", AT_LEAST, 0.5},
    {"net/gateway-out", "net/tap-out", AT_LEAST, 0.5},

    {"folder/share", "folder/disk", AT_MOST, 2},
    {"folder/overlay", "folder/disk", AT_MOST, 2},
    {"folder/qemu", "folder/share", AT_LEAST, 1},
    {"folder/qemu-cached", "folder/share", NO_BOUND},
    {"folder/qemu:first", "folder/share:first", NO_BOUND},
    {"folder/share:write", "folder/qemu:write", NO_BOUND},
    {"folder/share:read", "folder/qemu:read", NO_BOUND},
    {"folder/share:edit", NULL, AT_MOST, 1000, "max"},
    {"folder/overlay:edit", NULL, AT_MOST, 1000, "max"},
};

static json_t *name_of(const struct target *target, const char *figure)
{
    if (!target->divisor)
        return json_sprintf("%s, %s", target->row, figure);
    if (!target->baseline)
        return json_sprintf("%s over %s", target->row, target->divisor);
    return json_sprintf("%s over %s, less %s", target->row, target->divisor, target->baseline);
}

/* NULL unless all of its rows ran. */
static json_t *judge(struct bench *bench, const struct target *target)
{
    const char *figure = target->figure ? target->figure : "p50";
    const json_t *row = find_series(bench, target->row);
    const json_t *divisor = target->divisor ? find_series(bench, target->divisor) : NULL;
    const json_t *baseline = target->baseline ? find_series(bench, target->baseline) : NULL;
    if (!row || (target->divisor && !divisor) || (target->baseline && !baseline))
        return NULL;

    double base = series_figure(baseline, figure);
    double value = series_figure(row, figure) - base;
    if (divisor)
        value /= series_figure(divisor, figure) - base;
    json_t *verdict =
        json_pack("{s:o, s:f, s:s, s:s}", "name", name_of(target, figure), "value", value, "unit",
                  divisor ? "x" : series_text(row, "unit"), "where", series_text(row, "where"));
    if (verdict && target->bound != NO_BOUND) {
        bool is_cap = target->bound == AT_MOST;
        json_object_set_new(verdict, is_cap ? "at_most" : "at_least", json_real(target->limit));
        json_object_set_new(verdict, "met",
                            json_boolean(is_cap ? value <= target->limit : value >= target->limit));
    }
    return verdict;
}

json_t *judge_targets(struct bench *bench)
{
    json_t *verdicts = json_array();
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        json_array_append_new(verdicts, judge(bench, &targets[i]));
    return verdicts;
}
