"""Stored state that is damaged, busy or shared, without any VM."""

import gzip
import json
import platform
import shutil
import struct
import zlib
from pathlib import Path

import pytest

import thaw

BLOCK = 4096
MEMORY_BYTES, DISK_BYTES = 64 << 20, 1 << 20
ELF_MACHINE = {"x86_64": 62, "aarch64": 183}[platform.machine()]
NO_LAYER = 0xFFFFFFFF
RUN_END, RUN_DATA = 1, 2


def counted(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data


def state_file(body: bytes) -> bytes:
    return b"THAWSNAP" + struct.pack("<4I", 1, ELF_MACHINE, len(body), zlib.crc32(body)) + body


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
