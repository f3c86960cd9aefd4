"""Images in guests. All but the last are tiny, with one program and no shell."""

import json
import os
import platform
import tempfile
import time
from pathlib import Path

import pytest

import thaw
from harness import BUILD
from image_kit import NET_RAW, RICH_LAYERS, Layout, as_ordinary_user, directory, file, run, tar

PROGRAMS = BUILD / "tests/images"
SMALL = ("--memory", "128M")
# Each is a mount point, or is added by guest-init or by the import.
ADDED = {"/dev", "/proc", "/sys", "/tmp", "/lost+found", "/etc/hosts", "/etc/resolv.conf"}


def program(name, built="inspect", **fields):
    return file(name, (PROGRAMS / built).read_bytes(), **{"mode": 0o755, **fields})


BASE = tar(
    program("opt/tools/inspect"),
    program("opt/tools/capable", xattrs={"security.capability": NET_RAW}),
    program("opt/tools/setuid", mode=0o4755, uid=1000),
    program("opt/tools/on-musl", "inspect-musl"),
    program(f"lib/ld-musl-{platform.machine()}.so.1", "libc.so"),
    file("etc/passwd", b"root:x:0:0::/root:\nweb:x:1500:1600::/home/web:\n"),
    file("etc/group", b"root:x:0:\nweb:x:1600:\nextra:x:1700:web\n"),
    directory("home/web", uid=1500),
)
SETTINGS = {"Env": ["PATH=/opt/tools", "COLOUR=dark blue"], "WorkingDir": "/srv/app", "User": "web"}


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    made = Layout(tmp_path_factory.mktemp("image") / "oci", BASE)
    made.change_config(config=SETTINGS)
    return made


@pytest.fixture(scope="module")
def tiny(cli, layout):
    cli("image", "add", "tiny", layout, status=0)
    return "tiny"


@pytest.fixture(scope="module")
def sandbox(tiny):
    with thaw.Sandbox(tiny, memory="128M") as started:
        yield started


def facts(output):
    return dict(line.split("=", 1) for line in output.splitlines())


def identity(output):
    return [facts(output)[key] for key in ("uid", "gid", "groups", "HOME", "cwd", "COLOUR")]


WEB = ["1500", "1600", "1600,1700,", "/home/web", "/srv/app", "dark blue"]


def parse_tree(output):
    rows = (line.split("\t") for line in output.decode(errors="surrogateescape").splitlines())
    return {path: sorted(fields) for path, *fields in rows if path not in ADDED}


@pytest.mark.root
def test_the_guests_tree_is_what_umoci_unpacks_though_imported_without_root(cli):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = Layout(folder / "oci", BASE, *RICH_LAYERS)
        user_cli, options = as_ordinary_user(folder)
        user_cli("image", "add", "rich", source, status=0, **options)
        run("umoci", "raw", "unpack", "--image", f"{source}:latest", folder / "root", umask=0o22)
        expected = parse_tree(run(PROGRAMS / "inspect", "tree", folder / "root"))
        command = ["run", "--from", "rich", "--cold", *SMALL, "/opt/tools/inspect", "tree", "/"]
        home = {"THAW_HOME": folder / "home"}
        found = parse_tree(cli(*command, env=home, text=False, status=0).stdout)
    assert len(expected) > 340
    assert f"security.capability={NET_RAW.hex()}" in expected["/kinds/capable"]
    assert found == expected


def test_env_user_and_workdir_hold_on_every_path(sandbox):
    command = ["inspect", "whoami"]
    assert identity(sandbox.run(command).stdout) == WEB
    assert identity(sandbox.start(command, pty=True).wait().stdout) == WEB
    assert identity(sandbox.start(command, background=True).wait().stdout) == WEB
    (copy,) = sandbox.fork(1)
    with copy:
        assert identity(copy.run(command).stdout) == WEB
    sandbox.reset()
    assert identity(sandbox.run(command).stdout) == WEB
    sandbox.files.write("/home/web/note", b"")
    assert sandbox.files.stat("../../home/web/note").uid == 1500


def test_they_hold_after_a_suspension_and_an_export(cli, tiny, tmp_path):
    cli("create", "tiny-box", "--from", tiny, *SMALL, status=0)
    assert identity(cli("exec", "tiny-box", "inspect", "whoami", status=0).stdout) == WEB
    cli("export", tiny, tmp_path / "exported", status=0)
    cli("import", tmp_path / "exported", "tiny-again", status=0)
    cold = cli("run", "--from", "tiny-again", "--cold", *SMALL, "inspect", "whoami", status=0)
    assert identity(cold.stdout) == WEB


@pytest.mark.parametrize(
    ("user", "expected"), [("1500", WEB[:4]), ("77:88", ["77", "88", "", "/"])]
)
def test_user_as_numbers(cli, layout, user, expected):
    name = "user" + user.replace(":", "-")
    layout.change_config(config=SETTINGS | {"User": user})
    cli("image", "add", name, layout, status=0)
    layout.change_config(config=SETTINGS)
    result = cli("run", "--from", name, "--cold", *SMALL, "inspect", "whoami", status=0)
    assert identity(result.stdout)[:4] == expected


