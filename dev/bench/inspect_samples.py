"""Times what each of Inspect's sandbox providers takes to set a sample up and tear it down.

usage: inspect_samples.py SAMPLES TYPE=CONFIG...
"""

import asyncio
import statistics
import sys
import time

from inspect_ai.util._sandbox.lifecycle import sandbox_lifecycle_scope
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv

TASK = "bench"


async def time_sample(kind: str, config: str) -> float:
    """In seconds. One checked command shows that the sandbox is ready."""
    provider = registry_find_sandboxenv(kind)
    began = time.perf_counter()
    environments = await provider.sample_init(TASK, config, {})
    result = await environments["default"].exec(["echo", "ready"])
    await provider.sample_cleanup(TASK, config, environments, False)
    if result.stdout != "ready\n":
        sys.exit(f"{kind} gave a wrong answer: {result}")
    return time.perf_counter() - began


async def main(samples: int, configs: dict[str, str]) -> None:
    times: dict[str, list[float]] = {kind: [] for kind in configs}
    for kind, config in configs.items():
        await registry_find_sandboxenv(kind).task_init(TASK, config)
        await time_sample(kind, config)
    # The providers take turns, so that a change of the host's load meets them alike.
    for _ in range(samples):
        for kind, config in configs.items():
            times[kind].append(await time_sample(kind, config))
    for kind, config in configs.items():
        await registry_find_sandboxenv(kind).task_cleanup(TASK, config, True)
        least, median, most = min(times[kind]), statistics.median(times[kind]), max(times[kind])
        print(f"{kind}: median {median:.3f} s, from {least:.3f} to {most:.3f}, {samples} samples")


if __name__ == "__main__":
    with sandbox_lifecycle_scope():
        asyncio.run(main(int(sys.argv[1]), dict(pair.split("=", 1) for pair in sys.argv[2:])))
