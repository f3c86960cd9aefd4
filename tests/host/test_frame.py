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


@pytest.mark.parametrize(
    ("folder", "include", "complaint"),
    [
        ("vmm", '"devices/serial.h"', None),
        ("base", '"devices/serial.h"', "base/ may not include devices/serial.h"),
        ("tools", "<devices/serial.h>", "tools/ may not include devices/serial.h"),
        ("base", '"../devices/serial.h"', "from the root"),
    ],
)
def test_layout_check(tmp_path, folder, include, complaint):
    for name in ("devices", folder):
        (tmp_path / name).mkdir()
    (tmp_path / "devices/serial.h").touch()
    (tmp_path / folder / "it.c").write_text(f"#include <stdio.h>\n#include {include}\n")

    result = run_script("check_layout.py", f"{folder}/it.c", cwd=tmp_path)
    assert result.returncode == (1 if complaint else 0)
    assert complaint in result.stderr if complaint else not result.stderr
