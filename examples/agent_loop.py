"""An agent's ten turns: each tries N steps in forks of the sandbox, and goes on with the best.

usage: agent_loop.py [N]

The task is to fit a line to points. `propose` stands in for a model; the rest is as it would be.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import thaw

TURNS = 10
SETUP = """
import numpy as np
x = np.linspace(-1, 1, 100)
y = 3 * x + 2
slope = offset = 0.0
steps = []
def residual(): return slope * x + offset - y
"""


def propose(turn: int, attempt: int) -> str:
    """Code for one step. As with a model, some of it is poor and some does harm."""
    if attempt == 1 and turn % 3 == 0:
        return "del x, y; raise RuntimeError('this attempt ruined its sandbox')"
    rate = 0.8 / (1 + attempt * (turn % 2))
    return f"""
slope, offset = slope - {rate} * 3 * (residual() * x).mean(), offset - {rate} * residual().mean()
steps.append({turn})
"""


def score(box: thaw.Sandbox, code: str) -> float:
    """The error that is left after running `code`."""
    if not box.eval(code, timeout="1m").ok:
        return float("inf")
    return float(box.eval("float((residual() ** 2).mean())").value or "inf")


def take_turn(box: thaw.Sandbox, turn: int, attempts: int) -> thaw.Sandbox:
    """Returns the best fork, and closes the others."""
    forks = box.fork(attempts)
    with ThreadPoolExecutor(attempts) as threads:
        errors = list(threads.map(score, forks, [propose(turn, n) for n in range(attempts)]))
    best = forks.pop(errors.index(min(errors)))
    for loser in [box, *forks]:
        loser.close()
    print(f"turn {turn}: error {min(errors):.2g}, {errors.count(float('inf'))} failed")
    return best


def main() -> None:
    attempts = int(sys.argv[1]) if len(sys.argv) > 1 else 3
    box = thaw.Sandbox()
    box.eval(SETUP)
    for turn in range(1, TURNS + 1):
        box = take_turn(box, turn, attempts)
    with box:
        summary = "print(f'y = {slope:.2f} x + {offset:.2f} after {len(steps)} steps')"
        print(box.eval(summary).stdout, end="")


if __name__ == "__main__":
    main()
