"""Tries three fixes for a failing test at once, each in its own fork. See docs/e2b.md."""

from concurrent.futures import ThreadPoolExecutor

from e2b import CommandExitException, Sandbox

BROKEN = "ordered[middle]"
CODE = f"""
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return {BROKEN}
"""
TEST = """
from stats import median

def test_median():
    assert median([3, 1, 2]) == 2
    assert median([4, 1, 3, 2]) == 2.5
"""

# What a model might suggest.
FIXES = [
    "ordered[middle - 1]",
    "(ordered[middle] + ordered[~middle]) / 2",
    "(ordered[middle - 1] + ordered[middle]) / 2",
]


def passes(sandbox: Sandbox) -> bool:
    try:
        sandbox.commands.run("python3 -B -m pytest -q", timeout=900)
    except CommandExitException:
        return False
    return True


def attempt(fork: Sandbox, fix: str) -> bool:
    with fork:
        fork.files.write("stats.py", CODE.replace(BROKEN, fix))
        return passes(fork)


def main() -> None:
    with Sandbox.create(timeout=1800) as sandbox:
        sandbox.files.write("stats.py", CODE)
        sandbox.files.write("test_stats.py", TEST)
        print("before:", "passes" if passes(sandbox) else "fails")

        forks = sandbox.fork(count=len(FIXES), timeout=1800)
        with ThreadPoolExecutor(len(FIXES)) as threads:
            for fix, works in zip(FIXES, threads.map(attempt, forks, FIXES), strict=True):
                print("passes:" if works else "fails:", fix)
        print("the original is untouched:", sandbox.files.read("stats.py") == CODE)


if __name__ == "__main__":
    main()
