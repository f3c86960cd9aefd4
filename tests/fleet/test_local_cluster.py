"""With no cluster to join, thaw.ray starts one of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import ray, thaw.ray
from fleet_rig import PROBE, count
box = thaw.ray.Sandbox(**PROBE)
print(count(box), [node["NodeManagerAddress"] for node in ray.nodes()], file=open("out", "w"))
ray.shutdown()
assert not box.alive and not ray.is_initialized()
"""


@pytest.mark.soak
def test_a_sandbox_needs_no_setup(tmp_path, monkeypatch):
    tests = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", f"{tests}:{tests.parent}", prepend=":")
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True)
    assert (tmp_path / "out").read_text() == "1 ['127.0.0.1']\n"
