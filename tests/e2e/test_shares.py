"""Shared folders: their modes, the ways to get one, and what becomes of them at a snapshot."""

import json
import os
import signal
from pathlib import Path

import pytest

import thaw
from harness import helpers_of
from share_kit import await_output, make_repository, make_tree, mount, read_tree, sh


@pytest.fixture(scope="module")
def running():
    with thaw.Sandbox() as box:
        yield box


@pytest.fixture
def box(running):
    yield running
    for each in reversed(running.mounts()):
        running.unmount(each.guest)


def servers():
    return helpers_of(os.getpid(), "thaw-share")


def test_a_warm_start_has_several_of_each_kind(cli, running, tmp_path):
    make_tree(tmp_path, {"ro/a": "1", "rw/a": "2", "over/a": "3", "one: é": "4", "log": "5"})
    mounts = ["ro:/ro", "rw:/ro2/rw:rw", "over:/over:overlay", r"one\: é:/etc/one", "log:/log:rw"]
    script = """cat /ro/a /ro2/rw/a /over/a /etc/one /log
        for file in /ro/a /ro2/rw/a /over/a /etc/one /log; do printf + >>$file; done
        cat /over/a"""
    options = [f"--mount={each}" for each in mounts]
    run = cli("run", "--json", *options, "sh", "-c", script, cwd=tmp_path, status=0)
    report = json.loads(run.stdout)
    assert (report["restored"], report["stdout"]) == (True, "123453+")
    assert report["stderr"].count("Read-only file system") == 2
    expected = {"ro/a": "1", "rw/a": "2+", "over/a": "3", "one: é": "4", "log": "5+"}
    assert read_tree(tmp_path) == expected


def test_each_sandbox_of_a_pool_gets_its_own(tmp_path):
    make_tree(tmp_path, {"one/a": "1", "two/a": "2"})
    with thaw.Pool(1) as pool:
        for name, text in [("one", "1"), ("two", "2")]:
            with pool.take(mounts=[mount(tmp_path / name, "/src")]) as taken:
                assert taken.files.read_text("/src/a") == text


def test_one_is_added_replaced_and_removed_while_running(box, tmp_path):
    make_tree(tmp_path, {"one/a": "1", "one/in/a": "hidden", "two/a": "2", "two/in/b": ""})
    before = servers()
    box.mount(mount(tmp_path / "two", "/src/in"))
    box.mount(mount(tmp_path / "one", "/src"))
    assert sh(box, "cat /src/a /src/in/a") == "12"
    box.mount(mount(tmp_path / "two", "/src", "rw"))
    assert sh(box, "cat /src/a; echo >/src/new") == "2"
    box.unmount("/src/in")
    box.unmount("/src")
    assert sh(box, "ls /src/in") == ""
    assert servers() <= before


def test_the_guests_root_cannot_make_one_writable(box, tmp_path):
    box.mount(mount(make_tree(tmp_path, {"a": "1"}), "/src"))
    result = box.run("mount -i -o remount,rw /src && echo remounted && echo 2 >/src/a")
    assert result.stdout == "remounted\n" and "Read-only file system" in result.stderr
    assert read_tree(tmp_path) == {"a": "1"}


def test_what_any_user_makes_is_the_callers_and_git_accepts_it(box, tmp_path):
    box.mount(mount(make_repository(tmp_path, {"a": "1"}), "/src", "rw"))
    sh(box, "cd /src; mkdir made; echo >made/root; chown user made/root; ln -s a link")
    status = sh(box, "cd /src; echo >made/user; git status --short", user="user")
    assert status == "?? link\n?? made/\n"
    owners = {(path.lstat().st_uid, path.lstat().st_gid) for path in tmp_path.rglob("*")}
    assert owners == {(os.getuid(), os.getgid())}


@pytest.mark.parametrize("mode", ["ro", "overlay"])
def test_the_hosts_edits_reach_what_the_guest_has_cached(box, tmp_path, mode):
    folder = make_tree(tmp_path / "src", {"edited": "1", "deep/saved": "2", "removed": "3"})
    make_tree(tmp_path, {"single": "4"})
    box.mount(mount(folder, "/src", mode))
    box.mount(mount(tmp_path / "single", "/single", mode))
    script = "cd /src; echo *; cat edited deep/saved removed /single new"
    assert box.run(script).stdout == "deep edited removed\n1234"
    make_tree(tmp_path, {"src/edited": "a", "src/new": "d", "next": "b", "last": "c"})
    (tmp_path / "next").rename(folder / "deep/saved")
    (tmp_path / "last").rename(tmp_path / "single")
    (folder / "removed").unlink()
    await_output(box, script, "deep edited new\nabcd")


