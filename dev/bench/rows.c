/* Every row, in the order of the table. */
#include "dev/bench/bench.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* clang-format off */
#define REAL_WORK(group, workload)                                                                 \
    {group "/warm", sample_warm, &workloads[workload], 3},                                         \
    {group "/booted", sample_booted, &workloads[workload], 3},                                     \
    {group "/firecracker-warm", sample_peer, &workloads[workload], 3, 0, FIRECRACKER},             \
    {group "/saved", sample_saved, &workloads[workload], 1, ROW_LONG}
/* clang-format on */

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
    {"probe/uncached", sample_uncached, &probe_workload, 20, ROW_EVICTS},
    {"probe/idle", sample_idle, &probe_workload, 1, ROW_QUICK | ROW_LONG},
    {"probe/burst", sample_burst, &probe_workload, 1, ROW_LONG},
    {"probe/clones", sample_clones, &probe_workload, 1, ROW_LONG},

    {"true/cold", sample_cold, &workloads[ASK_TRUE], 5, ROW_QUICK | ROW_COLD | ROW_PHASES},
    {"true/warm", sample_warm, &workloads[ASK_TRUE], 20, ROW_QUICK | ROW_PHASES},
    {"true/pool", sample_pool, &workloads[ASK_TRUE], 10, ROW_QUICK},
    {"true/reset", sample_reset, &workloads[ASK_TRUE], 10, ROW_QUICK},
    {"true/fork", sample_fork, &workloads[ASK_TRUE], 10, ROW_QUICK},
    {"true/warm-large", sample_warm_large, &workloads[ASK_TRUE], 10},
    {"true/warm-deep", sample_warm_deep, &workloads[ASK_TRUE], 10},
    {"true/uncached", sample_uncached, &workloads[ASK_TRUE], 5, ROW_EVICTS},
    {"true/firecracker-cold", sample_peer, &workloads[ASK_TRUE], 5, ROW_QUICK | ROW_COLD,
     FIRECRACKER},
    {"true/firecracker-warm", sample_peer, &workloads[ASK_TRUE], 20, ROW_QUICK, FIRECRACKER},
    {"true/qemu-cold", sample_peer, &workloads[ASK_TRUE], 5, ROW_QUICK | ROW_COLD, QEMU},
    {"true/qemu-warm", sample_peer, &workloads[ASK_TRUE], 5, ROW_QUICK, QEMU},
    {"true/runsc", sample_peer, &workloads[ASK_TRUE], 3, 0, RUNSC},
    {"true/crun", sample_peer, &workloads[ASK_TRUE], 3, 0, CRUN},
    {"true/burst", sample_burst, &workloads[ASK_TRUE], 1, ROW_LONG},
    {"true/clones", sample_clones, &workloads[ASK_TRUE], 1, ROW_LONG},

    {"python/cold", sample_cold, &workloads[ASK_PYTHON], 3, ROW_QUICK | ROW_COLD},
    {"python/warm", sample_warm, &workloads[ASK_PYTHON], 10, ROW_QUICK},
    {"python/pool", sample_pool, &workloads[ASK_PYTHON], 5},
    {"python/reset", sample_reset, &workloads[ASK_PYTHON], 5},
    {"python/fork", sample_fork, &workloads[ASK_PYTHON], 5},
    {"python/third-time", sample_third_time, &workloads[ASK_PYTHON], 5},
    {"python/firecracker-warm", sample_peer, &workloads[ASK_PYTHON], 5, 0, FIRECRACKER},
    {"python/runsc", sample_peer, &workloads[ASK_PYTHON], 3, 0, RUNSC},
    {"python/crun", sample_peer, &workloads[ASK_PYTHON], 3, 0, CRUN},
    {"python/idle", sample_idle, &workloads[ASK_PYTHON], 1, ROW_LONG},
    {"python/saved", sample_saved, &workloads[ASK_PYTHON], 1, ROW_LONG},

    {"numpy/cold", sample_cold, &workloads[ASK_NUMPY], 3, ROW_QUICK | ROW_COLD},
    {"numpy/warm", sample_warm, &workloads[ASK_NUMPY], 10, ROW_QUICK},
    {"numpy/pool", sample_pool, &workloads[ASK_NUMPY], 5},
    {"numpy/reset", sample_reset, &workloads[ASK_NUMPY], 5},
    {"numpy/fork", sample_fork, &workloads[ASK_NUMPY], 5},
    {"numpy/firecracker-warm", sample_peer, &workloads[ASK_NUMPY], 5, ROW_PHASES, FIRECRACKER},
    {"numpy/idle", sample_idle, &workloads[ASK_NUMPY], 1, ROW_QUICK | ROW_LONG},

    REAL_WORK("dicts", ASK_DICTS),
    {"dicts/first-clone", sample_first_clone, &workloads[ASK_DICTS], 3},
    {"dicts/third-time", sample_third_time, &workloads[ASK_DICTS], 3},
    REAL_WORK("fill", ASK_FILL),
    REAL_WORK("pandas", ASK_PANDAS),
    {"pandas/warmed", sample_warmed, &workloads[ASK_PANDAS], 3},
    REAL_WORK("pytest", ASK_PYTEST),
    REAL_WORK("pip", ASK_PIP),
    {"git/warm", sample_warm, &workloads[ASK_GIT], 3},
    {"git/warmed", sample_warmed, &workloads[ASK_GIT], 3},

    {"exec/suspended", sample_exec_suspended, &workloads[ASK_TRUE], 10},
    {"exec/started", sample_exec_started, &workloads[ASK_TRUE], 10},

    {"turns/booted", sample_turns_booted, NULL, 1, ROW_LONG | ROW_COLD},
    {"turns/resumed", sample_turns_resumed, NULL, 3, ROW_LONG},
    {"turns/unlearned", sample_turns_unlearned, NULL, 3, ROW_LONG},
    {"turns/firecracker", sample_peer, &workloads[ASK_TURNS], 3, ROW_LONG, FIRECRACKER},
    {"turns/live", sample_turns_live, NULL, 3, ROW_LONG},

    {"vsock/in", sample_transfer, &workloads[VSOCK_IN], 3},
    {"vsock/firecracker-in", sample_peer, &workloads[VSOCK_IN], 3, 0, FIRECRACKER},
    {"vsock/out", sample_transfer, &workloads[VSOCK_OUT], 3},
    {"vsock/firecracker-out", sample_peer, &workloads[VSOCK_OUT], 3, 0, FIRECRACKER},

    {"disk/write", sample_transfer, &workloads[DISK_WRITE], 3},
    {"disk/firecracker-write", sample_peer, &workloads[DISK_WRITE], 3, 0, FIRECRACKER},
    {"disk/read", sample_transfer, &workloads[DISK_READ], 3},
    {"disk/firecracker-read", sample_peer, &workloads[DISK_READ], 3, 0, FIRECRACKER},

    {"folder/share", sample_share, &workloads[PROJECT_FOLDER], 3},
    {"folder/overlay", sample_overlay, &workloads[PROJECT_FOLDER], 3},
    {"folder/disk", sample_own_disk, &workloads[PROJECT_FOLDER], 3},
    {"folder/qemu", sample_virtiofsd, &workloads[PROJECT_FOLDER], 3, ROW_COLD, VIRTIOFSD},
    {"folder/qemu-cached", sample_virtiofsd_cached, &workloads[PROJECT_FOLDER], 3, ROW_COLD,
     VIRTIOFSD},

    {"net/gateway-in", sample_gateway, &workloads[NETWORK_IN], 3},
    {"net/tap-in", sample_transfer, &workloads[NETWORK_IN], 3},
    {"net/firecracker-in", sample_peer, &workloads[NETWORK_IN], 3, 0, FIRECRACKER},
    {"net/gateway-out", sample_gateway, &workloads[NETWORK_OUT], 3},
    {"net/tap-out", sample_transfer, &workloads[NETWORK_OUT], 3},
    {"net/firecracker-out", sample_peer, &workloads[NETWORK_OUT], 3, 0, FIRECRACKER},
    {0},
};
