"""Overlays: writes stay in the sandbox, until `thaw apply` takes them to the host."""

import contextlib
import os
import shutil

import pytest

import thaw
from share_kit import await_output, git, make_repository, make_tree, mount, read_tree, sh

FILES = {"fix.py": "broken\n", "old/deep/a": "a\n", "moved/b": "b\n", ".gitignore": "*.pyc\n"}


@pytest.fixture
def source(tmp_path):
    return make_repository(tmp_path / "src", FILES)


@pytest.fixture(scope="module")
def running():
    with thaw.Sandbox() as box:
        yield box


@pytest.fixture
def box(running, source):
    running.mount(mount(source, "/src", "overlay"))
    yield running
    running.unmount("/src")


def test_five_forks_try_five_fixes_and_one_is_kept(box, source):
    with contextlib.ExitStack() as stack:
        forks = [stack.enter_context(fork) for fork in box.fork(5)]
        for number, fork in enumerate(forks):
            sh(fork, f"cd /src; echo fix {number} >fix.py; echo >note-{number}")
        for number, fork in enumerate(forks):
            assert f"-broken\n+fix {number}\n".encode() in fork.diff()
        assert (box.diff(), read_tree(source)) == (b"", FILES)

        assert forks[2].apply() == ["M fix.py", "A note-2"]
        kept = {**FILES, "fix.py": "fix 2\n", "note-2": "\n"}
        assert (forks[2].diff(), read_tree(source)) == (b"", kept)
        with pytest.raises(thaw.ExistsError, match="fix.py has changed on the host"):
            forks[3].apply()
        assert read_tree(source) == kept


def test_the_patch_and_apply_both_give_what_the_guest_sees(box, source, tmp_path):
    script = r"""cd /src; rm -r old; mv moved here; ln -s fix.py link; chmod +x fix.py
        printf '\357\273\277a\r\n\0' >'odd "é'; echo >cache.pyc; echo >.git/planted"""
    sh(box, script, user="user")
    copy = shutil.copytree(source, tmp_path / "copy")
    git(copy, "apply", input=box.diff().decode())
    box.apply()
    expected = {"fix.py", ".gitignore", "here/b", "link", 'odd "é'}
    for folder in (source, copy):
        assert set(read_tree(folder)) == expected
        assert (folder / 'odd "é').read_bytes() == b"\xef\xbb\xbfa\r\n\0"
        assert os.readlink(folder / "link") == "fix.py"
        assert os.access(folder / "fix.py", os.X_OK)
        assert not (folder / "old").exists() and not (folder / ".git/planted").exists()


def test_only_an_edit_that_the_guest_has_not_seen_is_a_conflict(box, source):
    make_tree(source, {"fix.py": "host\n"})
    await_output(box, "cat /src/fix.py", "host\n")
    sh(box, "echo guest >>/src/fix.py")
    assert box.apply() == ["M fix.py"]
    sh(box, "echo again >>/src/fix.py")
    assert box.apply() == ["M fix.py"]
    assert read_tree(source)["fix.py"] == "host\nguest\nagain\n"

    sh(box, "cd /src; echo last >>fix.py; rm moved/b; echo guest >both")
    make_tree(source, {"fix.py": "host\n", "moved/b": "host\n", "both": "host\n"})
    before = read_tree(source)
    with pytest.raises(thaw.ExistsError, match="both and 2 more have changed"):
        box.apply()
    assert read_tree(source) == before


def test_a_reset_undoes_the_guests_writes(box):
    sh(box, "echo first >/src/fix.py")
    box.snapshot("overlay-first")
    sh(box, "cd /src; echo second >fix.py; rm -r old")
    box.reset("overlay-first")
    assert sh(box, "cd /src; cat fix.py old/deep/a") == "first\na\n"
    assert box.apply() == ["M fix.py"]
    thaw.Store().remove("overlay-first")


def test_the_commands_work_on_a_single_file_of_a_named_sandbox(cli, running, source):
    cli("create", "overlay-box", status=0)
    cli("mount", "overlay-box", "fix.py:/fix:overlay", cwd=source, status=0)
    cli("exec", "overlay-box", "sh", "-c", "echo fixed >/fix", status=0)
    assert "+++ b/fix.py\n@@ -1 +1 @@\n-broken\n+fixed\n" in cli("diff", "overlay-box").stdout
    assert cli("apply", "overlay-box", "/fix", status=0).stdout == "M fix.py\n"
    assert read_tree(source) == {**FILES, "fix.py": "fixed\n"}
    cli("unmount", "overlay-box", "/fix", status=0)
    assert "has no overlay" in cli("diff", "overlay-box", status=125).stderr
    cli("rm", "overlay-box", status=0)
