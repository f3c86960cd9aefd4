"""The layout check finds what it is there for, in a small tree of its own."""

import subprocess
import sys

import pytest

from harness import CHECKOUT


def calling(own, other):
    return f"void {other}(void); void {own}(void) {{ {other}(); }}"


@pytest.mark.parametrize(
    ("files", "finding"),
    [
        ({"lib/guest/a.c": calling("a", "b"), "lib/store/b.c": "void b(void) {}"}, ""),
        (
            {"lib/store/a.c": calling("a", "b"), "lib/guest/b.c": "void b(void) {}"},
            "lib/store/a.c may not use lib/guest/b.c, but needs b",
        ),
        (
            {"tools/cli/a.c": '#include "lib/host/b.h"', "lib/host/b.h": ""},
            "tools/cli/a.c may not use lib/host/b.h, but includes it",
        ),
        ({"vmm/a.c": calling("a", "b"), "vmm/b.c": calling("b", "a")}, "a loop between files"),
        ({"elsewhere/a.c": ""}, "its folder has no rule"),
    ],
)
def test_findings(tmp_path, files, finding):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for name in (name for name in files if name.endswith(".c")):
        subprocess.run(["cc", "-I.", "-c", name, "-o", name[:-1] + "o"], cwd=tmp_path, check=True)
    command = [sys.executable, CHECKOUT / "scripts/check_layout.py", ".", *files]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finding in result.stderr
    assert result.returncode == bool(finding)
