/* Cold against warm, as bars on a logarithmic scale. */
#include <math.h>
#include <string.h>

#include "dev/bench/bench.h"

enum {
    WIDTH = 760,
    MARGIN = 16,
    PLOT_LEFT = 200,
    PLOT_WIDTH = 480,
    PLOT_TOP = 64,
    LINE = 20, /* from one bar or line of text to the next */
    BAR_HEIGHT = 14,
    BASELINE = 11, /* of the text beside a bar, below the bar's top */
    GAP = 6,
    BARS_MAX = 64,
};

#define COLD_COLOUR "#4477aa"
#define WARM_COLOUR "#ee7733"
#define PEER_OPACITY 0.45

struct bar {
    const struct row *row;
    const json_t *series;
    bool leads_group;
    int top;
};

struct chart {
    struct bar bars[BARS_MAX];
    size_t count;
    int bottom;
    int first_power, last_power; /* of ten milliseconds, at the ends of the axis */
};

static bool is_drawn(const struct row *row)
{
    const char *way = strchr(row->name, '/') + 1;
    const char *last_word = strrchr(way, '-') ? strrchr(way, '-') + 1 : way;
    return !strcmp(last_word, "cold") || !strcmp(last_word, "warm") ||
           row->sample == sample_turns_booted || row->sample == sample_turns_resumed;
}

static void lay_out(struct bench *bench, struct chart *chart)
{
    double least = INFINITY, most = 0;
    const struct row *previous = NULL;
    chart->bottom = PLOT_TOP;
    for (const struct row *row = all_rows; row->name && chart->count < BARS_MAX; row++) {
        const json_t *series = find_series(bench, row->name);
        if (!series || !is_drawn(row))
            continue;
        bool leads_group = !previous || previous->workload != row->workload;
        chart->bottom += leads_group ? LINE + GAP : 0;
        chart->bars[chart->count++] = (struct bar){row, series, leads_group, chart->bottom};
        chart->bottom += LINE;
        least = fmin(least, series_figure(series, "p50"));
        most = fmax(most, series_figure(series, "p50"));
        previous = row;
    }
    chart->first_power = previous ? (int)floor(log10(least / 2)) : 0;
    chart->last_power = previous ? (int)ceil(log10(most)) : 1;
}

static double place_of(const struct chart *chart, double ms)
{
    return PLOT_LEFT +
           PLOT_WIDTH * (log10(ms) - chart->first_power) / (chart->last_power - chart->first_power);
}

static void draw_axis(FILE *file, const struct chart *chart)
{
    for (int power = chart->first_power; power <= chart->last_power; power++) {
        double ms = pow(10, power), x = place_of(chart, ms);
        fprintf(file, "<path d='M%.1f %dV%d' stroke='#ddd'/>\n", x, PLOT_TOP, chart->bottom);
        fprintf(file, "<text x='%.1f' y='%d' text-anchor='middle' fill='#666'>%g %s</text>\n", x,
                chart->bottom + MARGIN, ms < MS_PER_SECOND ? ms : ms / MS_PER_SECOND,
                ms < MS_PER_SECOND ? "ms" : "s");
    }
}

static void draw_bar(FILE *file, const struct chart *chart, const struct bar *bar)
{
    const char *name = bar->row->name;
    int group_length = (int)strcspn(name, "/");
    int baseline = bar->top + BASELINE;
    double ms = series_figure(bar->series, "p50"), end = place_of(chart, ms);
    if (bar->leads_group)
        fprintf(file, "<text x='%d' y='%d' font-weight='bold'>%.*s (%s; clock: %s)</text>\n",
                MARGIN, baseline - LINE, group_length, name, series_text(bar->series, "where"),
                series_text(bar->series, "clock"));
    fprintf(file, "<text x='%d' y='%d' text-anchor='end'>%s%s</text>\n", PLOT_LEFT - GAP, baseline,
            bar->row->peer ? "" : "thaw-", name + group_length + 1);
    fprintf(file, "<rect x='%d' y='%d' width='%.1f' height='%d' fill='%s' opacity='%g'/>\n",
            PLOT_LEFT, bar->top, end - PLOT_LEFT, BAR_HEIGHT,
            bar->row->flags & ROW_COLD ? COLD_COLOUR : WARM_COLOUR,
            bar->row->peer ? PEER_OPACITY : 1);
    fprintf(file, "<text x='%.1f' y='%d'>%.*f ms</text>\n", end + GAP, baseline, decimals_for(ms),
            ms);
}

void draw_chart(struct bench *bench, FILE *file)
{
    struct chart chart = {0};
    lay_out(bench, &chart);
    int height = chart.bottom + 2 * MARGIN;
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, height, WIDTH, height);
    fprintf(file,
            "<text x='%d' y='%d' font-size='16' font-weight='bold'>"
            "Cold against warm: time to the guest's checked answer</text>\n"
            "<text x='%d' y='%d' fill='#666'>Medians, on a logarithmic scale. "
            "The lab is an emulated machine: compare its rows only with each other.</text>\n",
            MARGIN, 2 * MARGIN, MARGIN, 2 * MARGIN + LINE);
    draw_axis(file, &chart);
    for (size_t i = 0; i < chart.count; i++)
        draw_bar(file, &chart, &chart.bars[i]);
    fputs("</svg>\n", file);
}