def test_a_killed_server_costs_only_its_share(box, tmp_path):
    make_tree(tmp_path, {"a": "1"})
    box.mount(mount(tmp_path, "/other"))
    before = servers()
    box.mount(mount(tmp_path, "/src"))
    (server,) = servers() - before
    os.kill(server, signal.SIGKILL)
    assert box.run("cat /src/a /other/a").stdout == "1"
    (copy,) = box.fork()
    with copy:
        assert sh(copy, "cat /src/a") == "1"
    box.mount(mount(tmp_path, "/src"))
    assert sh(box, "cat /src/a") == "1"


def test_a_fork_a_reset_and_a_snapshot_follow_their_rules(tmp_path):
    make_tree(tmp_path, {"a": "1"})
    with thaw.Sandbox(mounts=[mount(tmp_path, "/src", "rw")]) as box:
        assert box.eval("log = open('/src/log', 'w', buffering=1); open('/src/a').read()").ok
        box.snapshot("share-rules")
        make_tree(tmp_path, {"a": "22"})

        (copy,) = box.fork()
        with copy:
            assert "Read-only file system" in str(copy.eval("log.write('fork\\n')"))
            copy.mount(mount(tmp_path, "/src", "rw"))
            sh(copy, "echo asked >/src/asked")

        box.reset("share-rules")
        assert box.eval("log.write('reset\\n'); open('/src/a').read()").value == "'22'"
    assert read_tree(tmp_path) == {"a": "22", "asked": "asked\n", "log": "reset\n"}

    state = Path(os.environ["THAW_HOME"], "names/share-rules/state").read_bytes()
    assert bytes(tmp_path) not in state
    with thaw.Sandbox("share-rules") as clone:
        assert clone.mounts() == []
        assert sh(clone, "ls /src") == ""
        assert not clone.eval("log.write('clone\\n')").ok
    thaw.Store().remove("share-rules")


def test_a_named_sandbox_keeps_its_mounts_and_its_fork_cannot_write(cli, tmp_path):
    folder = make_tree(tmp_path / "src", {"a": "1"})
    cli("create", "share-box", f"--mount={folder}:/src:rw", "--workdir=/src", status=0)
    cli("fork", "share-box", "share-copy", status=0)
    cli("exec", "share-box", "cp", "a", "b", status=0)
    assert "Read-only" in cli("exec", "share-copy", "cp", "b", "c", status=1).stderr
    assert read_tree(folder) == {"a": "1", "b": "1"}

    folder.rename(tmp_path / "moved")
    assert "--no-mounts" in cli("exec", "share-box", "true", status=125).stderr
    assert cli("exec", "share-box", "--no-mounts", "ls", status=0).stdout == ""
    cli("rm", "share-box", "share-copy", status=0)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("missing:/src", "cannot share missing: No such file"),
        ("/dev/null:/src", "neither a folder nor a regular file"),
        (".:/proc", "cannot mount over /proc"),
        (".://dev/./pts/", "cannot mount over /dev/pts"),
        (".:/", "cannot mount over /,"),
        (".:/src/../proc", "without '..'"),
        (".:src", "must be absolute"),
        (".", "HOST:GUEST"),
        (".:/src:fast", "ro, rw or overlay"),
        ("$THAW_HOME:/src:rw", "could change the store"),
    ],
)
def test_bad_input_gets_one_line_and_makes_nothing(cli, running, tmp_path, given, cause):
    option = f"--mount={os.path.expandvars(given)}"
    (line,) = cli("create", "share-bad", option, cwd=tmp_path, status=125).stderr.splitlines()
    assert cause in line
    assert not Path(os.environ["THAW_HOME"], "names/share-bad").exists()


def test_a_place_that_only_the_guest_can_refuse_changes_nothing(box, tmp_path):
    before = sh(box, "ln -s /proc /elsewhere; cat /proc/mounts")
    for place, cause in [("/etc/passwd", "Not a directory"), ("/elsewhere", "link leads")]:
        with pytest.raises(thaw.Error, match=cause):
            box.mount(mount(tmp_path, place))
    with pytest.raises(thaw.Error, match="Is a directory"):
        box.mount(mount(make_tree(tmp_path, {"file": ""}) / "file", "/dev/shm"))
    assert box.mounts() == []
    assert sh(box, "cat /proc/mounts") == before


def test_a_path_with_a_space_or_through_a_link_is_unmounted(box, tmp_path):
    sh(box, "mkdir '/two words'; ln -s '/two words' /linked")
    for place in "/two words/é", "/linked":
        box.mount(mount(make_tree(tmp_path, {"a": "1"}), place))
        assert box.files.read_text(f"{place}/a") == "1"
        box.unmount(place)
        assert "thaw" not in sh(box, "cat /proc/mounts")
