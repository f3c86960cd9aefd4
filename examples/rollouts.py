"""A batch of rollouts on a Ray cluster, each in a clone of one prepared sandbox.

usage: rollouts.py [N]

It needs `pip install 'thaw[ray]'`. With RAY_ADDRESS set it uses that cluster, and otherwise it
starts a local one. `policy` stands in for a model; the rest is as it would be.
"""

import os
import sys

import thaw.ray

ENVIRONMENT = """
import random

def reset(seed):
    global secret
    secret = random.Random(seed).randrange(16)

def step(guess):
    return (guess > secret) - (guess < secret)
"""


def policy(low: int, high: int) -> int:
    return (low + high) // 2


def rollout(box: thaw.ray.Sandbox, seed: int) -> int:
    """Plays one game of guessing a number, and returns how many turns that took."""
    box.eval(f"reset({seed})")
    low, high, turns = 0, 15, 1
    while (hint := box.eval(f"step({(guess := policy(low, high))})").value) != "0":
        low, high = (low, guess - 1) if hint == "1" else (guess + 1, high)
        turns += 1
    return turns


def show(progress: thaw.ray.Progress) -> None:
    print(f"{progress.finished} of {progress.total} finished, {progress.failed} failed", flush=True)


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 16
    prepared = f"rollouts-{os.getpid()}"
    with thaw.ray.Fleet() as fleet:
        with thaw.ray.Sandbox(fleet=fleet) as box:
            box.eval(ENVIRONMENT)
            box.snapshot(prepared)
        try:
            turns = fleet.map(rollout, range(count), prepared, progress=show, retries=1)
        finally:
            fleet.remove(prepared)
    print("turns:", *turns)


if __name__ == "__main__":
    main()
