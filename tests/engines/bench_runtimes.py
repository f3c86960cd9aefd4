"""Times `podman run --rm IMAGE true` with three runtimes in turn. `make bench-engines` runs it."""

import os
import statistics
import time

from engine_kit import IMAGE, Engine, root_archive

ROUNDS = int(os.environ.get("ROUNDS", "5"))
# On Linux 6.12, this runsc takes Podman's network namespace for the host's, and refuses it.
RUNTIMES = ["crun", "runsc --runtime-flag network=none", "thaw"]


def milliseconds(podman, runtime):
    began = time.monotonic()
    podman(f"--runtime {runtime} run --rm", IMAGE, "true")
    return round((time.monotonic() - began) * 1000)


def test_each_runtime_runs_true():
    podman = Engine("podman")
    podman("import", root_archive(), IMAGE)
    times = {runtime: [] for runtime in RUNTIMES}
    for _ in range(1 + ROUNDS):
        for runtime in RUNTIMES:
            times[runtime].append(milliseconds(podman, runtime))
    for runtime, (first, *rest) in times.items():
        print(f"{runtime}: median {statistics.median(rest)} ms of {rest}, after a first of {first}")
