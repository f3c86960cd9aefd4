/* What thaw is measured against. A helper in the support folder takes each sample. */
#include <inttypes.h>
#include <stdlib.h>

#include "dev/bench/bench.h"

const char *const peer_names[PEER_COUNT] = {
    [FIRECRACKER] = "firecracker", [QEMU] = "qemu", [RUNSC] = "runsc", [CRUN] = "crun",
    [VIRTIOFSD] = "virtiofsd",
};

enum {
    MILLISECONDS,
    PRIVATE_KIB,
    EXITS,
    FAULTS,
    START_FIGURES
};

/* argv[0] is the helper's name. */
static int32_t call_helper(struct bench *bench, const char **argv, double *figures, size_t count,
                           thaw_error *error)
{
    char path[PATH_MAX];
    AUTO_BUFFER struct buffer output = {0};
    snprintf(path, sizeof path, "%s/bench/%s", bench->support, argv[0]);
    argv[0] = path;
    int32_t status = capture_program(argv, &output, error);
    argv[0] = NULL;
    char *rest = (char *)buffer_text(&output);
    for (size_t i = 0; i < count; i++)
        figures[i] = strtod(rest, &rest);
    return status;
}

int32_t sample_floor(struct bench *bench, const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    char pages[NUMBER_SIZE];
    double ms;
    TRY(warm_options(bench, row->workload, 0, &options, error));
    snprintf(pages, sizeof pages, "%u", bench->pages);
    const char *argv[] = {"floor", thaw_store_path(bench->store), options.from, pages, NULL};
    TRY(call_helper(bench, argv, &ms, 1, error));
    record(bench, row, NULL, "ms", ms);
    return THAW_OK;
}

int32_t ask_peer(struct bench *bench, const struct row *row, enum peer peer, double *figures,
                 size_t count, thaw_error *error)
{
    char workload[NUMBER_SIZE], bytes[NUMBER_SIZE];
    snprintf(workload, sizeof workload, "%td", row->workload - workloads);
    snprintf(bytes, sizeof bytes, "%" PRIu64, bench->transfer_bytes);
    const char *start = row->flags & ROW_COLD ? "cold" : "warm";
    const char *argv[] = {"peer",
                          peer_names[peer],
                          bench->peers[peer],
                          bench->support,
                          bench->folder,
                          start,
                          workload,
                          bytes,
                          NULL};
    return call_helper(bench, argv, figures, count, error);
}

int32_t sample_peer(struct bench *bench, const struct row *row, thaw_error *error)
{
    double figures[START_FIGURES];
    TRY(ask_peer(bench, row, row->peer, figures, COUNT_OF(figures), error));
    if (row->workload->script)
        record_rate(bench, row, figures[MILLISECONDS]);
    else
        record_time(bench, row, figures[MILLISECONDS], NEW_MONITOR,
                    (struct counts){figures[EXITS], figures[FAULTS]});
    if (row->flags & ROW_PHASES)
        record(bench, row, "private", "KiB", figures[PRIVATE_KIB]);
    return THAW_OK;
}