def test_capabilities_setuid_and_musl_work_with_no_shell(sandbox):
    assert int(facts(sandbox.run(["inspect", "whoami"]).stdout)["capabilities"], 16) == 0
    assert int(facts(sandbox.run(["capable", "whoami"]).stdout)["capabilities"], 16) == 1 << 13
    assert facts(sandbox.run(["setuid", "whoami"]).stdout)["euid"] == "1000"
    assert identity(sandbox.run(["on-musl", "whoami"]).stdout) == WEB
    assert sandbox.run("true").end == thaw.End.NOT_FOUND


def test_the_tight_file_system_has_grown(sandbox):
    sandbox.files.write("/tmp/large", bytes(24 << 20))
    assert sandbox.files.stat("/tmp/large").size == 24 << 20


START_TIME_FIELD = 21  # of /proc/PID/stat
SERVE = '["inspect", "serve"]'


def test_the_start_command_is_warm_in_every_clone_and_runs_after_a_cold_boot(cli, tiny):
    cli("image", "add", "served", tiny, "--start", SERVE, "--ready-port", "8080", status=0)
    calls = [
        cli("run", "--from", "served", *SMALL, *flags, "inspect", "fetch", status=0)
        for flags in ([], [], ["--cold", "--user", "0"])
    ]
    assert [call.stdout for call in calls] == ["call 1 to user 1500\n"] * 3
    assert ["start: warming up" in call.stderr for call in calls] == [True, False, True]


@pytest.mark.parametrize(
    ("name", "flags", "call"),
    [("any-port", [], 1), ("asked", ["--ready", '["inspect","fetch"]'], 2)],
)
def test_other_ways_to_be_ready(cli, tiny, name, flags, call):
    cli("image", "add", name, tiny, "--start", SERVE, *flags, status=0)
    result = cli("run", "--from", name, "--cold", *SMALL, "inspect", "fetch", status=0)
    assert result.stdout == f"call {call} to user 1500\n"


def test_a_start_command_with_no_port_is_ready_once_idle(tiny):
    with thaw.Store() as store:
        store.add_image("idle", tiny, start=["inspect", "pause"])
    with thaw.Sandbox("idle", memory="128M", cold=True) as started:
        assert [process.argv for process in started.processes()] == [["inspect", "pause"]]


@pytest.mark.parametrize(
    ("verb", "cause"),
    [("fail", "failed with status 3: no such verb: fail"), ("pause", "nothing listens on port 1")],
)
def test_a_start_that_fails_makes_no_template(cli, tiny, thaw_home, verb, cause):
    timeout = "1s" if verb == "pause" else "5m"
    flags = ["--start", json.dumps(["inspect", verb]), "--ready-port", "1"]
    cli("image", "add", verb, tiny, *flags, "--ready-timeout", timeout, status=0)
    assert cause in cli("run", "--from", verb, *SMALL, "inspect", status=125).stderr
    assert list((thaw_home / "templates" / verb).glob("*/state")) == []


def test_the_warm_command_runs_once_for_a_template_and_leaves_a_profile(tiny, thaw_home):
    with thaw.Store() as store:
        serve, fetch = ["inspect", "serve"], ["inspect", "fetch"]
        store.add_image("warmed", tiny, start=serve, ready_port=8080, warm=fetch)
    for _ in range(2):
        with thaw.Sandbox("warmed", memory="128M") as clone:
            assert clone.run(fetch).stdout == "call 2 to user 1500\n"
    assert len(list((thaw_home / "templates/warmed").glob("*/profile"))) == 1


def test_a_template_skips_time_before_its_start_command_and_not_under_it(tiny):
    began = time.monotonic()
    with thaw.Store() as store:
        store.add_image("aged", tiny, start=["inspect", "serve"], ready_port=8080)
    with thaw.Sandbox("aged", memory="128M") as clone:
        [server] = clone.processes()
        ticks = clone.files.read_text(f"/proc/{server.pid}/stat").split()[START_TIME_FIELD]
        uptime = float(clone.files.read_text("/proc/uptime").split()[0])
    started = int(ticks) / os.sysconf("SC_CLK_TCK")
    assert started > 30
    assert uptime - started < time.monotonic() - began


@pytest.mark.soak
def test_a_warm_command_that_fails_makes_no_template(cli, tiny, thaw_home):
    cli("image", "add", "unwarmed", tiny, "--warm", '["inspect", "fail"]', status=0)
    result = cli("run", "--from", "unwarmed", *SMALL, "inspect", status=125)
    assert "the warm command failed with status 3: no such verb: fail" in result.stderr
    assert list((thaw_home / "templates/unwarmed").glob("*/state")) == []


def test_a_setup_that_fails_leaves_nothing(cli, layout, tmp_path):
    home = {"THAW_HOME": tmp_path}
    result = cli("image", "add", "bad", layout, "--setup", "true", *SMALL, env=home, status=125)
    assert "the setup command failed with status 127" in result.stderr
    assert "/bin/sh" in result.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_setup_runs_once_as_root_and_its_files_stay(cli):
    setup = 'echo "$(id -u) $PWD $WHO" | tee -a /srv/new/log; sleep 1000 &'
    flags = ["--setup", setup, "--user", "user", "--workdir", "/srv/new", "--env", "WHO=me"]
    added = cli("image", "add", "prepared", "python", *flags, status=0)
    assert "setup: 0 /srv/new me" in added.stderr
    result = cli("run", "--from", "prepared", "--cold", "sh", "-c", "id -u; cat log; pgrep sleep")
    assert result.stdout == "1000\n0 /srv/new me\n"
