"""Stored state that is damaged, busy or shared, without any VM."""

import gzip
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

import thaw
from store_formats import (
    BLOCK,
    DISK_BYTES,
    MEMORY_BYTES,
    NO_LAYER,
    RUN_DATA,
    RUN_END,
    STATE_HEADER_BYTES,
    counted,
    state_file,
)


def blank_volume(size: int) -> bytes:
    return struct.pack("<Q5I", size, 0, 0, 1, size // BLOCK, NO_LAYER)


def first_block(fill: bytes) -> bytes:
    return struct.pack("<3I", RUN_DATA, 0, 1) + fill * BLOCK + struct.pack("<3I", RUN_END, 0, 0)


@pytest.fixture
def box(tmp_path, monkeypatch) -> Path:
    """The folder of a sandbox whose memory starts with a block of 'm', and its disk with 'd'."""
    monkeypatch.setenv("THAW_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    volumes = blank_volume(MEMORY_BYTES) + blank_volume(DISK_BYTES)
    state = state_file(struct.pack("<2Q2I", 1, 1, 1, 2) + volumes + counted(b"cpu") + counted(b""))
    contents = counted(state) + first_block(b"m") + first_block(b"d")
    Path("made").write_bytes(b"THAWPACK" + struct.pack("<I", 1) + gzip.compress(contents))
    thaw.Store().import_file("made", "box")
    folder = tmp_path / "home/names/box"
    shutil.copy(folder / "state", folder / "origin")
    (folder / "lock").touch()
    return folder


def layer_of(folder: Path, fill: bytes) -> Path:
    (layer,) = [path for path in folder.glob("*.layer") if fill * 100 in path.read_bytes()]
    layer.chmod(0o600)
    return layer


def listed(cli, name: str) -> dict:
    (entry,) = [entry for entry in json.loads(cli("ls", "--json").stdout) if entry["name"] == name]
    return entry


@pytest.mark.parametrize(("fill", "damage"), [(b"m", "memory"), (b"d", "disk")])
def test_a_short_layer_is_listed_as_damage(cli, box, fill, damage):
    assert listed(cli, "box")["damage"] == "none"
    layer_of(box, fill).write_bytes(fill * BLOCK)
    entry = listed(cli, "box")
    assert (entry["damaged"], entry["damage"], entry["cpus"]) == (True, damage, 1)
    assert f"damaged {damage}" in cli("ls", status=0).stdout
    assert thaw.Store().stat("box").damage.name == damage.upper()
    refusal = cli("fork", "box", "copy", status=125).stderr
    assert ("'thaw reboot box'" in refusal) == (damage == "memory")


def test_the_disk_is_exported_when_the_memory_is_gone(cli, box):
    layer_of(box, b"m").unlink()
    with pytest.raises(thaw.CorruptError, match="thaw reboot box"):
        thaw.Store().export_file("box", "whole")
    assert "holds only its disk" in cli("export", "box", "saved", status=0).stderr
    thaw.Store().export_file("box", "asked", disk_only=True)
    assert Path("asked").read_bytes() == Path("saved").read_bytes()
    cli("import", "saved", "rescued", status=0)
    assert listed(cli, "rescued")["kind"] == "image"
    assert layer_of(box.parent / "rescued", b"d").read_bytes()[:BLOCK] == b"d" * BLOCK


def flip_a_bit(layer: Path) -> None:
    contents = bytearray(layer.read_bytes())
    contents[BLOCK - 1] ^= 1
    layer.write_bytes(contents)


@pytest.mark.parametrize(("fill", "damage"), [(b"m", "memory"), (b"d", "disk")])
def test_verify_finds_a_flipped_bit_in_every_name_that_shares_it(cli, box, fill, damage):
    cli("snapshot", "box", "mark", status=0)
    assert cli("verify", "box", status=0).stdout == "box: ok, 8K checked\n"
    layer = layer_of(box, fill)
    flip_a_bit(layer)
    assert f"box: its {damage} is damaged: block 0 of" in cli("verify", "box", status=1).stdout
    assert listed(cli, "mark")["damage"] == damage
    report = json.loads(cli("verify", "--json", status=1).stdout)
    assert [(line["name"], line["damage"]) for line in report] == [
        ("box", damage),
        ("mark", damage),
        ("python", "none"),
    ]
    with pytest.raises(thaw.CorruptError, match=layer.stem):
        thaw.Store().verify("mark")
    assert thaw.Store().verify("mark", check=False)[0].damage.name == damage.upper()

    layer.chmod(layer.stat().st_mode | 0o200)
    flip_a_bit(layer)
    assert [found.checked_bytes for found in thaw.Store().verify("box", "mark")] == [2 * BLOCK] * 2
    assert listed(cli, "mark")["damage"] == "none"


def test_memory_that_failed_its_check_is_not_restored(cli, box):
    flip_a_bit(layer_of(box, b"m"))
    cli("verify", status=1)
    assert "'thaw reboot box'" in cli("exec", "box", "--", "true", status=125).stderr


def test_an_export_carries_no_damage(cli, box):
    flip_a_bit(layer_of(box, b"m"))
    assert "holds only its disk" in cli("export", "box", "saved", status=0).stderr
    flip_a_bit(layer_of(box, b"d"))
    assert "does not match its checksum" in cli("export", "box", "refused", status=125).stderr
    assert list(Path().glob("refused*")) == []


def test_verify_says_that_a_layer_of_version_1_has_no_checksums(cli, box):
    layer = layer_of(box, b"d")
    contents = layer.read_bytes()
    layer.write_bytes(contents[: contents.rindex(b"THAWLAYR") + len(b"THAWLAYR")])
    assert "1 older layer has no checksums" in cli("verify", "box", status=0).stdout


def test_verify_removes_a_damaged_template(cli, box):
    template = box.parents[1] / "templates/python/warm-0"
    shutil.copytree(box, template)
    cli("verify", "python", status=0)
    flip_a_bit(layer_of(template, b"d"))
    assert "it was removed" in cli("verify", "python", status=1).stdout
    assert not template.exists()


def test_a_busy_sandbox_names_the_process_that_holds_it(cli, box):
    hold = "import thaw\nwith thaw.Store().lock('box'): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder:
        holder.stdout.readline()
        refusal = cli("rm", "box", "--wait", "0", status=125).stderr
        holder.communicate(b"\n")
    assert f"in use by process {holder.pid} ({sys.executable} -c import thaw with " in refusal
    assert refusal.count("\n") == 1


def install(folder: Path, root: bytes) -> dict[str, Path]:
    """The environment of an install whose default image holds `root`."""
    folder.mkdir(exist_ok=True)
    (folder / "python.ext4").write_bytes(root)
    return {"THAW_SUPPORT_DIR": folder}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_export_leaves_nothing(cli, box, tmp_path, ending):
    large = install(tmp_path / "large", os.urandom(32 << 20))
    out = tmp_path / "out"
    out.mkdir()
    with cli.start("export", "python", out / "file", env=large) as export:
        # It is stopped while it has the draft open, which is for as long as it compresses.
        descriptors = Path(f"/proc/{export.pid}/fd")
        while True:
            export.send_signal(signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(export.pid, os.WUNTRACED)[1])
            if any(link.readlink().parent == out for link in descriptors.iterdir()):
                break
            export.send_signal(signal.SIGCONT)
            time.sleep(0.01)
        export.send_signal(ending)
        export.send_signal(signal.SIGCONT)
    assert (export.returncode, list(out.iterdir())) == (-ending, [])


def test_installs_that_share_a_store_keep_each_others_templates(cli, box, tmp_path):
    def makes_one(environment):
        return "first use" in cli("export", "python", "out", env=environment, status=0).stderr

    def count():
        return len(list(box.parents[1].glob("templates/python/image-*/state")))

    package = install(tmp_path / "package", b"1" * BLOCK)
    wheel = install(tmp_path / "wheel", b"1" * BLOCK)
    newer = install(tmp_path / "newer", b"2" * BLOCK)
    uses = [package, wheel, newer, package, wheel, newer]
    assert [makes_one(each) for each in uses] == [True, False, True, False, False, False]

    install(tmp_path / "package", b"3" * 2 * BLOCK)
    assert (makes_one(package), makes_one(wheel), count()) == (True, False, 3)
    shutil.rmtree(tmp_path / "wheel")
    install(tmp_path / "newer", b"3" * 2 * BLOCK)
    assert (makes_one(newer), count()) == (False, 1)


def test_a_reset_works_on_a_store_with_no_free_byte(cli, box):
    """The sandbox's origin is a state with other layers, so a reset frees the present ones."""
    thaw.Store().import_file("made", "other")
    (box / "origin").unlink()
    (box.parent / "other/state").rename(box / "origin")
    kept = {layer.rename(box / layer.name).name for layer in box.parent.glob("other/*.layer")}
    script = """mkdir small; mount -t tmpfs -o size=2m small small; cp -a home/names small
        export THAW_HOME=small
        ! cat /dev/zero >small/filler
        "$0" reset box; "$0" verify box >&2; ls small/names/box"""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, cli.path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert set(result.stdout.split()) == {"state", "origin", "lock", *kept}, result.stderr


@pytest.mark.parametrize(
    ("rules", "inherited"),
    [
        (["publish=8000", "allow=a.example", "publish=1:2", "secret=UNSET@b.example"], [1, 3]),
        (["tap=tap0", "address=192.0.2.2/24"], []),
    ],
)
def test_a_fork_leaves_ports_and_a_tap_device_to_the_original(cli, box, rules, inherited):
    def numbered(chosen):
        return [f"setting.network.rule.{i}={rule}".encode() for i, rule in enumerate(chosen)]

    without_metadata = (box / "state").read_bytes()[STATE_HEADER_BYTES : -len(counted(b""))]
    metadata = struct.pack("<I", len(rules)) + b"".join(map(counted, numbered(rules)))
    (box / "state").unlink()
    (box / "state").write_bytes(state_file(without_metadata + metadata))
    cli("fork", "box", "copy", status=0)
    state = (box.parent / "copy/state").read_bytes()
    assert state.count(b"setting.network") == len(inherited)
    assert all(counted(rule) in state for rule in numbered(rules[i] for i in inherited))
