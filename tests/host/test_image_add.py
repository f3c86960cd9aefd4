"""`thaw image add` without a guest: its options, and the helper that does the work."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

import thaw
from harness import BUILD
from image_home import MIB
from image_kit import file, run, tar

pytest_plugins = ["image_fixtures"]


def test_settings_come_from_the_image_then_from_flags(home, layout):
    settings = {"Env": ["A=1", "B=2", "UNSET", "A=x=y"], "WorkingDir": "/srv/app", "User": "web"}
    layout.change_config(config=settings)
    disk = home.add(layout, "--env", "B=3", "--workdir", "/work")
    found = re.findall(rb"(?:env\.\w+|workdir|user)=[\w/=]+", disk.state)
    assert sorted(found) == [b"env.A=x=y", b"env.B=3", b"user=web", b"workdir=/work"]
    assert disk.names() == {"a", "c", "srv", "work"}
    derived = home.add("image0", "--user", "0")
    assert b"env.B=3" in derived.state
    assert b"user=0" in derived.state
    layout.change_config(config={"User": 1000})
    assert "User is not a string" in home.refuse(layout)


def warm_command(disk):
    words = re.findall(rb"warm\.argv\.\d+=([ -~]*)", disk.state)
    return [word.decode() for word in words]


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("pytest --version", ["/bin/sh", "-c", "pytest --version"]),
        ("[ -e /app ] && /app", ["/bin/sh", "-c", "[ -e /app ] && /app"]),
        ('["/app", "", "a b"]', ["/app", "", "a b"]),
        ("", []),
    ],
)
def test_a_label_names_the_warm_command(home, layout, label, words):
    layout.change_config(config={"Labels": {"thaw.warm": label, "other": "x"}})
    assert warm_command(home.add(layout)) == words
    assert warm_command(home.add("image0")) == words
    assert warm_command(home.add("image0", "--warm", '["own"]')) == ["own"]


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (7, "label thaw.warm is not a string"),
        ('["a", 1]', "label thaw.warm may hold only strings"),
        (str(["a"] * 257).replace("'", '"'), "more than 256 words"),
    ],
    ids=["number", "mixed", "long"],
)
def test_a_bad_warm_label(home, layout, label, cause):
    layout.change_config(config={"Labels": {"thaw.warm": label}})
    assert cause in home.refuse(layout)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ready-port", "80"], "no start command"),
        (["--start", "[]"], "empty"),
        (["--warm", "[]"], "empty"),
        (["--start", '["a", 1]'], "only strings"),
        (["--setup", "a", "--setup", "b"], "give it once"),
        (["--memory", "1G"], "only for --setup"),
        (["--allow", "a.invalid"], "only for --setup"),
        (["--workdir", "app"], "must start with '/'"),
    ],
)
def test_bad_flags(home, flags, cause):
    assert cause in home.refuse(tar(file("a")), *flags)


def wait_for(condition):
    while not (found := condition()):
        time.sleep(0.01)
    return found


@pytest.fixture
def stalled(cli, home):
    """An import that has read a part of a file from its pipe. Gives it and its helper's /proc."""
    options = {"stdin": subprocess.PIPE, "env": {"THAW_HOME": home.path}}
    with cli.start("image", "add", "slow", "-", **options) as process:
        process.stdin.buffer.write(tar(file("a", b"x" * 2 * MIB))[:MIB])
        process.stdin.flush()
        (helper,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        yield process, Path("/proc", helper)
        process.kill()


def test_the_helper_is_confined(stalled):
    status = dict(line.split(":\t") for line in (stalled[1] / "status").read_text().splitlines())
    assert (status["Name"], status["Seccomp"], status["NoNewPrivs"]) == ("thaw-image", "2", "1")
    assert int(status["CapEff"], 16) == 0
    assert "0" not in status["Uid"].split()


def has_ended(process):
    try:
        return "State:\tZ" in (process / "status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_killed_import_leaves_nothing(home, stalled):
    process, helper = stalled
    process.kill()
    wait_for(lambda: has_ended(helper))
    assert home.files() == set()


def test_a_killed_helper_is_an_error(home, stalled):
    process, helper = stalled
    os.kill(int(helper.name), 9)
    assert process.wait() == 125
    assert "thaw-image ended early, with signal 9" in process.stderr.read()
    assert home.files() == set()


def test_a_timeout_ends_an_import_that_gets_no_input(home):
    reader, writer = os.pipe()
    assert "not unpacked in time" in home.refuse("-", "--timeout", "100ms", stdin=reader)
    os.close(reader)
    os.close(writer)


def test_python_adds_an_image_with_progress(tmp_path, layout):
    lines = []
    with thaw.Store(tmp_path / "home", progress=lines.append) as store:
        store.add_image("app", layout.path, env={"A": "b"}, start=["serve"], ready_port=80)
        assert store.stat("app").kind == thaw.Kind.IMAGE
        assert "unpacking layer 1 of 2" in lines
        with pytest.raises(thaw.LimitError, match="size limit"):
            store.add_image("small", layout.path, max_size="4K")
        with pytest.raises(thaw.ExistsError):
            store.add_image("app", layout.path)
        assert "small" not in store


def test_the_library_loads_none_of_the_helpers_libraries():
    needed = run("readelf", "--dynamic", BUILD / "lib/libthaw.so").decode()
    assert not re.search("archive|ext2fs|jansson|crypto|seccomp", needed)


def test_a_preset_is_checked_before_anything_starts(cli):
    add = ["image", "add", "larger", "python", "--preset"]
    assert "neither data nor dev" in cli(*add, "other", status=125).stderr
    assert "takes the place" in cli(*add, "data", "--setup", "true", status=125).stderr
