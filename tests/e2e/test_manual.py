"""The commands of the README and the tutorial do what those say, and so does the demo."""

import fnmatch
import os
import re
import subprocess
import sys

import pytest

import thaw
from harness import BUILD, CHECKOUT

pytestmark = pytest.mark.slow

PATH = f"{BUILD / 'bin'}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / page).read_text(), re.M | re.S)


def transcript(page):
    """Each `$ command` of the page's console blocks, with what it prints. `...` is any text."""
    for block in blocks(page, "console"):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, _, printed = step.partition("\n")
            yield command, printed.replace("[", "[[]").replace("...", "*")


@pytest.fixture(autouse=True)
def remove_new_names(cli):
    store = thaw.Store()
    before = {entry.name for entry in store.list()}
    yield
    for entry in store.list():
        if entry.name not in before:
            cli("rm", "--force", entry.name, status=0)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_page_from_top_to_bottom(page, tmp_path):
    steps = list(transcript(page))
    assert steps
    where = {"cwd": tmp_path, "env": {**os.environ, "PATH": PATH}, "stdin": subprocess.DEVNULL}
    for command, expected in steps:
        result = subprocess.run(["bash", "-c", command], capture_output=True, text=True, **where)
        assert result.returncode == 0, f"{command}: {result.stderr}"
        assert fnmatch.fnmatchcase(result.stdout, expected), f"{command}: {result.stdout}"
    for program in blocks(page, "python"):
        printed = subprocess.check_output([sys.executable, "-c", program], text=True, **where)
        assert printed.splitlines() == re.findall(r"print\(.*# (.*)", program)


def test_the_demo():
    printed = subprocess.check_output([sys.executable, CHECKOUT / "scripts/demo.py"], text=True)
    assert re.search(r"It answered 45, and warm was \d+ times as quick", printed)
    assert re.findall(r"x adds up to (\d+), and /etc/passwd is (\w+)", printed) == [
        ("45", "there"),
        ("0", "gone"),
        ("45", "there"),
    ]
