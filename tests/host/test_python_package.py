"""The Python package without a guest: installing it, and refusing bad arguments."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import pytest

import thaw
import thaw.aio
from harness import CHECKOUT, SUPPORT

PIP_INSTALL = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]


def run_installed(target, *command):
    """Runs Python with nothing that leads to the checkout."""
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "THAW_HOME")}
    environment["PYTHONPATH"] = str(target)
    return subprocess.check_output(
        [sys.executable, *command], env=environment, cwd=target, text=True
    )


def test_pip_installs_a_package_that_stands_alone(tmp_path):
    subprocess.run([*PIP_INSTALL, "--quiet", "--target", tmp_path, CHECKOUT], check=True)
    support = tmp_path / "thaw/_prefix/lib/thaw"
    assert run_installed(tmp_path, "-c", "import thaw; print(thaw.support_dir())") == f"{support}\n"
    report = json.loads(run_installed(tmp_path, tmp_path / "bin/thaw", "doctor", "--json"))
    assert report["support"]["path"] == str(support)
    assert sorted(os.listdir(support)) == sorted(os.listdir(SUPPORT))
    assert [path for path in tmp_path.rglob("*") if path.is_symlink()] == []
    assert (support / "python.ext4").stat().st_size == (SUPPORT / "python.ext4").stat().st_size
    assert (tmp_path / "thaw/py.typed").exists()


@pytest.mark.soak
def test_an_install_from_a_git_url_runs_without_its_checkout(tmp_path):
    clone, target = tmp_path / "clone", tmp_path / "installed"
    subprocess.run(["git", "clone", "--quiet", CHECKOUT, clone], check=True)
    subprocess.run([*PIP_INSTALL, "--target", target, f"git+file://{clone}"], check=True)
    subprocess.run(["rm", "-rf", clone], check=True)
    assert run_installed(target, "-m", "thaw", "run", "python3", "-c", "print(6*7)") == "42\n"


def test_a_missing_library_is_explained():
    code = "import thaw; thaw.version()"
    environment = {**os.environ, "THAW_LIBRARY": "/missing/libthaw.so"}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert b"cannot load libthaw" in result.stderr


@pytest.mark.parametrize(
    ("options", "kind", "reason"),
    [
        ({"memroy": "1G"}, TypeError, "memroy"),
        ({"memory": "lots"}, thaw.InvalidError, "not a size"),
        ({"memory": 0}, thaw.InvalidError, "above 0"),
        ({"cpus": -1}, thaw.InvalidError, "whole number"),
        ({"cpus": 2**32 + 1}, thaw.InvalidError, "whole number"),
        ({"cpus": 33}, thaw.InvalidError, "32"),
        ({"lifetime": float("nan")}, thaw.InvalidError, "seconds"),
        ({"workdir": "/a\0b"}, thaw.InvalidError, "NUL"),
        ({"env": {"A=B": "c"}}, thaw.InvalidError, "name of a variable"),
        ({"source": "missing"}, thaw.NotFoundError, "missing"),
    ],
)
def test_bad_options_raise(options, kind, reason):
    with pytest.raises(kind, match=reason):
        thaw.Sandbox(**options)


def test_a_closed_handle_raises(tmp_path):
    with thaw.Store(tmp_path) as store:
        assert (store.path, "missing" in store) == (tmp_path, False)
    store.close()
    with pytest.raises(thaw.InvalidError, match="closed"):
        store.list()


def test_with_no_thread_to_be_had_a_call_runs_directly_or_names_the_limit(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    async def create():
        await thaw.aio.create_sandbox("missing")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(thaw.NotFoundError, match="missing"):
        thaw.Sandbox("missing")
    with pytest.raises(thaw.LimitError, match=r"pids\.max"):
        asyncio.run(create())
