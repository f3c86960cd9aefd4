"""The verdicts of `make bench-check`, on results that the test makes up."""

import json
import subprocess
import sys

import pytest

from harness import CHECKOUT

KEPT = {"true/warm": 10.0, "true/fork": 20.0}


def check(folder, found, *options):
    rows = [{"name": name, "samples": [2 * figure, figure]} for name, figure in found.items()]
    (folder / "thaw").write_text(f"#!/bin/sh\necho '{json.dumps({'rows': rows, 'absent': []})}'")
    (folder / "thaw").chmod(0o755)
    (folder / "kept").write_text(json.dumps(KEPT))
    script = CHECKOUT / "scripts/check_bench.py"
    return subprocess.call([sys.executable, script, folder / "thaw", folder / "kept", *options])


@pytest.mark.parametrize(
    ("found", "status"),
    [
        ({"true/warm": 10.4, "true/fork": 5, "true/warm:jail": 99}, 0),
        ({"true/warm": 10.6, "true/fork": 5}, 1),
        ({"true/warm": 10}, 1),
    ],
)
def test_a_rise_of_five_percent_or_a_missing_row_fails(tmp_path, found, status):
    assert check(tmp_path, found) == status
    assert json.loads((tmp_path / "kept").read_text()) == KEPT


def test_only_a_whole_run_is_recorded(tmp_path):
    assert check(tmp_path, {"true/warm": 30}, "--record") == 1
    assert json.loads((tmp_path / "kept").read_text()) == KEPT
    assert check(tmp_path, {**KEPT, "true/warm": 30}, "--record") == 0
    assert json.loads((tmp_path / "kept").read_text()) == {**KEPT, "true/warm": 30}
