"""Files in a real guest. tests/unit/guest_file_test.c has the finer points."""

import hashlib
import os
import random
import resource
import subprocess

import pytest

import thaw
from harness import SOAK

MIB = 1 << 20
LISTING = r"find . -printf '%p %y %m %T@ %l\n' | LC_ALL=C sort; cat a/b/run hard"


@pytest.fixture(scope="module")
def box():
    with thaw.Sandbox(workdir="/tmp") as sandbox:
        yield sandbox


def test_files_are_written_listed_moved_and_removed(box):
    box.files.write("one/two/é.bin", bytes(range(256)), parents=True, mode=0o600)
    assert box.run("cat /tmp/one/two/*").stdout_bytes == bytes(range(256))
    box.files.move("one/two", "one/three")
    [info] = box.files.list("/tmp/one/three")
    assert (info.name, info.size, info.mode, info.owner) == ("é.bin", 256, 0o100600, "root")
    assert box.files.read_text("/proc/sys/kernel/hostname") == "sandbox\n"
    box.files.remove("one", recursive=True)
    assert not box.files.exists("one")


def test_removing_a_link_spares_its_target(box):
    box.run("mkdir real && touch real/data && ln -s real link", check=True)
    box.files.remove("link/", recursive=True)
    assert (box.files.exists("link"), box.files.exists("real/data")) == (False, True)


def test_files_are_handled_as_the_given_user(box):
    files = box.files.using(user="user")
    files.write("/home/user/mine", "x")
    assert (files.stat("/home/user/mine").owner, files.stat("/home/user/mine").gid) == (
        "user",
        1000,
    )
    with pytest.raises(thaw.PermissionDeniedError, match="/etc/shadow"):
        files.read_bytes("/etc/shadow")


def test_a_full_disk_is_reported(box):
    box.run("mkdir /tmp/tiny && mount -t tmpfs -o size=64k none /tmp/tiny", check=True)
    with pytest.raises(thaw.NoSpaceError):
        box.files.write("tiny/file", bytes(4 * MIB))


def test_a_fifo_does_not_stop_init(box):
    box.run("mkfifo fifo", check=True)
    with pytest.raises(thaw.TimedOutError):
        box.files.using(timeout=0.3).read_bytes("fifo")
    box.run("while [ $(cat /proc/[0-9]*/comm | grep -cx init) -gt 1 ]; do sleep 0.2; done")
    assert box.run("echo alive").stdout == "alive\n"


def test_a_tree_goes_in_and_comes_out_the_same(box, tmp_path):
    def on_host(script, folder):
        return subprocess.check_output(script, shell=True, cwd=tmp_path / folder, text=True)

    on_host(
        "mkdir -p t/a/b t/empty; cd t; echo x >a/b/run; chmod 750 a/b/run; ln a/b/run hard;"
        "ln -s /etc/passwd absolute; ln -s a/b relative; : >'with space'",
        ".",
    )
    box.files.copy_in(tmp_path / "t", "/srv")
    box.files.copy_out("/srv/t", tmp_path / "back")
    assert box.run(LISTING, workdir="/srv/t").stdout == on_host(LISTING, "t")
    assert on_host(LISTING, "back") == on_host(LISTING, "t")
    assert os.path.samefile(tmp_path / "back/hard", tmp_path / "back/a/b/run")


def test_a_large_file_passes_in_bounded_memory(box, tmp_path):
    block = random.Random(1).randbytes(MIB)
    with open(tmp_path / "big", "wb") as file:
        for number in range(2048 if SOAK else 16):
            file.write(block[number:] + block[:number])
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    box.files.copy_in(tmp_path / "big", "big")
    box.files.copy_out("big", tmp_path / "back")
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kib < 8 << 10
    with open(tmp_path / "big", "rb") as sent, open(tmp_path / "back", "rb") as received:
        digests = {hashlib.file_digest(file, "md5").digest() for file in (sent, received)}
    assert len(digests) == 1


def test_a_watch_follows_new_directories(box):
    box.files.mkdir("watched")
    with box.files.watch("watched", recursive=True) as watch:
        box.files.mkdir("watched/new")
        assert watch.read(60) == thaw.WatchEvent(thaw.Change.CREATE, "new")
        box.files.write("watched/new/file", "x")
        assert watch.read(60) == thaw.WatchEvent(thaw.Change.CREATE, "new/file")
        assert watch.read(60) == thaw.WatchEvent(thaw.Change.WRITE, "new/file")
