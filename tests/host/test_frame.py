"""The test runner and the layout check notice what they are there to notice."""

import shutil
import subprocess
import sys

import pytest

from harness import BUILD, CHECKOUT

PASSES = "def test_good():\n    pass\n"


def run_script(name, *arguments, cwd, **options):
    command = [sys.executable, CHECKOUT / "scripts" / name, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        (PASSES, "1 passed, 0 failed"),
        (PASSES + "def test_bad():\n    assert False\n", "1 passed, 1 failed"),
        (PASSES + "def test_skip():\n    pytest.skip()\n", "1 passed, 1 failed"),
        (PASSES + "def test_quit():\n    os._exit(3)\n", "1 passed, 1 failed"),
        ("pytest.importorskip('no_such_module')\n", "0 passed, 1 failed"),
        ("", "0 passed, 0 failed"),
    ],
    ids=["pass", "failure", "skip", "crash", "skipped-file", "no-tests"],
)
def test_runner_passes_only_when_every_test_ran_and_passed(tmp_path, text, summary):
    (tmp_path / "tests/host").mkdir(parents=True)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/venv").symlink_to(BUILD / "venv")
    for name in ("pytest.ini", "tests/conftest.py", "tests/harness.py"):
        shutil.copy(CHECKOUT / name, tmp_path / name)
    (tmp_path / "tests/host/test_it.py").write_text("import os, pytest\n" + text)

    result = run_script("run_tests.py", "host", cwd=tmp_path, env={})
    assert result.stdout.splitlines()[-1] == summary
    assert (result.returncode == 0) == (text == PASSES)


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
        ({"base/a.c": "#include <vmm/b.h>", "vmm/b.h": ""}, "base/a.c may not use vmm/b.h"),
        ({"base/a.c": '#include "../vmm/b.h"', "vmm/b.h": ""}, "from the root"),
        ({"elsewhere/a.c": ""}, "its folder has no rule"),
    ],
)
def test_layout_check(tmp_path, files, finding):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for name in (name for name in files if name.endswith(".c")):
        subprocess.run(["cc", "-I.", "-c", name, "-o", name[:-1] + "o"], cwd=tmp_path, check=True)
    result = run_script("check_layout.py", ".", *files, cwd=tmp_path)
    assert finding in result.stderr
    assert result.returncode == bool(finding)
