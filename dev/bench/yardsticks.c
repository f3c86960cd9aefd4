/* What thaw is measured against. A helper in the support folder takes each sample. */
#include <inttypes.h>
#include <stdlib.h>

#include "dev/bench/bench.h"

const char *const peer_names[PEER_COUNT] = {
    [FIRECRACKER] = "firecracker", [QEMU] = "qemu", [RUNSC] = "runsc", [CRUN] = "crun"};

struct figures {
    double ms;
    double private_kib;
};

/* argv[0] is the helper's name. */
static int32_t call_helper(struct bench *bench, const char **argv, struct figures *figures,
                           thaw_error *error)
{
    char path[PATH_MAX];
    AUTO_BUFFER struct buffer output = {0};
    snprintf(path, sizeof path, "%s/bench/%s", bench->support, argv[0]);
    argv[0] = path;
    int32_t status = capture_program(argv, &output, error);
    argv[0] = NULL;
    char *rest;
    figures->ms = strtod(buffer_text(&output), &rest);
    figures->private_kib = strtod(rest, NULL);
    return status;
}

int32_t sample_floor(struct bench *bench, const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    char pages[NUMBER_SIZE];
    struct figures figures;
    TRY(warm_options(bench, row->workload, 0, &options, error));
    snprintf(pages, sizeof pages, "%u", bench->pages);
    const char *argv[] = {"floor", thaw_store_path(bench->store), options.from, pages, NULL};
    TRY(call_helper(bench, argv, &figures, error));
    record(bench, row, NULL, "ms", figures.ms);
    return THAW_OK;
}

int32_t sample_peer(struct bench *bench, const struct row *row, thaw_error *error)
{
    char workload[NUMBER_SIZE], bytes[NUMBER_SIZE];
    struct figures figures;
    snprintf(workload, sizeof workload, "%td", row->workload - workloads);
    snprintf(bytes, sizeof bytes, "%" PRIu64, bench->transfer_bytes);
    const char *start = row->flags & ROW_COLD ? "cold" : "warm";
    const char *argv[] = {"peer",
                          peer_names[row->peer],
                          bench->peers[row->peer],
                          bench->support,
                          bench->folder,
                          start,
                          workload,
                          bytes,
                          NULL};
    TRY(call_helper(bench, argv, &figures, error));
    if (row->workload->script)
        record_rate(bench, row, figures.ms);
    else
        record(bench, row, NULL, "ms", figures.ms);
    if (row->flags & ROW_PHASES)
        record(bench, row, "private", "KiB", figures.private_kib);
    return THAW_OK;
}
