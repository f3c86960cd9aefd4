/* What thaw is measured against. A helper in the support folder takes each sample. */
#include <inttypes.h>
#include <stdlib.h>

#include "dev/bench/bench.h"

#define NUMBER_MAX sizeof "18446744073709551615"

const char *const peer_names[PEER_COUNT] = {
    [FIRECRACKER] = "firecracker", [QEMU] = "qemu", [RUNSC] = "runsc", [CRUN] = "crun"};

struct figures {
    double ms;
    double private_kib;
};

/* argv[0] is the helper's name. */
static int32_t call_helper(const char **argv, struct figures *figures, thaw_error *error)
{
    char path[PATH_MAX];
    char *output = NULL;
    snprintf(path, sizeof path, "%s/bench/%s", bench.support, argv[0]);
    argv[0] = path;
    int32_t status = capture_program(argv, &output, error);
    argv[0] = NULL;
    char *rest = output;
    figures->ms = rest ? strtod(rest, &rest) : 0;
    figures->private_kib = rest ? strtod(rest, NULL) : 0;
    free(output);
    return status;
}

int32_t sample_floor(const struct row *row, thaw_error *error)
{
    thaw_sandbox_options options;
    char pages[NUMBER_MAX];
    struct figures figures;
    CLI_TRY(warm_options(row->workload, 0, &options, error));
    snprintf(pages, sizeof pages, "%u", bench.pages);
    const char *argv[] = {"floor", thaw_store_path(bench.store), options.from, pages, NULL};
    CLI_TRY(call_helper(argv, &figures, error));
    record(row, NULL, "ms", figures.ms);
    return THAW_OK;
}

int32_t sample_peer(const struct row *row, thaw_error *error)
{
    char workload[NUMBER_MAX], bytes[NUMBER_MAX];
    struct figures figures;
    snprintf(workload, sizeof workload, "%td", row->workload - workloads);
    snprintf(bytes, sizeof bytes, "%" PRIu64, bench.transfer_bytes);
    const char *start = row->flags & ROW_COLD ? "cold" : "warm";
    const char *argv[] = {"peer",
                          peer_names[row->peer],
                          bench.peers[row->peer],
                          bench.support,
                          bench.folder,
                          start,
                          workload,
                          bytes,
                          NULL};
    CLI_TRY(call_helper(argv, &figures, error));
    if (row->workload->script)
        record_rate(row, figures.ms);
    else
        record(row, NULL, "ms", figures.ms);
    if (row->flags & ROW_PHASES)
        record(row, "private", "KiB", figures.private_kib);
    return THAW_OK;
}
