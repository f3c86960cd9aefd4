/* Throughput, each sample in a newly restored sandbox. */
#include "dev/bench/bench.h"

void record_rate(struct bench *bench, const struct row *row, double ms)
{
    record(bench, row, NULL, "MiB/s", (double)bench->transfer_bytes / MIB / ms * MS_PER_SECOND);
}

static int32_t transfer(struct bench *bench, const struct row *row,
                        const thaw_network_options *network, thaw_error *error)
{
    AUTO_DESTROY thaw_sandbox *sandbox = NULL;
    thaw_sandbox_options options = {.size = sizeof options, .network = network};
    double ms = 0;
    TRY(thaw_sandbox_create(bench->store, &options, &sandbox, error));
    TRY(time_transfer(row->workload, sandbox, bench->transfer_bytes, &ms, error));
    record_rate(bench, row, ms);
    return THAW_OK;
}

int32_t sample_transfer(struct bench *bench, const struct row *row, thaw_error *error)
{
    thaw_network_options tap = {
        .size = sizeof tap, .tap = TAP_NAME, .address = GUEST_ADDRESS "/24"};
    return transfer(bench, row, row->workload->needs_network ? &tap : NULL, error);
}

int32_t sample_gateway(struct bench *bench, const struct row *row, thaw_error *error)
{
    thaw_network_options gateway = {.size = sizeof gateway,
                                    .allow = (const char *const[]){SERVER_ADDRESS, NULL}};
    return transfer(bench, row, &gateway, error);
}
