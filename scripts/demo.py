"""Shows what thaw is for: a warm start beside a cold one, then a fork, a change and a rollback."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

import thaw

CELL = "import numpy as np; x = np.arange(10); int(x.sum())"
MS_PER_SECOND = 1000


@contextlib.contextmanager
def timed(step: str, times: dict[str, float]) -> Iterator[None]:
    print(f"  {step:<58}", end="", flush=True)
    began = time.perf_counter()
    yield
    times[step] = (time.perf_counter() - began) * MS_PER_SECOND
    print(f"{times[step]:>9,.1f} ms")


def value_of(box: thaw.Sandbox, code: str) -> str:
    result = box.eval(code)
    if result.value is None:
        sys.exit(f"the cell {code!r} gave no value: {result}")
    return result.value


def cold_against_warm(store: thaw.Store) -> thaw.Sandbox:
    print(f"A new sandbox runs this cell:\n\n    {CELL}\n")
    times: dict[str, float] = {}
    with timed("cold: boot Linux, start Python, import numpy", times):
        booted = thaw.Sandbox(store=store, cold=True)
        value_of(booted, CELL)
    booted.close()
    with timed("warm: restore a snapshot in which that is done", times):
        box = thaw.Sandbox(store=store)
        answer = value_of(box, CELL)
    cold, warm = times.values()
    print(f"\nIt answered {answer}, and warm was {cold / warm:.0f} times as quick.\n")
    return box


def fork_change_and_roll_back(box: thaw.Sandbox) -> None:
    print("A fork is an independent copy, with the same memory and files.\n")
    times: dict[str, float] = {}
    with timed("fork the sandbox", times):
        (copy,) = box.fork()
    with copy:
        with timed("in the copy, zero x and remove /etc/passwd", times):
            value_of(copy, "import os; x[:] = 0; os.remove('/etc/passwd'); 'done'")
        changed = describe(copy)
        with timed("roll the copy back", times):
            copy.reset()
        print(f"\n  the original:          {describe(box)}")
        print(f"  the copy, changed:     {changed}")
        print(f"  the copy, rolled back: {describe(copy)}")


def describe(box: thaw.Sandbox) -> str:
    state = "there" if box.files.exists("/etc/passwd") else "gone"
    return f"x adds up to {value_of(box, 'int(x.sum())')}, and /etc/passwd is {state}"


def main() -> None:
    has_kvm = thaw.host_info(check=False).kvm is thaw.Kvm.HARDWARE
    if not has_kvm and os.environ.get("THAW_LAB") != "never":
        # One lab for the whole demo, so that its own start is in none of the times.
        print("This host has no hardware KVM, so the demo runs on an emulated CPU.", flush=True)
        command = str(thaw.support_dir().parents[1] / "bin/thaw")
        os.execv(command, [command, "lab", "--", sys.executable, __file__])

    store = thaw.Store(progress=lambda line: print(f"({line})", flush=True))
    # The first start makes the template, and reads it from the disk.
    with thaw.Sandbox(store=store) as first:
        value_of(first, CELL)
    with cold_against_warm(store) as box:
        fork_change_and_roll_back(box)


if __name__ == "__main__":
    main()
