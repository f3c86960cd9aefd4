"""guest-init as a file: it is small, and harmless outside a guest."""

import subprocess

from harness import BUILD

INIT = BUILD / "guest/init"


def test_it_stays_small():
    assert INIT.stat().st_size <= 200 << 10


def test_it_refuses_to_run_outside_a_guest():
    result = subprocess.run([INIT], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr == "guest-init: runs only as PID 1 of a thaw guest\n"
