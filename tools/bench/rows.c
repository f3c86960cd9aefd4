/* Every row, in the order of the table. */
#include "tools/bench/bench.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

const struct row all_rows[] = {
    {"probe/cold", sample_cold, &probe_workload, 100, ROW_QUICK | ROW_COLD},
    {"probe/warm", sample_warm, &probe_workload, 100, ROW_QUICK | ROW_PHASES},
    {"probe/floor", sample_floor, &probe_workload, 100, ROW_QUICK},
    {"probe/pool", sample_pool, &probe_workload, 100, ROW_QUICK},
    {"probe/reset", sample_reset, &probe_workload, 100, ROW_QUICK},
    {"probe/fork", sample_fork, &probe_workload, 50, ROW_QUICK},
    {"probe/warm-4g", sample_warm_4g, &probe_workload, 50, ROW_QUICK},
    {"probe/warm-large", sample_warm_large, &probe_workload, 50},
    {"probe/warm-deep", sample_warm_deep, &probe_workload, 50},
    {"probe/uncached", sample_uncached, &probe_workload, 20},
    {"probe/idle", sample_idle, &probe_workload, 1, ROW_QUICK | ROW_LONG},
    {"probe/burst", sample_burst, &probe_workload, 1, ROW_LONG},
    {"probe/clones", sample_clones, &probe_workload, 1, ROW_LONG},

    {"true/cold", sample_cold, &true_workload, 5, ROW_QUICK | ROW_COLD | ROW_PHASES},
    {"true/warm", sample_warm, &true_workload, 20, ROW_QUICK | ROW_PHASES},
    {"true/pool", sample_pool, &true_workload, 10, ROW_QUICK},
    {"true/reset", sample_reset, &true_workload, 10, ROW_QUICK},
    {"true/fork", sample_fork, &true_workload, 10, ROW_QUICK},
    {"true/warm-large", sample_warm_large, &true_workload, 10},
    {"true/warm-deep", sample_warm_deep, &true_workload, 10},
    {"true/uncached", sample_uncached, &true_workload, 5},
    {"true/burst", sample_burst, &true_workload, 1, ROW_LONG},
    {"true/clones", sample_clones, &true_workload, 1, ROW_LONG},

    {"python/cold", sample_cold, &python_workload, 3, ROW_QUICK | ROW_COLD},
    {"python/warm", sample_warm, &python_workload, 10, ROW_QUICK},
    {"python/pool", sample_pool, &python_workload, 5},
    {"python/reset", sample_reset, &python_workload, 5},
    {"python/fork", sample_fork, &python_workload, 5},

    {"numpy/cold", sample_cold, &numpy_workload, 3, ROW_QUICK | ROW_COLD},
    {"numpy/warm", sample_warm, &numpy_workload, 10, ROW_QUICK},
    {"numpy/pool", sample_pool, &numpy_workload, 5},
    {"numpy/reset", sample_reset, &numpy_workload, 5},
    {"numpy/fork", sample_fork, &numpy_workload, 5},
    {"numpy/idle", sample_idle, &numpy_workload, 1, ROW_QUICK | ROW_LONG},

    {"turns/booted", sample_turns_booted, NULL, 1, ROW_LONG | ROW_COLD},
    {"turns/resumed", sample_turns_resumed, NULL, 3, ROW_LONG},
    {"turns/live", sample_turns_live, NULL, 3, ROW_LONG},
    {0},
};
