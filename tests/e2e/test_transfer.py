"""A Linux sandbox that moves to a store which has its base."""

import io
import subprocess

import pytest

import thaw
from harness import BUILD

MIB = 1 << 20


def move(name, sender, receiver, path, **options) -> int:
    with path.open("w+b") as file:
        length = sender.send(name, file, without=receiver.layers(), **options)
        file.seek(0)
        receiver.receive(name, file)
    path.unlink()
    return length


@pytest.mark.soak
def test_a_change_of_10_mib_moves_in_under_15(tmp_path):
    """Random data does not compress, and a file is both on the disk and in the page cache."""
    here, there = thaw.Store(), thaw.Store(tmp_path / "there")
    with thaw.Sandbox() as box:
        box.eval("import hashlib, os")
        box.snapshot("moving-base")
    whole = move("moving-base", here, there, tmp_path / "stream", compress=False)
    print(f"the base: {whole / MIB:.1f} MiB uncompressed")

    changes = {
        "file": (lambda box: box.run("head -c 10M /dev/urandom >/new"), "open('/new','rb').read()"),
        "memory": (lambda box: box.eval("new = os.urandom(10 << 20)"), "new"),
    }
    for name, (change, data) in changes.items():
        digest = f"hashlib.sha256({data}).hexdigest()"
        with thaw.Sandbox("moving-base") as box:
            assert change(box).ok
            box.save(f"moving-{name}")
            expected = box.eval(digest).value
        length = move(f"moving-{name}", here, there, tmp_path / "stream")
        print(f"10 MiB of {name}: {length / MIB:.2f} MiB")
        assert 10 * MIB < length < 15 * MIB
        with thaw.Sandbox(f"moving-{name}", store=there) as box:
            assert box.run("echo 3 >/proc/sys/vm/drop_caches").ok
            assert expected and box.eval(digest).value == expected
        here.remove(f"moving-{name}")
    there.verify("moving-file", "moving-memory")
    here.remove("moving-base")


def test_the_host_says_that_it_could_restore_a_linux_snapshot():
    store, state = thaw.Store(), io.BytesIO()
    with thaw.Sandbox() as box:
        box.snapshot("asked-about")
    assert store.send("asked-about", state, state_only=True) < 64 << 10
    store.remove("asked-about")
    answer = subprocess.check_output([BUILD / "bin/thaw", "can-restore"], input=state.getvalue())
    assert answer == b"this host can restore it\n"
