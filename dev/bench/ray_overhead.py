"""Times thaw.ray beside the local package, on a Ray cluster of this one machine.

Run it with `make bench-ray`. Where KVM cannot run Linux it takes the probe guest, which has no
commands, so `usage` stands in for one.
"""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import psutil

import thaw
import thaw.ray

SNAPSHOT = "bench-ray"
MIB = 1 << 20
IS_LINUX = thaw.host_info(check=False).kvm == thaw.Kvm.HARDWARE
ROUNDS = 41 if IS_LINUX else 201
CROWD = 20 if IS_LINUX else 1000
THREADS = 8

AnySandbox = thaw.Sandbox | thaw.ray.Sandbox


def one_life(start: Callable[[str], AnySandbox]) -> dict[str, float]:
    """The milliseconds of each step."""
    marks = [time.perf_counter()]
    with start(SNAPSHOT) as box:
        marks.append(time.perf_counter())
        if IS_LINUX:
            box.run(["true"], check=True)
        else:
            box.usage()
        marks.append(time.perf_counter())
    marks.append(time.perf_counter())
    steps = ["start", "command" if IS_LINUX else "call", "close"]
    return {step: 1000 * (marks[index + 1] - marks[index]) for index, step in enumerate(steps)}


def compare() -> None:
    # In turns, so that a change in the machine's load falls on both.
    rounds = [(one_life(thaw.Sandbox), one_life(thaw.ray.Sandbox)) for _ in range(ROUNDS)]
    # On a busy machine the median is mostly the wait for a CPU, which the best one leaves out.
    for kind, pick in (("median", statistics.median), ("best", min)):
        print(f"{kind} of {ROUNDS}, in ms: local, on Ray, added")
        for step in rounds[0][0]:
            local, remote = (pick([pair[side][step] for pair in rounds]) for side in (0, 1))
            print(f"{step:8} {local:8.2f} {remote:8.2f} {remote - local:8.2f}")


def processes() -> dict[str, psutil.Process]:
    found = {"caller": psutil.Process()}
    for child in psutil.Process().children(recursive=True):
        for actor in ("Coordinator", "Node"):
            if child.name().startswith(f"ray::{actor}"):
                found[actor.lower()] = child
    return found


def crowd() -> None:
    """What each process spends on one sandbox, which bounds how many a second it can serve."""
    watched = processes()

    def measure(what: str, work: Callable[[int], object]) -> None:
        before = {name: sum(process.cpu_times()[:2]) for name, process in watched.items()}
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(work, range(CROWD)))
        for name, process in watched.items():
            spent_ms = 1000 * (sum(process.cpu_times()[:2]) - before[name]) / CROWD
            print(
                f"{what}: {name} {spent_ms:.2f} ms of CPU, {process.memory_info().rss // MIB} MiB"
            )

    measure("a start and a close", lambda _: thaw.ray.Sandbox(SNAPSHOT).close())
    with thaw.ray.Sandbox(SNAPSHOT) as box:
        measure("a call", lambda _: box.check())


def main() -> None:
    probe: thaw.Options = {"kernel": thaw.support_dir() / "probe", "own_agent": True}
    with thaw.ray.Sandbox(**({} if IS_LINUX else probe)) as box:
        box.snapshot(SNAPSHOT)
    try:
        compare()
        crowd()
    finally:
        thaw.Store().remove(SNAPSHOT)


if __name__ == "__main__":
    main()
